/* k(x, y) = |x - y|: the CRPS, and for vectors the energy score with exponent 1. */
#pragma once
#include "../driver/pairs.h"
#include "../formulas/normals.h"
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

INLINE vec crps_normals(group *g, int64_t i, int64_t j) {
    return crps_divergence(g->x[i] - g->x[j], g->sigma[i], g->sigma[j]);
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
