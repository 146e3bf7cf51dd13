/* The CRPS and its entropy, of one vector of bounded distributions.
 *
 * Everything is measured outwards from the mode, which is mu clipped to the bounds. The CRPS is
 * then |y - mode| plus the scale times integrals over tails, none of which grows with distance. */
#pragma once
#include "tails.h"

typedef struct {
    bool logistic;
    real lower, upper;
    vec mu, scale, mode;
    real
        leniency; /* Divides the least width and mass below. It is 1 if quadrature can take over. */
} bounded;

INLINE vec clipped(const bounded *d, vec x) {
    return vmin(vmax(x, splat(d->lower)), splat(d->upper));
}

/* The entropy of the whole standard distribution: the integral of S (1 - S). */
INLINE real whole_entropy(const bounded *d) { return d->logistic ? 1 : RSQRT_PI; }

/* Without bounds, the logistic's CRPS is |y - mu| + scale (2 log(1 + e) - 1), where e = 2^-t and t
 * is |y - mu| / (scale ln 2). It needs e to absolute accuracy only. These are its three steps. */

INLINE vec logistic_exponent(vec mu, vec scale, vec y) { return vabs((y - mu) * LOG2_E / scale); }

/* s = e / (2 + e), so that log(1 + e) = 2 atanh(s). */
INLINE vec logistic_argument(vec t) {
    reduced r = reduce_exp2(t);
    vec e = vfma(r.scale * r.f, POLYNOMIAL(r.f, EXP2_SHORT), r.scale);
    return e / (2 + e);
}

INLINE vec logistic_crps(vec mu, vec scale, vec y, vec s) {
    vec square = s * s, atanh = vfma(s * square, POLYNOMIAL(square, ATANH_REST), s);
    return vfma(scale, vfma(atanh, splat(4), splat(-1)), vabs(y - mu));
}

/* Censored. */

/* The integral of S^2 from x up, where `inward` says that x < 0. For such an x it lacks the terms
 * |x| - whole_entropy, which the caller adds where they do not cancel. */
INLINE vec squares_beyond(tail_sums at, mask inward) {
    return choose(inward, 2 * at.integral - at.square_integral, at.square_integral);
}

/* The integral of S^2 from z to a bound above it, or of (1 - S)^2 to one below, less its part of
 * |z - mode|. The masks mark where z, and the bound, lie on the far side of mu. */
INLINE vec squares_to(const bounded *d, real bound, tail_sums at_z, mask z_inward,
                      mask bound_inward) {
    vec sum = squares_beyond(at_z, z_inward);
    if (isfinite(bound)) {
        tail_sums at_bound = plain_tail(d->logistic, standardised(bound - d->mu, d->scale));
        sum -= squares_beyond(at_bound, bound_inward);
    }
    return sum - keep(z_inward & ~bound_inward, splat(whole_entropy(d)));
}

/* NaN where the bounds are closer than 1/1000 of the scale, but not equal. */
INLINE vec unless_narrow(const bounded *d, vec result) {
    real width = d->upper - d->lower;
    return choose(below(splat(width > 0 ? 1000 * d->leniency * width : INFINITY), d->scale),
                  splat(NAN), result);
}

INLINE vec censored_score(const bounded *d, vec y) {
    vec z = clipped(d, y);
    tail_sums at = plain_tail(d->logistic, standardised(z - d->mu, d->scale));
    mask low = below(z, d->mu);
    vec squares = squares_to(d, d->upper, at, low, below(splat(d->upper), d->mu)) +
                  squares_to(d, d->lower, at, ~low, ~below(splat(d->lower), d->mu));
    return unless_narrow(d, vabs(y - d->mode) + d->scale * squares);
}

/* The integral of S (1 - S) over the tail that lies beyond a bound, as seen from mu. */
INLINE vec entropy_beyond(const bounded *d, real bound) {
    if (!isfinite(bound))
        return ZERO;
    tail_sums at = plain_tail(d->logistic, standardised(bound - d->mu, d->scale));
    return at.integral - at.square_integral;
}

INLINE vec censored_entropy(const bounded *d) {
    vec low = entropy_beyond(d, d->lower), high = entropy_beyond(d, d->upper);
    mask between = below(splat(d->lower), d->mu) & below(d->mu, splat(d->upper));
    vec entropy = choose(between, whole_entropy(d) - low - high, vabs(low - high));
    return unless_narrow(d, d->scale * entropy);
}

/* Truncated. */

/* One side of the mode. G(t) is the mass between the standardised offset t and the side's bound. */
typedef struct {
    vec cut;         /* The mass that is cut off beyond it. */
    vec sum, square; /* The integrals of G and of G^2 over the side. */
} side;

INLINE side side_to(const bounded *d, real bound, vec from, tail_sums at_mode) {
    if (!isfinite(bound))
        return (side){ZERO, at_mode.integral, at_mode.square_integral};
    vec room = standardised(bound - d->mode, d->scale);
    tail_sums end = tail_at(d->logistic, from, room);
    vec inner = at_mode.integral - end.integral, sum = inner - room * end.mass;
    vec square = at_mode.square_integral - end.square_integral - end.mass * (inner + sum);
    return (side){end.mass, sum, square};
}

/* The CRPS at y if `scoring`, and otherwise the entropy. The rounding error grows as the inverse
 * cube of the mass between the bounds, so the result is NaN below 1/5 of the mode's tail. */
INLINE vec truncated_measure(const bounded *d, vec y, bool scoring) {
    vec from = standardised(d->mode - d->mu, d->scale);
    tail_sums at_mode = tail_at(d->logistic, from, ZERO);
    side low = side_to(d, d->lower, from, at_mode), high = side_to(d, d->upper, from, at_mode);
    vec mass = (at_mode.mass - low.cut) + (at_mode.mass - high.cut);
    vec squares = (low.square + high.square) / (mass * mass), result;
    if (scoring) {
        vec t = standardised(clipped(d, y) - d->mode, d->scale);
        vec cut = choose(below(y, d->mode), low.cut, high.cut);
        vec passed = at_mode.integral - tail_at(d->logistic, from, t).integral - t * cut;
        result = vabs(y - d->mode) + d->scale * (squares - 2 * passed / mass);
    } else {
        result = d->scale * ((low.sum + high.sum) / mass - squares);
    }
    return choose(below(5 * d->leniency * mass, at_mode.mass), splat(NAN), result);
}
