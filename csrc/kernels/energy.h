/* k(x, y) = |x - y|^beta, for any beta in (0, 2).
 *
 * For normals, with p = beta / 2, v = sigma^2 + tau^2, z^2 = (mu - nu)^2 / v and
 * r = (sigma^2 - tau^2) / v, the divergence is
 *     c v^p (1F1(-p; 1/2; -z^2 / 2) - ((1 + r)^p + (1 - r)^p) / 2).
 * fastuq/_engine/hypergeometric.py makes the three series below for each beta. Together they cover
 * all z and r; docs/accuracy.md has the errors measured against mpmath, which stay below 1e-6 in
 * float32 and 1e-13 in float64 for 1F1 - 1. */
#pragma once
#include "../driver/pairs.h"

enum {
    MEANS_FIT,    /* c (1F1 - 1) / z^2, a power series in z^2 <= 1 */
    WIDTHS_FIT,   /* c (1 - ((1 + r)^p + (1 - r)^p) / 2) / r^2, a power series in r^2 <= 1/2 */
    FAR_FIT,      /* c 1F1 / (z^2 + FAR_SHIFT)^p, by Chebyshev in 2 z^2 / (z^2 + FAR_SHIFT) - 1 */
    UNIT_ENTROPY, /* One number: the entropy of a standard normal. */
    FAR_SHIFT = 8,
};

INLINE vec power_series(const vec *c, int64_t terms, vec x) {
    vec square = x * x, even = ZERO, odd = ZERO;
#pragma GCC unroll 8
    for (int64_t k = terms - 2; k >= 0; k -= 2)
        even = vfma(even, square, c[k]), odd = vfma(odd, square, c[k + 1]);
    return vfma(odd, x, even);
}

/* Clenshaw's recurrence, on the even and the odd terms at once. */
INLINE vec chebyshev_series(const vec *c, int64_t terms, vec x) {
    vec twice = vfma(4 * x, x, splat(-2)), even[2] = {ZERO, ZERO}, odd[2] = {ZERO, ZERO};
#pragma GCC unroll 8
    for (int64_t k = terms - 2; k >= 0; k -= 2) {
        vec e = vfma(twice, even[0], c[k] - even[1]), o = vfma(twice, odd[0], c[k + 1] - odd[1]);
        even[1] = even[0], even[0] = e, odd[1] = odd[0], odd[0] = o;
    }
    return vfma(x, odd[0] - odd[1], vfma(twice * (real)-0.5, even[1], even[0]));
}

/* A row_sum in short loops, each of which the processor can overlap over many pairs. Close normals
 * take the two sums of positive terms; for the others little can cancel. */
INLINE vec sum_with_terms(group *g, int64_t i, const vec *weight, int64_t first, int64_t end,
                          int64_t means, int64_t widths, int64_t far) {
    const vec sigma = g->sigma[i];
    accumulator total = EMPTY_SUM;
    for (int64_t j = first; j < end; j += BLOCK) {
        const int64_t count = least(BLOCK, end - j);
        vec z2[BLOCK], r2[BLOCK], t[BLOCK], scale[BLOCK], shape[BLOCK], block = ZERO;
        mask close[BLOCK];
        for (int64_t k = 0; k < count; k++) {
            vec tau = g->sigma[j + k], d = g->x[i] - g->x[j + k], square = d * d;
            vec v = vfma(sigma, sigma, tau * tau), wide = vfma(v, splat(FAR_SHIFT), square);
            vec inverse = 1 / vmax(v, splat(TINY)), r = (sigma - tau) * (sigma + tau) * inverse;
            z2[k] = square * inverse, r2[k] = r * r;
            t[k] = 2 * square / vmax(wide, splat(TINY)) - 1;
            close[k] = below(z2[k], splat(1)) & below(r2[k], splat((real)0.5));
            scale[k] = choose(close[k], v, wide);
        }
        for (int64_t k = 0; k < count; k++)
            scale[k] = vpow(scale[k], g->half_power);
        for (int64_t k = 0; k < count; k++)
            shape[k] = chebyshev_series(g->series[FAR_FIT], far, t[k]);
        for (int64_t k = 0; k < count; k++) {
            vec near = z2[k] * power_series(g->series[MEANS_FIT], means, z2[k]) +
                       r2[k] * power_series(g->series[WIDTHS_FIT], widths, r2[k]);
            vec entropies = keep(~close[k], g->own[i] + g->own[j + k]);
            vec divergence = vfma(scale[k], choose(close[k], near, shape[k]), -entropies);
            block = vfma(weight[j + k], divergence, block);
        }
        accumulate(&total, block);
    }
    return total.sum;
}

/* Series of the usual lengths are unrolled. */
static vec energy_normals_sum(group *g, int64_t i, const vec *weight, int64_t first, int64_t end) {
    enum { MEANS = BY_PRECISION(6, 14), WIDTHS = BY_PRECISION(8, 18), FAR = BY_PRECISION(16, 48) };
    const fq_fit *fits = g->job->fits;
    const int64_t means = fits[MEANS_FIT].terms, widths = fits[WIDTHS_FIT].terms,
                  far = fits[FAR_FIT].terms;
    if (means == MEANS && widths == WIDTHS && far == FAR)
        return sum_with_terms(g, i, weight, first, end, MEANS, WIDTHS, FAR);
    return sum_with_terms(g, i, weight, first, end, means, widths, far);
}

INLINE vec energy_kernel(const group *g, vec x, vec y) {
    return g->power.value == (real)0.5 ? vsqrt(vabs(x - y)) : vpow(vabs(x - y), g->power);
}
DEFINE_SAMPLE_PAIRS(energy_kernel)

INLINE vec energy_vectors(group *g, int64_t i, int64_t j) {
    return vpow(statistic(g, i, j), g->half_power);
}
DEFINE_ROW_SUM(energy_vectors)

static void energy_measure(group *g) {
    rescale(g, g->job->exponent);
    if (g->components > 1) {
        add_pairs(g, 0, g->model_count, energy_vectors_sum);
    } else {
        energy_kernel_samples(g);
        for (int64_t r = 0; g->sigma && r < g->rows; r++)
            g->own[r] = g->series[UNIT_ENTROPY][0] * vpow(g->sigma[r], g->power);
        add_pairs(g, g->sample_models, g->model_count, energy_normals_sum);
    }
    settle(g);
}

static const family ENERGY = {.name = "energy", .measure = energy_measure};
