/* k(x, y) = |x - y|^2, from means and variances in time linear in the rows. */
#pragma once
#include "../driver/pairs.h"

/* A mean as anchor + shift, which keeps the digits that a large offset would take. */
typedef struct {
    vec anchor, shift, variance;
} moments;

INLINE vec weighted_deviation(const vec *x, int64_t step, const vec *weight, int64_t count,
                              moments about, bool squared) {
    accumulator total = EMPTY_SUM;
    for (int64_t k = 0; k < count;) {
        vec block = ZERO;
        for (int64_t stop = least(k + BLOCK, count); k < stop; k++) {
            vec d = (x[k * step] - about.anchor) - about.shift;
            block = vfma(weight[k], squared ? d * d : d, block);
        }
        accumulate(&total, block);
    }
    return total.sum;
}

/* Of values `step` apart, under weights that sum to 1. */
INLINE moments moments_of(const vec *x, int64_t step, const vec *weight, int64_t count) {
    moments m = {x[0], ZERO, ZERO};
    if (count == 1)
        return m;
    mask found = positive(weight[0]);
    for (int64_t k = 1; k < count && any(~found); found |= positive(weight[k++]))
        m.anchor = choose(found, m.anchor, x[k * step]);
    m.anchor += weighted_deviation(x, step, weight, count, m, false);
    m.shift = weighted_deviation(x, step, weight, count, m, false);
    m.variance = weighted_deviation(x, step, weight, count, m, true);
    return m;
}

/* One variable's entropy for each model, and its sum over pairs. Values are `step` apart. Uses
 * 2 vectors a model of g->work. */
static vec squared_error_of(const group *g, const vec *x, const vec *sigma, int64_t step,
                            vec *entropy) {
    const int64_t count = g->model_count;
    vec *mean = g->work, *surplus = g->work + count, origin = ZERO, origin_shift = ZERO;
    mask has_origin = NONE;
    for (int64_t m = 0; m < count; m++) {
        const int64_t first = g->models[m].first, size = g->models[m].end - first;
        moments it = moments_of(x + first * step, step, g->v + first, size);
        origin = choose(has_origin, origin, it.anchor);
        origin_shift = choose(has_origin, origin_shift, it.shift);
        has_origin |= positive(g->w[m]);
        mean[m] = (it.anchor - origin) + (it.shift - origin_shift);
        surplus[m] = it.variance * g->bias[m];
        entropy[m] = it.variance + surplus[m];
        if (m >= g->sample_models)
            entropy[m] += weighted_deviation(sigma + first * step, step, g->v + first, size,
                                             (moments){ZERO, ZERO, ZERO}, true);
    }
    if (g->job->verb != FQ_DECOMPOSE)
        return count == 1 ? ZERO : mean[1] * mean[1] - surplus[0] - surplus[1];
    vec between = moments_of(mean, 1, g->w, count).variance;
    return g->sample_models ? between - sum_over_pairs(g, surplus) : between;
}

/* Compensated sums of many variables' results, kept in g->entropy and g->pairs. */
typedef struct {
    vec *entropy, *excess; /* [model]: the next term, and the compensation. */
    accumulator pairs;
} term_sums;

static term_sums start_terms(group *g) {
    term_sums sums = {g->work + 2 * g->model_count, g->work + 3 * g->model_count, EMPTY_SUM};
    for (int64_t m = 0; m < g->model_count; m++)
        g->entropy[m] = sums.excess[m] = ZERO;
    return sums;
}

INLINE void add_term(group *g, term_sums *sums, mask counts, vec pairs) {
    for (int64_t m = 0; m < g->model_count; m++) {
        accumulator entropy = {g->entropy[m], sums->excess[m]};
        accumulate(&entropy, keep(counts, sums->entropy[m]));
        g->entropy[m] = entropy.sum, sums->excess[m] = entropy.excess;
    }
    accumulate(&sums->pairs, keep(counts, pairs));
    g->pairs = sums->pairs.sum;
}

static vec squared_error_statistic(const group *g, const vec *x, const vec *sigma, const vec *y,
                                   const vec *tau, int64_t n) {
    (void)g, (void)tau;
    accumulator total = EMPTY_SUM;
    for (int64_t k = 0; x == y && k < n; k++)
        accumulate(&total, sigma[k] * sigma[k]);
    return x == y ? total.sum : squared_distance(x, y, n);
}

DEFINE_ROW_SUM(statistic)

static void squared_error_measure(group *g) {
    rescale(g, 2);
    if (g->stream) { /* Which rows are whole is known too late for running means. */
        for (int64_t r = g->sample_rows; r < g->rows; r++)
            g->own[r] = statistic(g, r, r);
        add_pairs(g, 0, g->model_count, statistic_sum);
        settle(g);
        return;
    }
    const int64_t n = g->components;
    if (n == 1) {
        g->pairs = squared_error_of(g, g->x, g->sigma, 1, g->entropy);
        return;
    }
    term_sums sums = start_terms(g);
    for (int64_t c = 0; c < n; c++)
        add_term(g, &sums, ~NONE,
                 squared_error_of(g, g->x + c, g->sigma ? g->sigma + c : NULL, n, sums.entropy));
}

static const family SQUARED_ERROR = {.name = "squared_error",
                                     .measure = squared_error_measure,
                                     .normal_statistic = squared_error_statistic};
