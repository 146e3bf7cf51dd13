/* k(x, y) = 1 - exp(-|x - y|^2 / gamma^2). */
#pragma once
#include "../driver/pairs.h"
#include "../formulas/normals.h"
#include "gaussian_waves.h"

/* By now g->gamma is sqrt(log2 e) / gamma. */
INLINE vec gaussian_kernel(const group *g, vec x, vec y) {
    vec ratio = (x - y) * g->gamma;
    return one_minus_exp2(ratio * ratio);
}
DEFINE_FLAT_SUM(gaussian_kernel)

/* A row_sum in two loops. In one, the chain of dependent steps is too long for the processor to
 * overlap enough pairs. */
INLINE vec gaussian_kernel_sum(group *g, int64_t i, const vec *weight, int64_t first, int64_t end) {
    const vec x = g->x[i], gamma = g->gamma;
    accumulator total = EMPTY_SUM;
    for (int64_t j = first; j < end; j += BLOCK) {
        const int64_t count = least(BLOCK, end - j);
        const vec *y = g->x + j;
        reduced powers[BLOCK];
#pragma GCC unroll 2
        for (int64_t k = 0; k < count; k++) {
            vec ratio = (x - y[k]) * gamma;
            powers[k] = reduce_exp2(ratio * ratio);
        }
        vec block[2] = {ZERO, ZERO};
#pragma GCC unroll 2
        for (int64_t k = 0; k < count; k++) {
            vec sum = vfma(weight[j + k], one_minus_reduced(powers[k]), block[0]);
            block[0] = block[1], block[1] = sum;
        }
        accumulate(&total, block[0] + block[1]);
    }
    return total.sum;
}

INLINE vec gaussian_vectors(group *g, int64_t i, int64_t j) {
    return one_minus_exp2(statistic(g, i, j) * g->gamma * g->gamma);
}
DEFINE_ROW_SUM(gaussian_vectors)

INLINE vec over_gamma(vec value, vec inverse) { return vmin(value * inverse, splat(RATIO_LIMIT)); }

INLINE vec gaussian_normals(group *g, int64_t i, int64_t j) {
    return gaussian_divergence(g->x[i] - g->x[j], g->sigma[i], g->sigma[j], g->own_statistic[i],
                               g->own_statistic[j], g->gamma);
}
DEFINE_ROW_SUM(gaussian_normals)

/* For independent components, let P be the product of the 1 / a and Q of the 1 / b. Then
 *     D = (sqrt P - sqrt Q)^2 / 2 + sqrt(P Q) (1 - 2^-L),
 * where L sums (mu - nu)^2 log2(e) / c^2 + log2(c^2 / (a b)) / 2. A row's own statistic is
 * -log2 P, and a pair's is L. */
static vec gaussian_statistic(const group *g, const vec *x, const vec *sigma, const vec *y,
                              const vec *tau, int64_t n) {
    accumulator total = EMPTY_SUM;
    vec inverse = 1 / g->gamma;
    for (int64_t k = 0; k < n; k++) {
        vec s = over_gamma(sigma[k], inverse), t = over_gamma(tau[k], inverse);
        if (x == y) {
            accumulate(&total, log2_1p(4 * s * s) / 2);
            continue;
        }
        vec a2 = 1 + 4 * s * s, b2 = 1 + 4 * t * t, d = over_gamma(vabs(x[k] - y[k]), inverse);
        vec half_gap = 2 * over_gamma(vabs(sigma[k] - tau[k]), inverse) * (s + t);
        accumulate(&total,
                   2 * LOG2_E * d * d / (a2 + b2) + log2_1p(half_gap / a2 * (half_gap / b2)) / 4);
    }
    return total.sum;
}

INLINE vec gaussian_normal_vectors(group *g, int64_t i, int64_t j) {
    vec p = g->own_statistic[i], q = g->own_statistic[j], apart = one_minus_exp2(vabs(p - q) / 2);
    return exp2_sum(-vmin(p, q), ZERO) * apart * apart / 2 +
           exp2_sum(-(p + q) / 2, ZERO) * one_minus_exp2(statistic(g, i, j));
}
DEFINE_ROW_SUM(gaussian_normal_vectors)

static void gaussian_measure_vectors(group *g) {
    if (g->sigma) {
        for (int64_t r = 0; r < g->rows; r++) {
            g->own_statistic[r] = statistic(g, r, r);
            g->own[r] = one_minus_exp2(g->own_statistic[r]) / 2;
        }
        add_pairs(g, 0, g->model_count, gaussian_normal_vectors_sum);
        return;
    }
    rescale(g, 2);
    g->gamma = vmin(g->unit / g->gamma * vsqrt(splat(LOG2_E)), splat(HUGE_REAL));
    g->unit = splat(1);
    add_pairs(g, 0, g->model_count, gaussian_vectors_sum);
}

static void gaussian_measure_scalars(group *g) {
    const vec inverse = 1 / g->gamma, widest = g->gamma * RATIO_LIMIT;
    /* An observation may lie far from the members, and its pairs are few. */
    const int64_t dense = g->sample_models - has_lone_last(g);
    const int64_t done = add_pairs_by_waves(g, dense) ? dense : 0;
    g->gamma = inverse * vsqrt(splat(LOG2_E));
    add_sample_pairs(g, done, gaussian_kernel_sum, gaussian_kernel_flat);
    g->gamma = inverse;
    for (int64_t r = 0; g->sigma && r < g->rows; r++) {
        g->sigma[r] = vmin(g->sigma[r], widest);
        g->own_statistic[r] = gaussian_width(g->sigma[r], inverse);
        g->own[r] = gaussian_entropy(g->sigma[r], inverse);
    }
    add_pairs(g, g->sample_models, g->model_count, gaussian_normals_sum);
}

static void gaussian_measure(group *g) {
    if (g->components > 1)
        gaussian_measure_vectors(g);
    else
        gaussian_measure_scalars(g);
    settle(g);
}

static const family GAUSSIAN = {
    .name = "gaussian", .measure = gaussian_measure, .normal_statistic = gaussian_statistic};
