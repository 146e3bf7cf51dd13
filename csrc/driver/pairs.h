/* The pair loops that kernel rules share.
 *
 * A family gives d(i, j), the divergence of two rows, and each row's own entropy. A model's entropy
 * is the mean of its rows' entropies plus its excess, the weighted sum of d over its pairs. The
 * divergence of two models is the mean of d across them, less both excesses. A single normal has no
 * excess, so nothing cancels there however small the divergence is. */
#pragma once
#include "stream.h"

typedef vec row_pair(group *g, int64_t i, int64_t j);
typedef vec value_pair(const group *g, vec x, vec y);
/* The sum over first <= j < end of weight[j] d(i, j). */
typedef vec row_sum(group *g, int64_t i, const vec *weight, int64_t first, int64_t end);

INLINE vec sum_rows(group *g, row_pair *d, int64_t i, const vec *weight, int64_t first,
                    int64_t end) {
    accumulator total = EMPTY_SUM;
    for (int64_t j = first; j < end;) {
        vec block = ZERO;
        const int64_t stop = least(j + BLOCK, end);
        for (; j + 2 <= stop; j += 2)
            block += vfma(weight[j], d(g, i, j), weight[j + 1] * d(g, i, j + 1));
        for (; j < stop; j++)
            block = vfma(weight[j], d(g, i, j), block);
        if (end - first <= BLOCK)
            return block;
        accumulate(&total, block);
    }
    return total.sum;
}

/* Defines `name`_sum, the row_sum of the row_pair `name`. */
#define DEFINE_ROW_SUM(name)                                                                       \
    INLINE vec name##_sum(group *g, int64_t i, const vec *weight, int64_t first, int64_t end) {    \
        return sum_rows(g, name, i, weight, first, end);                                           \
    }

/* For models [from, to): put the excess in g->entropy, and add the sum across models to g->pairs.
 */
INLINE void add_pairs(group *g, int64_t from, int64_t to, row_sum *sum) {
    accumulator across = {g->pairs, ZERO};
    for (int64_t m = from; m < to; m++) {
        const int64_t first = g->models[m].first, end = g->models[m].end;
        accumulator within = EMPTY_SUM;
        for (int64_t i = first; i < end && !cancelled(g); i++) {
            if (i > first)
                accumulate(&within, g->v[i] * sum(g, i, g->v, first, i));
            if (first > 0)
                accumulate(&across, g->u[i] * sum(g, i, g->u, 0, first));
        }
        g->entropy[m] = vfma(within.sum, g->bias[m], within.sum);
    }
    g->pairs = across.sum;
}

/* The sum over models i < j of w_i w_j (value_i + value_j). */
static vec sum_over_pairs(const group *g, const vec *value) {
    accumulator total = EMPTY_SUM, weight = EMPTY_SUM, weighted = EMPTY_SUM;
    for (int64_t m = 0; m < g->model_count; m++) {
        accumulate(&total, g->w[m] * vfma(weight.sum, value[m], weighted.sum));
        accumulate(&weight, g->w[m]);
        accumulate(&weighted, g->w[m] * value[m]);
    }
    return total.sum;
}

/* After add_pairs on all models: turn the excesses and the sum across into the family's results. */
static void settle(group *g) {
    if (g->rows == g->model_count) {
        for (int64_t m = g->sample_models; m < g->model_count; m++)
            g->entropy[m] = g->own[m];
        return;
    }
    g->pairs -= sum_over_pairs(g, g->entropy);
    for (int64_t m = g->sample_models; m < g->model_count; m++) {
        accumulator entropy = {g->entropy[m], ZERO};
        for (int64_t r = g->models[m].first; r < g->models[m].end; r++)
            accumulate(&entropy, g->v[r] * g->own[r]);
        g->entropy[m] = entropy.sum;
    }
}

/* With one point in all lanes, g->work holds x, v and u as plain arrays, this many vectors long. */
INLINE int64_t flat_length(const group *g) { return g->rows / LANES + 2; }

static void flatten(group *g) {
    const vec *from[3] = {g->x, g->v, g->u};
    for (int k = 0; k < 3; k++) {
        real *to = (real *)(g->work + k * flat_length(g));
        for (int64_t r = 0; r < flat_length(g) * LANES; r++)
            to[r] = r < g->rows ? from[k][r][0] : 0;
    }
}

/* A row_sum of samples with the lanes across j. */
INLINE vec sum_flat(group *g, value_pair *k, int64_t i, const vec *weight, int64_t first,
                    int64_t end) {
    const real *x = (const real *)g->work;
    const real *flat = (const real *)(g->work + (weight == g->v ? 1 : 2) * flat_length(g));
    accumulator total = EMPTY_SUM;
    int64_t j = first;
    while (j + LANES <= end) {
        vec block = ZERO;
        for (int64_t stop = least(j + BLOCK * LANES, end); j + LANES <= stop; j += LANES)
            block = vfma(load(flat + j), k(g, g->x[i], load(x + j)), block);
        accumulate(&total, block);
    }
    vec last = keep(below(lane_numbers(), splat((real)(end - j))), load(flat + j));
    return splat((real)lane_sum(vfma(last, k(g, g->x[i], load(x + j)), total.sum)));
}

/* Defines `name`_flat, that row_sum for the value_pair `name`. */
#define DEFINE_FLAT_SUM(name)                                                                      \
    INLINE vec name##_flat(group *g, int64_t i, const vec *weight, int64_t first, int64_t end) {   \
        return sum_flat(g, name, i, weight, first, end);                                           \
    }

/* add_pairs for the models of samples, less the first `done`. */
INLINE void add_sample_pairs(group *g, int64_t done, row_sum *across_points, row_sum *flat) {
    if (g->one_point)
        flatten(g), add_pairs(g, done, g->sample_models, flat);
    else
        add_pairs(g, done, g->sample_models, across_points);
}

/* Defines `name`_samples(g), which does add_pairs on the samples for the value_pair `name`. */
#define DEFINE_SAMPLE_PAIRS(name)                                                                  \
    INLINE vec name##_rows(group *g, int64_t i, int64_t j) { return name(g, g->x[i], g->x[j]); }   \
    DEFINE_ROW_SUM(name##_rows)                                                                    \
    DEFINE_FLAT_SUM(name)                                                                          \
    static void name##_samples(group *g) { add_sample_pairs(g, 0, name##_rows_sum, name##_flat); }

INLINE vec squared_distance(const vec *x, const vec *y, int64_t n) {
    if (n == 2)
        return vfma(x[0] - y[0], x[0] - y[0], (x[1] - y[1]) * (x[1] - y[1]));
    accumulator total = EMPTY_SUM;
    for (int64_t c = 0; c < n;) {
        vec block = ZERO;
        for (int64_t stop = least(c + BLOCK, n); c < stop; c++)
            block = vfma(x[c] - y[c], x[c] - y[c], block);
        if (n <= BLOCK)
            return block;
        accumulate(&total, block);
    }
    return total.sum;
}

/* The statistic of the vectors in rows j <= i: see family. */
INLINE vec statistic(group *g, int64_t i, int64_t j) {
    const int64_t n = g->components;
    if (g->stream)
        return streamed_statistic(g, i, j);
    if (!g->sigma)
        return squared_distance(g->x + i * n, g->x + j * n, n);
    return g->family->normal_statistic(g, g->x + i * n, g->sigma + i * n, g->x + j * n,
                                       g->sigma + j * n, n);
}
