/* The commonest calls of all: the CRPS of samples without member weights. Each run of samples is
 * read, screened and sorted while it is in the first-level cache. */
#pragma once
#include "../driver/pairs.h"
#include "sorted.h"

/* Clip the finite values, and leave the others to be found. */
static void clip_finite(const fq_job *job, vec *x, int64_t size) {
    for (int64_t k = 0; k < size; k++)
        x[k] = choose(is_finite(x[k]), clipped(job, x[k]), x[k]);
}

INLINE void read_samples(const group *g, vec *to, const source *s, int64_t row, int64_t size) {
    read_rows(to, s, row, row + size);
    if (clips(g->job))
        clip_finite(g->job, to, size);
}

/* Turn a run of values into keys, and return the sum of |x - centre|. Given `gaps`, it counts NaN
 * there and makes it infinite. Given `data`, the values are at these offsets from it, not in x. */
INLINE vec make_keys(vec *x, const char *data, const int64_t *offset, int64_t size, vec centre,
                     mask *gaps) {
    vec sum[2] = {ZERO, ZERO};
#pragma GCC unroll 4
    for (int64_t k = 0; k < size; k++) {
        vec value = data ? load(data + offset[k]) : x[k], d = vabs(value - centre);
        if (gaps) {
            mask absent = ~is_number(value);
            d = keep(~absent, d), *gaps -= absent, value = vmin(value, splat(INFINITY));
        }
        vec next = sum[0] + d;
        sum[0] = sum[1], sum[1] = next, x[k] = to_key(value);
    }
    return sum[0] + sum[1];
}

/* The same for a source's rows from `row` on. */
INLINE vec read_keys(const group *g, vec *x, const source *s, int64_t row, int64_t size, vec centre,
                     mask *gaps) {
    if (s->adjacent && s->data && !clips(g->job)) /* Testing `data` here hoists the loop's test. */
        return make_keys(x, s->data, s->row_offset + row, size, centre, gaps);
    read_samples(g, x, s, row, size);
    return make_keys(x, NULL, NULL, size, centre, gaps);
}

/* Read model m into g->x as sorted keys, and set its count and entropy. Returns the sum within it,
 * and sets `distance` to the mean of |x - centre|. `expect_gaps` changes only the speed. */
INLINE vec sort_model(group *g, int64_t m, vec centre, bool expect_gaps, vec *distance) {
    const model *it = &g->models[m];
    const int64_t size = it->end - it->first;
    vec *x = g->x + it->first;
    accumulator total = EMPTY_SUM;
    mask gaps = NONE;
    for (int64_t first = 0; first < size; first += RUN) {
        const int64_t run = least(RUN, size - first), row = it->first - it->part_first + first;
        vec sum = splat(NAN);
        if (!expect_gaps)
            sum = read_keys(g, x + first, it->values, row, run, centre, NULL);
        if (any(~is_finite(sum))) {
            sum = read_keys(g, x + first, it->values, row, run, centre, &gaps);
            g->invalid |= is_infinite(sum);
        }
        accumulate(&total, sum);
        prefetch_rows(it->values, row, row + run);
        sort_next(x, first, size);
    }
    const vec n = g->count[m] = to_real((integer)size - gaps), each = 1 / vmax(n, splat(1));
    const vec within = sum_distances(x, size, n) * each * each;
    g->entropy[m] = vfma(within, (real)it->part->fair / vmax(n - 1, splat(1)), within);
    g->missing |= positive(to_real(gaps));
    if (!it->part->is_truth)
        g->occupied |= positive(n);
    *distance = total.sum * each;
    return within;
}

static void score_shortcut(group *g, bool expect_gaps) {
    vec y = ZERO, distance;
    if (g->job->verb == FQ_SCORE)
        read_samples(g, &y, g->models[1].values, 0, 1), prefetch_rows(g->models[1].values, 0, 1);
    g->missing = ~is_number(y), g->invalid = is_infinite(y);
    sort_model(g, 0, keep(is_finite(y), y), expect_gaps, &distance);
    g->pairs = distance - g->entropy[0];
    g->too_few = -too_few_members(g, 0);
    g->void_result = too_few_members(g, 0) | ~g->occupied | ~is_number(y);
}

static void pooled_shortcut(group *g, bool expect_gaps) {
    vec distance, *within = g->own_statistic;
    g->missing = g->invalid = NONE;
    for (int64_t m = 0; m < g->model_count; m++)
        within[m] = sort_model(g, m, ZERO, expect_gaps, &distance);
    weigh_models(g);
    accumulator inside = EMPTY_SUM;
    for (int64_t m = 0; m < g->model_count; m++)
        accumulate(&inside, within[m] * g->w[m] * g->w[m]);
    if (g->model_count > 1)
        g->pairs = sum_pooled(g) - inside.sum - sum_over_pairs(g, g->entropy);
}

static void crps_shortcut(group *g) {
    const bool one_forecast = g->job->verb == FQ_SCORE || g->job->verb == FQ_ENTROPY;
    g->occupied = NONE;
    (one_forecast ? score_shortcut : pooled_shortcut)(g, any(g->missing));
}
