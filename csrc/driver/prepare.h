/* Missing and invalid values, clipping and weights: the same for every rule. */
#pragma once
#include "group.h"

INLINE mask has_value(const vec *x, const vec *sigma, int64_t k) {
    return is_number(x[k]) & (sigma ? is_number(sigma[k]) : ~NONE);
}

/* Whether any of the forecast's rows has component c. Rows lie `pitch` vectors apart. */
INLINE mask in_forecast(const group *g, const vec *x, const vec *sigma, int64_t pitch, int64_t c) {
    mask found = NONE;
    for (int64_t m = 0; m < g->model_count && any(~found); m++)
        if (!g->models[m].part->is_truth)
            for (int64_t r = g->models[m].first; r < g->models[m].end && any(~found); r++)
                found |= has_value(x, sigma, r * pitch + c);
    return found;
}

typedef struct {
    mask missing, invalid;
} findings;

/* Make entry k safe to compute with. Returns the lanes where it is missing though `used`. */
INLINE mask clean(const group *g, vec *x, vec *sigma, int64_t k, bool normal, mask used,
                  findings *found) {
    mask present = has_value(x, sigma, k), wrong = is_infinite(x[k]);
    if (normal) {
        bool density = g->family->needs_density;
        wrong |= is_infinite(sigma[k]) | below(sigma[k], ZERO) |
                 (everywhere(density) & equal(sigma[k], ZERO));
        sigma[k] = choose(present & used & ~wrong, sigma[k], splat(density));
    }
    x[k] = keep(present & used & ~wrong, x[k]);
    found->missing |= ~present, found->invalid |= wrong;
    return used & ~present;
}

INLINE bool clips(const fq_job *job) { return job->lower > -INFINITY || job->upper < INFINITY; }

INLINE vec clipped(const fq_job *job, vec x) {
    return vmin(vmax(x, splat((real)job->lower)), splat((real)job->upper));
}

static void clip(const fq_job *job, vec *x, int64_t count) {
    if (clips(job))
        for (int64_t k = 0; k < count; k++)
            x[k] = clipped(job, x[k]);
}

/* Read `count` rows from `row` on. Clip the finite values, and leave the others to be found. */
INLINE void read_clipped(const fq_job *job, vec *x, const source *s, int64_t row, int64_t count) {
    read_rows(x, s, row, row + count);
    if (clips(job))
        for (int64_t k = 0; k < count; k++)
            x[k] = choose(is_finite(x[k]), clipped(job, x[k]), x[k]);
}

/* Clean the group's values, and leave in g->u a 1 for each row that is whole, else 0. */
static void screen(group *g) {
    const int64_t n = g->components, rows = g->rows, sample_rows = g->sample_rows;
    vec *x = g->x, *sigma = g->sigma, *whole = g->u;
    findings found = {NONE, NONE};
    g->occupied = NONE, g->used_count = ZERO;
    for (int64_t c = 0; c < n; c++) {
        g->occupied |= g->used[c] = in_forecast(g, x, sigma, n, c);
        g->used_count += keep(g->used[c], splat(1));
    }
    const mask occupied = g->occupied;
    if (n == 1) {
        for (int64_t r = 0; r < sample_rows; r++)
            whole[r] = keep(occupied & ~clean(g, x, NULL, r, false, ~NONE, &found), splat(1));
        for (int64_t r = sample_rows; r < rows; r++)
            whole[r] = keep(occupied & ~clean(g, x, sigma, r, true, ~NONE, &found), splat(1));
    }
    for (int64_t r = 0; n > 1 && r < rows; r++) {
        mask gap = NONE;
        for (int64_t c = 0; c < n; c++)
            gap |= clean(g, x, sigma, r * n + c, r >= sample_rows, g->used[c], &found);
        whole[r] = keep(occupied & ~gap, splat(1));
    }
    g->missing = found.missing, g->invalid = found.invalid;
    clip(g->job, x, rows * n);
}

/* Scale weights to sum to 1. Returns sum v^2 / (1 - sum v^2) where two or more are positive. The
 * denominator is added up pair by pair, so that one dominant weight does not cancel it. */
static vec normalise(vec *v, int64_t count) {
    accumulator total = EMPTY_SUM, earlier = EMPTY_SUM, pairs = EMPTY_SUM, squares = EMPTY_SUM;
    for (int64_t k = 0; k < count; k++)
        accumulate(&total, v[k]);
    vec inverse = keep(positive(total.sum), 1 / total.sum);
    for (int64_t k = 0; k < count; k++) {
        v[k] *= inverse;
        accumulate(&pairs, v[k] * earlier.sum);
        accumulate(&squares, v[k] * v[k]);
        accumulate(&earlier, v[k]);
    }
    return keep(positive(pairs.sum), squares.sum / (2 * pairs.sum));
}

/* The same for weights that are 0 or 1, of which `count` are 1. */
INLINE vec normalise_equal(vec *to, const vec *from, int64_t length, vec count) {
    vec inverse = 1 / vmax(count, splat(1));
    for (int64_t k = 0; k < length; k++)
        to[k] = from[k] * inverse;
    return keep(positive(count - 1), 1 / (count - 1));
}

/* Set v, count and bias of one model. */
INLINE void weigh_members(group *g, int64_t m) {
    const model *it = &g->models[m];
    const int64_t size = it->end - it->first;
    vec *v = g->v + it->first;
    const vec *whole = g->u + it->first;
    bool weighted = it->part->weight.data;
    if (size == 1 && !weighted) {
        g->count[m] = v[0] = whole[0], g->bias[m] = ZERO;
        return;
    }
    mask count = NONE;
    for (int64_t k = 0; k < size; k++)
        count -= positive(weighted ? v[k] *= whole[k] : whole[k]);
    g->count[m] = to_real(count);
    vec bias = weighted ? normalise(v, size) : normalise_equal(v, whole, size, g->count[m]);
    g->bias[m] = bias * (real)it->part->fair;
}

INLINE mask too_few_members(const group *g, int64_t m) {
    return g->models[m].part->fair > 0 ? equal(g->count[m], splat(1)) : NONE;
}

/* Turn the counts and any given weights into w, leaving out the models that are undefined. */
static void weigh_models(group *g) {
    const bool decomposing = g->job->verb == FQ_DECOMPOSE;
    const bool weighted = g->models[0].part->model_weight.data;
    mask asked = NONE, left = NONE, too_few = NONE;
    for (int64_t m = 0; m < g->model_count; m++) {
        vec given = weighted ? g->w[m] : splat(1);
        mask lone = too_few_members(g, m);
        g->w[m] = keep(positive(g->count[m]) & ~lone, given);
        asked -= positive(given), left -= positive(g->w[m]), too_few -= lone;
    }
    g->too_few = too_few;
    g->void_result = decomposing ? ~positive(to_real(left)) : positive(to_real(asked - left));
    g->lone_model = equal(to_real(left), splat(1)) &
                    (everywhere(g->job->unbiased) | positive(to_real(asked) - 1));
    if (decomposing)
        g->model_bias = weighted ? normalise(g->w, g->model_count)
                                 : normalise_equal(g->w, g->w, g->model_count, to_real(left));
}

/* Turn given weights and the whole rows into v, w, u and the biases. */
static void weigh(group *g) {
    for (int64_t m = 0; m < g->model_count; m++)
        weigh_members(g, m);
    weigh_models(g);
    for (int64_t m = 0; m < g->model_count; m++) {
        const vec w = g->w[m];
        for (int64_t r = g->models[m].first, end = g->models[m].end; r < end; r++)
            g->u[r] = g->v[r] * w;
    }
}

/* Whether every value is finite and every sigma positive. */
INLINE bool unblemished(const group *g) {
    const int64_t count = g->rows * g->components;
    mask fine = ~NONE;
#pragma GCC unroll 4
    for (int64_t k = 0; k < count; k++)
        fine &= is_finite(g->x[k]);
    for (int64_t k = g->sample_rows * g->components; k < count; k++)
        fine &= positive(g->sigma[k]) & below(g->sigma[k], splat(INFINITY));
    return !any(~fine);
}

/* Screen and weigh. Without given weights, one unblemished group is prepared like the last. */
static void prepare(group *g, bool weights_given) {
    if (g->ordinary && unblemished(g)) {
        clip(g->job, g->x, g->rows * g->components);
        return;
    }
    screen(g);
    weigh(g);
    g->ordinary = !weights_given && !g->one_point && !any(g->missing | g->invalid);
}
