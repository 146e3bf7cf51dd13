/* Each rule's divergence D(a, b) of two rows, with its derivatives by the first. A sample is a
 * normal whose sigma is 0, and the divergence of two samples is the rule's kernel. */
#pragma once
#include "../distributions/tails.h"
#include "../emos/losses.h"
#include "../formulas/energy_normals.h"
#include "../formulas/normals.h"
#include "rows.h"

enum { FAR_SLOPE_FIT = UNIT_ENTROPY + 1 };

INLINE bool is_log(const point *p) { return has(p, FQ_SLOT_SCALE) && form(p)->rule == FQ_RULE_LOG; }
/* The energy score of normals is always computed in float64. */
INLINE bool is_energy(const point *p) { return FQ_BITS == 64 && form(p)->rule == FQ_RULE_ENERGY; }
INLINE const vec *series(const point *p, int fit) {
    return p->series + fit * LENGTH(p->job->series[0]);
}

INLINE vec per_gamma_squared(const point *p) {
    return vmin(p->per_gamma * p->per_gamma, splat(HUGE_REAL / 2));
}

/* The kernel at a squared distance. A `quick` Gaussian kernel lacks its constant 1. */
INLINE vec kernel(const point *p, vec square, bool quick) {
    if (form(p)->rule == FQ_RULE_CRPS)
        return vsqrt(square);
    if (form(p)->rule == FQ_RULE_ENERGY)
        return vpow(square, p->half_power);
    if (form(p)->rule == FQ_RULE_SQUARED_ERROR)
        return square;
    const vec t = square * (per_gamma_squared(p) * LOG2_E);
#ifdef QUICK_EXP2
    if (quick)
        return -QUICK_EXP2(-t);
#endif
    return (void)quick, one_minus_exp2(t);
}

/* The kernel's gradient by x is this pull times x - y. Where it has none, at x = y, we take 0. */
INLINE vec pull(const point *p, vec square) {
    if (form(p)->rule == FQ_RULE_SQUARED_ERROR)
        return splat(2);
#ifdef QUICK_EXP2
    if (form(p)->rule == FQ_RULE_GAUSSIAN)
        return 2 * per_gamma_squared(p) * QUICK_EXP2(-square * (per_gamma_squared(p) * LOG2_E));
#endif
    if (form(p)->rule == FQ_RULE_GAUSSIAN)
        return 2 * per_gamma_squared(p) * exp_minus(square * per_gamma_squared(p));
    return keep(~below(square, splat(TINY)), p->power.value * kernel(p, square, false) / square);
}

INLINE vec gaussian_sigma(const point *p, row a) {
    return vmin(a.sigma, RATIO_LIMIT / p->per_gamma);
}

INLINE vec own_entropy(const point *p, row a) {
    if (!has(p, FQ_SLOT_SCALE))
        return ZERO;
    if (form(p)->rule == FQ_RULE_CRPS)
        return a.sigma * RSQRT_PI;
    if (is_energy(p))
        return series(p, UNIT_ENTROPY)[0] * vpow(a.sigma, p->power);
    if (form(p)->rule == FQ_RULE_GAUSSIAN)
        return gaussian_entropy(gaussian_sigma(p, a), p->per_gamma);
    if (form(p)->rule == FQ_RULE_LOG)
        return vlog(a.sigma) + (HALF_LOG_2PI + (real)0.5);
    return a.sigma * a.sigma;
}

INLINE vec divergence(const point *p, row a, row b, bool quick) {
    const vec d = a.x - b.x;
    if (has_vectors(p))
        return kernel(p, squared_distance(p, a.index, b.index), quick);
    if (!has(p, FQ_SLOT_SCALE))
        return form(p)->rule == FQ_RULE_CRPS ? vabs(d) : kernel(p, d * d, quick);
    if (form(p)->rule == FQ_RULE_CRPS)
        return crps_divergence(d, a.sigma, b.sigma);
    if (is_energy(p)) {
        const energy_pair pair = energy_arguments(d, a.sigma, b.sigma);
        const vec near = energy_near_shape(pair, series(p, MEANS_FIT), MEANS_TERMS,
                                           series(p, WIDTHS_FIT), WIDTHS_TERMS);
        const vec far = chebyshev_series(series(p, FAR_FIT), FAR_TERMS, pair.t);
        const vec entropies = own_entropy(p, a) + own_entropy(p, b);
        return energy_divergence(pair, vpow(pair.base, p->half_power), near, far, entropies);
    }
    if (form(p)->rule == FQ_RULE_GAUSSIAN) {
        const vec sigma = gaussian_sigma(p, a), tau = gaussian_sigma(p, b), unit = p->per_gamma;
        return gaussian_divergence(d, sigma, tau, gaussian_width(sigma, unit),
                                   gaussian_width(tau, unit), unit);
    }
    return form(p)->rule == FQ_RULE_LOG ? log_divergence(d, a.sigma, b.sigma) : d * d;
}

typedef struct {
    vec x, sigma;
} slopes;

/* A point mass has the derivatives of a normal as narrow as this. */
#define NARROWEST BY_PRECISION(0x1p-62f, 0x1p-500)

/* For one variable, under a kernel rule. */
INLINE slopes slopes_of(const point *p, row a, row b) {
    const vec d = a.x - b.x;
    if (!has(p, FQ_SLOT_SCALE) && form(p)->rule == FQ_RULE_CRPS)
        return (slopes){sign_of_difference(a.x, b.x), ZERO};
    if (!has(p, FQ_SLOT_SCALE) || form(p)->rule == FQ_RULE_SQUARED_ERROR)
        return (slopes){pull(p, d * d) * d, ZERO};
    const vec sigma = vmax(a.sigma, splat(NARROWEST));
    const vec tau = b.index == form(p)->members ? ZERO : vmax(b.sigma, splat(NARROWEST));
    const vec variance = vfma(sigma, sigma, tau * tau);
    if (form(p)->rule == FQ_RULE_CRPS) {
        const vec inverse = 1 / vsqrt(variance);
        const tail beyond = normal_tail(vabs(d) * inverse, ZERO);
        return (slopes){sign_of_difference(a.x, b.x) * (1 - 2 * beyond.above),
                        2 * beyond.density * sigma * inverse - RSQRT_PI};
    }
    if (is_energy(p)) { /* The mean kernel is wide^p times the far series, for any two normals. */
        const energy_pair pair = energy_arguments(d, sigma, tau);
        const vec shape =
            p->half_power.value * chebyshev_series(series(p, FAR_FIT), FAR_TERMS, pair.t);
        const vec rise = chebyshev_series(series(p, FAR_SLOPE_FIT), FAR_TERMS, pair.t);
        const vec scale = 2 * vpow(pair.wide, p->half_power) / pair.wide;
        const vec own = series(p, UNIT_ENTROPY)[0] * p->power.value * vpow(sigma, p->power) / sigma;
        return (slopes){scale * d * (shape + rise * (1 - pair.t)),
                        scale * sigma * (real)FAR_SHIFT * (shape - rise * (1 + pair.t)) - own};
    }
    /* In units of gamma, the mean Gaussian kernel is 1 - exp(-z^2) / c, with z = d / c. */
    const vec unit = per_gamma_squared(p), per_c2 = 1 / vfma(2 * variance, unit, splat(1));
    const vec z2 = vmin(d * d * unit * per_c2, splat(800)),
              width = gaussian_width(sigma, p->per_gamma);
    const vec height = exp_minus(z2) * per_c2 * vsqrt(per_c2);
    return (slopes){2 * unit * d * height,
                    2 * unit * sigma * (height * (1 - 2 * z2) - 1 / (width * width * width))};
}
