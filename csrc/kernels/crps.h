/* k(x, y) = |x - y|: the CRPS, and for vectors the energy score with exponent 1. */
#pragma once
#include "../driver/pairs.h"
#include "crps_shortcut.h"

INLINE vec crps_distance(group *g, int64_t i, int64_t j) { return vabs(g->x[i] - g->x[j]); }
DEFINE_ROW_SUM(crps_distance)

/* The sum within a model whose samples, where present, weigh the same. */
static vec mean_distance(group *g, int64_t m) {
    const int64_t first = g->models[m].first, size = g->models[m].end - first;
    for (int64_t k = 0; k < size; k++)
        g->work[k] = choose(positive(g->v[first + k]), to_key(g->x[first + k]), splat(INFINITY));
    sort(g->work, size);
    const vec n = vmax(g->count[m], splat(1));
    return sum_distances(g->work, size, g->count[m]) / (n * n);
}

/* What add_pairs does, by sorting: across models is the pooled sum less the sums within them. */
static void crps_samples(group *g) {
    const int64_t count = g->sample_models;
    /* If one model has nearly all the weight, `unbiased` would magnify that difference's rounding.
     */
    if (g->sample_rows <= FEW_SAMPLES ||
        (g->job->unbiased && any(below(splat(100), g->model_bias)))) {
        add_pairs(g, 0, count, crps_distance_sum);
        return;
    }
    const int64_t last = g->models[count - 1].first;
    accumulator inside = EMPTY_SUM;
    for (int64_t m = 0; m < count; m++) {
        const int64_t first = g->models[m].first, size = g->models[m].end - first;
        vec within = g->models[m].part->weight.data
                         ? sum_weighted(g, g->x + first, g->v + first, size)
                         : mean_distance(g, m);
        g->entropy[m] = vfma(within, g->bias[m], within);
        accumulate(&inside, within * g->w[m] * g->w[m]);
    }
    if (has_lone_last(g))
        g->pairs = g->u[last] * crps_distance_sum(g, last, g->u, 0, last);
    else if (count > 1)
        g->pairs = sum_weighted(g, g->x, g->u, g->sample_rows) - inside.sum;
}

/* With s^2 = sigma^2 + tau^2 and z = |mu - nu| / s, the divergence of two normals is
 *     s sqrt(2 / pi) (1F1(-1/2; 1/2; -z^2 / 2) - 1)
 *         + (sigma - tau)^2 / (sqrt(pi) (sqrt(2) s + sigma + tau)).
 * The first term is s z^2 CRPS_SHAPE(z^2) up to CRPS_Z_LIMIT. Beyond, it grows as s z, which is
 * within 4e-7 (float32) or 3e-15 (float64) of it. */
INLINE vec crps_normals(group *g, int64_t i, int64_t j) {
    vec sigma = g->sigma[i], tau = g->sigma[j], distance = vabs(g->x[i] - g->x[j]);
    vec variance = vfma(sigma, sigma, vfma(tau, tau, splat(TINY))), s = vsqrt(variance);
    vec square = vmin(distance * distance / variance, splat(CRPS_Z_LIMIT * CRPS_Z_LIMIT));
    vec shape = POLYNOMIAL(square, CRPS_SHAPE) / POLYNOMIAL(square, CRPS_SHAPE_BELOW);
    vec beyond = vmax(vfma(s, splat(-CRPS_Z_LIMIT), distance), ZERO);
    vec widths = (sigma - tau) * (sigma - tau) / vfma(s, splat(SQRT2), sigma + tau);
    return vfma(s * square, shape, vfma(widths, splat(RSQRT_PI), beyond));
}
DEFINE_ROW_SUM(crps_normals)

INLINE vec crps_vectors(group *g, int64_t i, int64_t j) { return vsqrt(statistic(g, i, j)); }
DEFINE_ROW_SUM(crps_vectors)

static void crps_measure(group *g) {
    if (g->sigma || g->components > 1)
        rescale(g, 1);
    if (g->components > 1) {
        add_pairs(g, 0, g->model_count, crps_vectors_sum);
    } else {
        crps_samples(g);
        for (int64_t r = g->sample_rows; r < g->rows; r++)
            g->own[r] = g->sigma[r] * RSQRT_PI;
        add_pairs(g, g->sample_models, g->model_count, crps_normals_sum);
    }
    settle(g);
}

static const family CRPS = {.name = "crps", .measure = crps_measure, .shortcut = crps_shortcut};
