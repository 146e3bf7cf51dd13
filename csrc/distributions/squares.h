/* The CRPS and its entropy of the square of a censored distribution whose lower bound is >= 0.
 *
 * In the root u, each integral of closed_forms.h gains the factor 2 u. Integrating by parts leaves
 * the tails' own integrals, and the integrals of those. These cancel too much for float32. */
#pragma once
#include "closed_forms.h"

/* With w = log(1 + e), the dilogarithm -Li2(-e) is w + w^2 / 4 + w^3 times this polynomial in w^2.
 * Its terms are B(2k) / (2k + 1)!, for Bernoulli's numbers B, and w is at most log 2. */
static const real DILOGARITHM_REST[] = {
    (real)(1. / 36),
    (real)(-1. / 3600),
    (real)(1. / 211680),
    (real)(-1. / 10886400),
    (real)(1. / 526901760),
    (real)(-691. / 16999766784000),
    (real)(1. / 1120863744000),
    (real)(-3617. / 181400588328960000.),
};

/* The integrals of 2 u S and of 2 u S^2 over the tail that lies beyond u, as seen from mu. */
typedef struct {
    vec plain, square;
} weighted_tail;

INLINE weighted_tail weighted_tail_at(const bounded *d, vec u) {
    vec x = standardised(u - d->mu, d->scale), twice, square_twice;
    tail_sums at = plain_tail(d->logistic, x);
    if (d->logistic) {
        vec w = at.integral;
        square_twice = w * w * vfma(w, POLYNOMIAL(w * w, DILOGARITHM_REST), splat((real)0.25));
        twice = w + square_twice;
    } else {
        twice = (at.mass - x * at.integral) / 2;
        square_twice =
            (at.mass - at.integral) * (at.mass + at.integral) / 2 - x * at.square_integral;
    }
    vec step = choose(below(u, d->mu), -d->scale, d->scale);
    return (weighted_tail){2 * d->scale * (u * at.integral + step * twice),
                           2 * d->scale * (u * at.square_integral + step * square_twice)};
}

INLINE weighted_tail weighted_tail_of_bound(const bounded *d, real bound) {
    return isfinite(bound) ? weighted_tail_at(d, splat(bound)) : (weighted_tail){ZERO, ZERO};
}

/* As `squares_beyond`, with the factor 2 u. */
INLINE vec weighted_squares_beyond(weighted_tail at, mask inward) {
    return choose(inward, 2 * at.plain - at.square, at.square);
}

/* NaN where the bounds are closer than 1/30 of the scale, but not equal. */
INLINE vec unless_narrow_roots(const bounded *d, vec result) {
    real width = d->upper - d->lower;
    return choose(below(splat(width > 0 ? 30 * width : INFINITY), d->scale), splat(NAN), result);
}

INLINE vec squared_score(const bounded *d, vec y) {
    vec root = clipped(d, vsqrt(vmax(y, ZERO)));
    weighted_tail at = weighted_tail_at(d, root);
    mask low = below(root, d->mu);
    mask upper_is_low = below(splat(d->upper), d->mu), lower_is_low = below(splat(d->lower), d->mu);
    vec up = weighted_squares_beyond(at, low) -
             weighted_squares_beyond(weighted_tail_of_bound(d, d->upper), upper_is_low);
    vec down = weighted_squares_beyond(at, ~low) -
               weighted_squares_beyond(weighted_tail_of_bound(d, d->lower), ~lower_is_low);
    /* The integral that passes mu, if one does, lacks a constant. */
    vec variance = d->scale * d->scale * (d->logistic ? PI * PI / 3 : 1);
    vec lacking = 2 * d->scale * d->mu * whole_entropy(d) + choose(low, -variance, variance);
    mask passes = (low & ~upper_is_low) | (~low & lower_is_low);
    vec squares = up + down - keep(passes, lacking);
    return unless_narrow_roots(d, vabs(vfma(-d->mode, d->mode, y)) + squares);
}

INLINE vec squared_entropy(const bounded *d) {
    weighted_tail lower = weighted_tail_of_bound(d, d->lower);
    weighted_tail upper = weighted_tail_of_bound(d, d->upper);
    vec low = lower.plain - lower.square, high = upper.plain - upper.square;
    mask between = below(splat(d->lower), d->mu) & ~below(splat(d->upper), d->mu);
    vec whole = 2 * d->scale * d->mu * whole_entropy(d);
    return unless_narrow_roots(d, choose(between, whole - low - high, vabs(low - high)));
}
