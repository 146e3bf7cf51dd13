/* The CRPS's entropies and divergences of samples without member weights. Each run of samples is
 * read, screened and sorted while it is in the first-level cache. */
#pragma once
#include "../driver/pairs.h"
#include "sorted.h"

/* Turn a run of values into keys, and return the sum of their magnitudes. Given `gaps`, it counts
 * NaN there and makes it infinite. Given `data`, the values are at these offsets from it, not in x.
 */
INLINE vec make_keys(vec *x, const char *data, const int64_t *offset, int64_t size, mask *gaps) {
    vec sum[2] = {ZERO, ZERO};
#pragma GCC unroll 4
    for (int64_t k = 0; k < size; k++) {
        vec value = data ? load(data + offset[k]) : x[k], d = vabs(value);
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
INLINE vec read_keys(const group *g, vec *x, const source *s, int64_t row, int64_t size,
                     mask *gaps) {
    if (s->adjacent && s->data && !clips(g->job)) /* Testing `data` here hoists the loop's test. */
        return make_keys(x, s->data, s->row_offset + row, size, gaps);
    read_clipped(g->job, x, s, row, size);
    return make_keys(x, NULL, NULL, size, gaps);
}

/* Read model m into g->x as sorted keys, and set its count and entropy. Returns the sum within it.
 * `expect_gaps` changes only the speed. */
INLINE vec sort_model(group *g, int64_t m, bool expect_gaps) {
    const model *it = &g->models[m];
    const int64_t size = it->end - it->first;
    vec *x = g->x + it->first;
    mask gaps = NONE;
    for (int64_t first = 0; first < size; first += RUN) {
        const int64_t run = least(RUN, size - first), row = it->first - it->part_first + first;
        if (expect_gaps || any(~is_finite(read_keys(g, x + first, it->values, row, run, NULL))))
            g->invalid |= is_infinite(read_keys(g, x + first, it->values, row, run, &gaps));
        sort_next(x, first, size, rows_ahead(it->values, row));
    }
    const vec n = g->count[m] = to_real((integer)size - gaps), each = 1 / vmax(n, splat(1));
    const vec within = sum_distances(x, size, n) * each * each;
    g->entropy[m] = vfma(within, (real)it->part->fair / vmax(n - 1, splat(1)), within);
    g->missing |= positive(to_real(gaps));
    if (!it->part->is_truth)
        g->occupied |= positive(n);
    return within;
}

static void crps_shortcut(group *g) {
    const bool expect_gaps = any(g->missing);
    vec *within = g->own_statistic;
    g->missing = g->invalid = g->occupied = NONE;
    for (int64_t m = 0; m < g->model_count; m++)
        within[m] = sort_model(g, m, expect_gaps);
    if (g->job->verb == FQ_ENTROPY) {
        g->too_few = -too_few_members(g, 0);
        g->void_result = too_few_members(g, 0) | ~g->occupied;
        return;
    }
    weigh_models(g);
    g->too_few &= g->occupied; /* Where nothing is forecast, a lone sample of the truth is moot. */
    accumulator inside = EMPTY_SUM;
    for (int64_t m = 0; m < g->model_count; m++)
        accumulate(&inside, within[m] * g->w[m] * g->w[m]);
    if (g->model_count > 1)
        g->pairs = sum_pooled(g) - inside.sum - sum_over_pairs(g, g->entropy);
}
