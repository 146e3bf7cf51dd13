/* Sums of |x_i - x_j| over pairs of samples, from their sorted keys. Missing values are infinite.
 */
#pragma once
#include "../driver/group.h"
#include "../simd/sort.h"
#include "../simd/sort_tagged.h"

/* Among the first n of `size` values. The gap after the k-th lies between k (n - k) pairs, so no
 * term is negative. */
INLINE vec sum_gaps(const vec *key, int64_t size, vec n) {
    accumulator total = EMPTY_SUM;
    vec last = from_key(key[0]);
    for (int64_t k = 1; k < size;) {
        vec block[2] = {ZERO, ZERO}, before = splat((real)k);
#pragma GCC unroll 2
        for (int64_t stop = least(k + BLOCK, size); k < stop; k++, before += 1) {
            vec x = from_key(key[k]), after = n - before, gap = keep(positive(after), x - last);
            vec sum = vfma(gap, before * after, block[0]);
            block[0] = block[1], block[1] = sum, last = x;
        }
        accumulate(&total, block[0] + block[1]);
    }
    return total.sum;
}

/* The same. With nothing missing, the k-th values from both ends bound n - 1 - 2k pairs' worth. */
INLINE vec sum_distances(const vec *key, int64_t size, vec n) {
    if (any(below(n, splat((real)size))))
        return sum_gaps(key, size, n);
    accumulator total = EMPTY_SUM;
    for (int64_t k = 0; k < size / 2;) {
        vec block[2] = {ZERO, ZERO}, pairs = splat((real)(size - 1 - 2 * k));
#pragma GCC unroll 2
        for (int64_t stop = least(k + BLOCK, size / 2); k < stop; k++, pairs -= 2) {
            vec sum = vfma(pairs, from_key(key[size - 1 - k]) - from_key(key[k]), block[0]);
            block[0] = block[1], block[1] = sum;
        }
        if (size / 2 <= BLOCK)
            return block[0] + block[1];
        accumulate(&total, block[0] + block[1]);
    }
    return total.sum;
}

/* A weight that moves with its key triples the cost of a sort. Where models weigh the same, a
 * sample's weight follows from its model's count, which can ride in the key's last bits as a label:
 * the weight is w / (fewest + label step). Values are centred first, so that b bits cost the pooled
 * sum about 2^b units in its last place at worst. */
enum { MOST_LABELS = BY_PRECISION(16, 256) };
typedef struct {
    vec w, fewest, step;
    natural bits;
} labels;

typedef struct {
    vec x, weight;
} sample;

/* Sample k, with its weight from `tags` if `tagged`, else from its label. */
INLINE sample unpack(const vec *key, int64_t k, bool tagged, const vec *tags, labels code) {
    const vec x = from_key(key[k]);
    if (tagged)
        return (sample){x, tags[k]};
    const mask present = below(x, splat(INFINITY));
    const vec count = vfma(to_real((mask)((bits)x & code.bits)), code.step, code.fewest);
    return (sample){keep(present, (vec)((bits)x & ~code.bits)), keep(present, code.w / count)};
}

/* The sum over pairs with the weights of both as factors. */
INLINE vec sum_weighted_keys(const vec *key, int64_t size, bool tagged, const vec *tags,
                             labels code) {
    /* `reach` is the weighted distance from the k-th value to those below it. */
    accumulator before = EMPTY_SUM, reach = EMPTY_SUM, total = EMPTY_SUM;
    sample last = unpack(key, 0, tagged, tags, code);
    for (int64_t k = 1; k < size;) {
        vec more_before = ZERO, more_reach = ZERO, block = ZERO;
        for (int64_t stop = least(k + BLOCK / 2, size); k < stop; k++) {
            const sample it = unpack(key, k, tagged, tags, code);
            more_before += last.weight;
            more_reach = vfma(before.sum + more_before, it.x - last.x, more_reach);
            block = vfma(it.weight, reach.sum + more_reach, block), last = it;
        }
        accumulate(&before, more_before), accumulate(&reach, more_reach);
        accumulate(&total, block);
    }
    return total.sum;
}

/* For finite values in any order, with any weights. */
static vec sum_weighted(group *g, const vec *x, const vec *weight, int64_t size) {
    vec *key = g->work, *tag = g->work + g->rows + 4;
    for (int64_t k = 0; k < size; k++)
        key[k] = to_key(x[k]), tag[k] = weight[k];
    sort_tagged(key, tag, size);
    return sum_weighted_keys(key, size, true, tag, (labels){.bits = 0});
}

/* Sort the keys of models [from, to), each of which is sorted. */
static void merge_models(group *g, int64_t from, int64_t to) {
    if (to - from < 2)
        return;
    const int64_t first = g->models[from].first, end = g->models[to - 1].end;
    if (end - first <= RUN) {
        const vec beyond[3] = {g->x[end], g->x[end + 1], g->x[end + 2]};
        sort_run(g->x + first, end - first, NO_ROWS);
        g->x[end] = beyond[0], g->x[end + 1] = beyond[1], g->x[end + 2] = beyond[2];
        return;
    }
    const int64_t middle = (from + to) / 2, split = g->models[middle].first;
    merge_models(g, from, middle), merge_models(g, middle, to);
    merge_runs(g->x + first, split - first, end - split);
}

/* A value between the lower quartile and the median of the first n, or 0 if there is none. */
INLINE vec central_value(const vec *key, int64_t size, vec n) {
    vec found = keep(positive(n), key[0]);
    for (int64_t k = 1; 2 * k < size; k *= 2)
        found = choose(below(splat((real)(2 * k)), n), key[k], found);
    return from_key(found);
}

static vec sum_labelled(group *g, labels code) {
    vec *key = g->x, centre = ZERO, total = splat(TINY);
    for (int64_t m = 0; m < g->model_count; m++) {
        const model *it = &g->models[m];
        centre += g->w[m] * central_value(key + it->first, it->end - it->first, g->count[m]);
        total += g->w[m];
    }
    centre /= total;
    for (int64_t m = 0; m < g->model_count; m++) {
        const mask kept = positive(g->w[m]);
        const vec from = choose(kept, centre, splat(-INFINITY));
        const bits label = (bits)((g->count[m] - code.fewest) / code.step + ROUNDER) & code.bits;
#pragma GCC unroll 2
        for (int64_t r = g->models[m].first, end = g->models[m].end; r < end; r++) {
            /* A labelled 0 would be subnormal, which the processor may be set to flush. */
            bits rounded = ((bits)(from_key(key[r]) - from + TINY) + code.bits / 2) & ~code.bits;
            key[r] = to_key(vmin((vec)(rounded | label), splat(INFINITY)));
        }
    }
    merge_models(g, 0, g->model_count);
    return sum_weighted_keys(key, g->rows, false, NULL, code);
}

/* The weighted sum over all pairs of rows, when g->x holds each model's sorted keys and its samples
 * share its weight equally. */
static vec sum_pooled(group *g) {
    labels code = {.w = ZERO, .fewest = splat(HUGE_REAL)};
    vec fullest = splat(1), pooled = ZERO;
    for (int64_t m = 0; m < g->model_count; m++) {
        const vec n = keep(positive(g->w[m]), g->count[m]);
        code.fewest = vmin(choose(positive(n), n, code.fewest), code.fewest);
        code.w = vmax(g->w[m], code.w), fullest = vmax(n, fullest), pooled += n;
    }
    code.fewest = vmin(code.fewest, fullest);
    mask weights_differ = NONE, dropped = NONE;
    for (int64_t m = 0; m < g->model_count; m++) {
        weights_differ |= positive(g->w[m]) & below(g->w[m], code.w);
        dropped |= positive(g->count[m]) & ~positive(g->w[m]);
    }
    const vec range = fullest - code.fewest;
    if (!any(weights_differ | dropped | positive(range))) {
        merge_models(g, 0, g->model_count);
        return sum_distances(g->x, g->rows, pooled) * (code.w / fullest) * (code.w / fullest);
    }
    code.step = g->model_count == 2 ? vmax(range, splat(1)) : splat(1);
    for (code.bits = 1; !any(weights_differ) && code.bits < MOST_LABELS; code.bits += code.bits + 1)
        if (!any(below(code.step * (real)code.bits, range)))
            return sum_labelled(g, code);
    for (int64_t m = 0; m < g->model_count; m++) {
        const vec weight = g->w[m] / vmax(g->count[m], splat(1));
        for (int64_t r = g->models[m].first; r < g->models[m].end; r++) {
            vec x = from_key(g->x[r]);
            g->x[r] = keep(is_finite(x), x), g->u[r] = keep(is_finite(x), weight);
        }
    }
    return sum_weighted(g, g->x, g->u, g->rows);
}
