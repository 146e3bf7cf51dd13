/* One case's loss, as a jet. The observation z and the bounds are standardised by the case's
 * location and scale. Each CRPS is in scales. */
#pragma once
#include "families.h"
#include "jet.h"

typedef struct {
    bool has_lower, has_upper;
    vec lower, upper;
} bounds;

INLINE jet identity(vec t) { return of_standardised(t, t, splat(1), ZERO); }

INLINE jet above(vec t, tail s) {
    return of_standardised(t, s.above, -s.density, -s.density * s.log_slope);
}

INLINE jet area(vec t, tail s) { return of_standardised(t, s.area, -s.above, s.density); }

INLINE jet square_area(vec t, tail s) {
    return of_standardised(t, s.square_area, -s.above * s.above, 2 * s.above * s.density);
}

/* E|X - z| - E|X - X'| / 2, less the part of the CRPS's integral that lies beyond each bound. */
INLINE jet censored_crps(fq_emos_family family, vec z, bounds b) {
    tail s = tail_above(family, z, ZERO);
    vec plain = z + 2 * s.area - half_mean_difference(family);
    jet loss = of_standardised(z, plain, 1 - 2 * s.above, 2 * s.density);
    if (b.has_lower) {
        jet cut = square_area(-b.lower, tail_above(family, -b.lower, ZERO));
        loss = minus(loss, mirrored(cut, splat(-1)));
    }
    if (b.has_upper)
        loss = minus(loss, square_area(b.upper, tail_above(family, b.upper, ZERO)));
    return loss;
}

/* -log of the density, up to a constant. */
INLINE jet surprise(fq_emos_family family, vec z, vec log_scale) {
    jet loss = of_standardised(z, z * z * (real)0.5, z, splat(1));
    if (family == FQ_EMOS_LOGISTIC) {
        tail s = logistic_tail(z, ZERO);
        loss = of_standardised(z, z + 2 * s.area, -s.log_slope, 2 * s.density);
    }
    loss.value += log_scale, loss.b += 1;
    return loss;
}

/* -log of the probability above sign * z: that of an observation on a bound. */
INLINE jet censored_surprise(fq_emos_family family, vec z, vec sign) {
    vec t = sign * z;
    tail s = tail_above(family, t, vmax(t, ZERO));
    vec hazard = s.density / s.above;
    vec curvature = vmin(vmax(hazard * (hazard + s.log_slope), ZERO), splat(1));
    return mirrored(of_standardised(t, s.lift - vlog(s.above), hazard, curvature), sign);
}

/* A truncated distribution, mirrored by `sign` so that it lies in the upper tail rather than the
 * lower. It runs from `near` to `far`, and `mass` is the lifted probability of that interval. */
typedef struct {
    bool has_far;
    vec sign, near, far, anchor;
    tail from_near, from_far;
    jet mass;
} interval;

INLINE interval interval_of(fq_emos_family family, bounds b) {
    interval v = {.has_far = b.has_lower && b.has_upper};
    mask flip = v.has_far ? below(b.lower + b.upper, ZERO) : everywhere(b.has_upper);
    v.sign = choose(flip, splat(-1), splat(1));
    v.near = choose(flip, -b.upper, b.lower), v.far = choose(flip, -b.lower, b.upper);
    v.anchor = vmax(v.near, ZERO);
    v.from_near = tail_above(family, v.near, v.anchor);
    v.mass = above(v.near, v.from_near);
    if (v.has_far) {
        v.from_far = tail_above(family, v.far, v.anchor);
        v.mass = minus(v.mass, above(v.far, v.from_far));
    }
    return v;
}

/* With H(t) = (S(t) - S(far)) / mass, the CRPS is
 * (z - near) - 2 (the integral of H from near to z) + (that of H^2 from near to far). */
INLINE jet truncated_crps(fq_emos_family family, vec z, bounds b) {
    interval v = interval_of(family, b);
    z *= v.sign;
    jet near = identity(v.near), near_area = area(v.near, v.from_near);
    jet distance = minus(identity(z), near);
    jet first = minus(near_area, area(z, tail_above(family, z, v.anchor)));
    jet second = square_area(v.near, v.from_near);
    if (v.has_far) {
        jet cut = above(v.far, v.from_far), width = minus(identity(v.far), near);
        jet whole = minus(near_area, area(v.far, v.from_far));
        first = minus(first, times(cut, distance));
        second = minus(second, square_area(v.far, v.from_far));
        second = plus(second, 1, times(cut, plus(times(cut, width), -2, whole)));
    }
    vec r = 1 / v.mass.value;
    jet inverse = chained(v.mass, r, -r * r, 2 * r * r * r);
    jet integrals = times(inverse, plus(times(inverse, second), -2, first));
    return mirrored(plus(distance, 1, integrals), v.sign);
}

INLINE jet truncated_surprise(fq_emos_family family, vec z, vec log_scale, bounds b) {
    interval v = interval_of(family, b);
    vec r = 1 / v.mass.value, log_mass = vlog(v.mass.value) - v.from_near.lift;
    /* Rounding may leave no mass in a very narrow interval. */
    log_mass = choose(positive(v.mass.value), log_mass, splat(NAN));
    jet normaliser = mirrored(chained(v.mass, log_mass, r, -r * r), v.sign);
    return plus(surprise(family, z, log_scale), 1, normaliser);
}
