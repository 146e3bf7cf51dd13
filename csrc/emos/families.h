/* What the losses need to know of the standard normal and logistic distributions. Both are
 * symmetric, so upper tails say everything. `family` is a constant wherever these are inlined. */
#pragma once
#include "../simd/elementary.h"
#include "../simd/mills_series.h"
#include "interface.h"

#define RSQRT_2PI (RSQRT_PI / SQRT2)

INLINE vec vexp(vec x) { return exp2_sum(x * LOG2_E, ZERO); }
INLINE vec vlog(vec x) { return vlog2(x) * LN2; }

/* exp(-x), flushed to 0 while products of it are still normal numbers, which are the fast ones. */
INLINE vec decay(vec x) { return keep(below(x, splat(BY_PRECISION(28, 140))), vexp(-x)); }

/* Q(x) / phi(x) for x >= 0, where Q is the normal probability above x and phi the density. */
INLINE vec mills_ratio(vec x) {
    vec t = 1 / (x + 4);
    return t * POLYNOMIAL(vfma(t, splat(-8), splat(1)), MILLS_SERIES);
}

/* The tail above t, with S the probability of exceeding a value.
 *
 * Far tails underflow. So each factor S or density is multiplied by exp(lift), where `lift`
 * depends only on an `anchor`, which is 0 or lies from 0 to t. */
typedef struct {
    vec density, log_slope; /* The second is the derivative of the density's logarithm. */
    vec above;              /* S(t) */
    vec area, square_area;  /* The integrals of S and of its square, from t up. */
    vec lift;
} tail;

INLINE tail normal_tail(vec t, vec anchor) {
    mask negative = below(t, ZERO);
    vec density = RSQRT_2PI * decay((t - anchor) * (t + anchor) * (real)0.5);
    vec beyond = density * mills_ratio(vabs(t)), above = choose(negative, 1 - beyond, beyond);
    vec area = density - t * above;
    /* S(t sqrt 2) / sqrt pi */
    vec pair = SQRT2 * density * density * mills_ratio(SQRT2 * vabs(t));
    pair = choose(negative, RSQRT_PI - pair, pair);
    vec square_area = above * (density + area) - pair;
    return (tail){density, -t, above, area, square_area, anchor * anchor * (real)0.5};
}

INLINE tail logistic_tail(vec t, vec anchor) {
    /* This far out the tail is exponential to within rounding, so a shift only multiplies it. */
    vec lift = vmax(anchor - BY_PRECISION(16, 36), ZERO);
    t -= lift;
    vec odds = decay(vabs(t)), within = 1 / (1 + odds), beyond = odds * within;
    vec above = choose(below(t, ZERO), within, beyond);
    vec area = vmax(-t, ZERO) + LN2 * log2_1p(odds), square_area = area - above;
#if FQ_BITS == 64 /* Truncation divides by S^2, so the difference above must not cancel. */
    static const real SERIES[] = {1. / 2, 1. / 3, 1. / 4, 1. / 5, 1. / 6, 1. / 7, 1. / 8, 1. / 9};
    square_area =
        choose(below(above, splat(0.01)), above * above * POLYNOMIAL(above, SERIES), square_area);
#endif
    return (tail){beyond * within, 2 * above - 1, above, area, square_area, lift};
}

INLINE tail tail_above(fq_emos_family family, vec t, vec anchor) {
    return family == FQ_EMOS_NORMAL ? normal_tail(t, anchor) : logistic_tail(t, anchor);
}

/* Half the mean distance between two draws. */
INLINE real half_mean_difference(fq_emos_family family) {
    return family == FQ_EMOS_NORMAL ? RSQRT_PI : 1;
}

/* The mean distance of a draw from 0. */
INLINE real mean_deviation(fq_emos_family family) {
    return family == FQ_EMOS_NORMAL ? 2 * RSQRT_2PI : 2 * LN2;
}
