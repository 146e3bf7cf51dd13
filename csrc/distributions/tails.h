/* The upper tails of the standard normal and logistic distributions, accurate relative to
 * themselves at any distance. Both are symmetric, so this is all that the closed forms need. */
#pragma once
#include "../simd/elementary.h"
#include "tail_series.h"

/* Standardised distances are cut off here. That also turns 0 / 0, from a point mass, into a number,
 * which a scale of 0 then multiplies. */
#define FARTHEST ((real)BY_PRECISION(1e5, 1e40))

INLINE vec standardised(vec distance, vec scale) {
    return vmin(vabs(distance / scale), splat(FARTHEST));
}

/* exp(-x) for x >= 0. */
INLINE vec exp_minus(vec x) { return exp2_sum(-LOG2_E * vmin(x, splat(800)), ZERO); }

/* With S(x) = P(X > x): S, and the integrals of S and of S^2 from x to infinity. */
typedef struct {
    vec mass, integral, square_integral;
} tail_sums;

/* With e = exp(-x), the logistic's S is e / (1 + e). Its integral is log(1 + e) = 2 atanh(s) for
 * s = e / (2 + e), and that of S^2 is the difference of the two. Here `decay` is e, scaled. */
INLINE tail_sums logistic_tail_sums(vec decay, vec e) {
    vec half = 1 / (2 + e), s = e * half, rest = s * POLYNOMIAL(s * s, ATANH_REST);
    vec mass = decay / (1 + e), scaled = decay * half;
    return (tail_sums){mass, 2 * scaled * vfma(s, rest, splat(1)),
                       scaled * (2 * scaled * rest + mass)};
}

/* The tail at x = from + t, for from, t >= 0. S is multiplied by exp(from^2 / 2) for the normal and
 * by exp(from) for the logistic, so that it cannot underflow at t = 0. */
INLINE tail_sums tail_at(bool logistic, vec from, vec t) {
    if (logistic)
        return logistic_tail_sums(exp_minus(t), exp_minus(from + t));
    vec r = 1 / (from + t + NORMAL_PIVOT), w = 1 - 2 * NORMAL_PIVOT * r;
    vec decay = r * exp_minus(t * (from + t / 2));
    return (tail_sums){decay * POLYNOMIAL(w, NORMAL_MASS),
                       decay * r * POLYNOMIAL(w, NORMAL_INTEGRAL),
                       decay * decay * r * POLYNOMIAL(w, NORMAL_SQUARE_INTEGRAL)};
}

/* The tail at x >= 0 as it is. Adding -0 changes no number, so the compiler leaves it out. */
INLINE tail_sums plain_tail(bool logistic, vec x) { return tail_at(logistic, -ZERO, x); }

/* The density at from + t, times a factor that depends on `from` alone. */
INLINE vec density_at(bool logistic, vec from, vec t) {
    if (!logistic)
        return exp_minus(t * (from + t / 2));
    vec root = 1 + exp_minus(from + t);
    return exp_minus(t) / (root * root);
}

/* A t at which that density has fallen by a factor of about exp(drop). */
INLINE vec reach(bool logistic, vec from, real drop) {
    return logistic ? splat(drop) : 2 * drop / (vsqrt(from * from + 2 * drop) + from);
}
