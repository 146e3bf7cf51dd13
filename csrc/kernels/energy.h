/* k(x, y) = |x - y|^beta, for any beta in (0, 2). */
#pragma once
#include "../driver/pairs.h"
#include "../formulas/energy_normals.h"

/* A row_sum in short loops, each of which the processor can overlap over many pairs. */
INLINE vec sum_with_terms(group *g, int64_t i, const vec *weight, int64_t first, int64_t end,
                          int64_t means, int64_t widths, int64_t far) {
    const vec sigma = g->sigma[i];
    accumulator total = EMPTY_SUM;
    for (int64_t j = first; j < end; j += BLOCK) {
        const int64_t count = least(BLOCK, end - j);
        energy_pair pair[BLOCK];
        vec power[BLOCK], shape[BLOCK], block = ZERO;
        for (int64_t k = 0; k < count; k++)
            pair[k] = energy_arguments(g->x[i] - g->x[j + k], sigma, g->sigma[j + k]);
        for (int64_t k = 0; k < count; k++)
            power[k] = vpow(pair[k].base, g->half_power);
        for (int64_t k = 0; k < count; k++)
            shape[k] = chebyshev_series(g->series[FAR_FIT], far, pair[k].t);
        for (int64_t k = 0; k < count; k++) {
            vec near = energy_near_shape(pair[k], g->series[MEANS_FIT], means,
                                         g->series[WIDTHS_FIT], widths);
            vec entropies = g->own[i] + g->own[j + k];
            vec divergence = energy_divergence(pair[k], power[k], near, shape[k], entropies);
            block = vfma(weight[j + k], divergence, block);
        }
        accumulate(&total, block);
    }
    return total.sum;
}

/* Series of the usual lengths are unrolled. */
static vec energy_normals_sum(group *g, int64_t i, const vec *weight, int64_t first, int64_t end) {
    const fq_fit *fits = g->job->fits;
    const int64_t means = fits[MEANS_FIT].terms, widths = fits[WIDTHS_FIT].terms,
                  far = fits[FAR_FIT].terms;
    if (means == MEANS_TERMS && widths == WIDTHS_TERMS && far == FAR_TERMS)
        return sum_with_terms(g, i, weight, first, end, MEANS_TERMS, WIDTHS_TERMS, FAR_TERMS);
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
