/* The verbs for rows, from sums over their pairs as in driver/pairs.h.
 *
 * A tile of rows stays in registers while the other rows pass by, so an ensemble may be of any
 * size. Every sum is made in one lane and in one order, so a result is the same on every run. */
#pragma once
#include "rules.h"

/* Places beyond the last row repeat it, with no weight. */
INLINE void fill_tile(const point *p, row *tile, row_set set, int first) {
    const bool whole = set.size % tile_size(p) == 0;
    UNROLL
    for (int k = 0; k < tile_size(p); k++) {
        const bool beyond = !whole && first + k >= set.size;
        tile[k] = row_of(p, set, beyond ? set.size - 1 : first + k);
        tile[k].weight = beyond ? ZERO : tile[k].weight;
    }
}

/* Add the weighted divergences of a tile's rows from the first `end` rows of a set. */
INLINE void add_tile(const point *p, accumulator *total, const row *tile, row_set set, int end,
                     bool quick) {
    for (int j = 0; j < end;) {
        vec sum[MOST_TILE] = {ZERO}, block = ZERO;
        const int stop = (int)least(j + BLOCK, end);
        UNROLL_BY(2)
        for (; j < stop; j++) {
            const row other = row_of(p, set, j);
            UNROLL
            for (int k = 0; k < tile_size(p); k++)
                sum[k] = vfma(other.weight, divergence(p, tile[k], other, quick), sum[k]);
        }
        UNROLL
        for (int k = 0; k < tile_size(p); k++)
            block = vfma(tile[k].weight, sum[k], block);
        accumulate(total, block);
    }
}

/* The sum over i < j of v_i v_j D(i, j). */
INLINE vec sum_within(const point *p, row_set set, bool quick) {
    accumulator total = EMPTY_SUM;
    if (set.size == 1)
        return ZERO;
    UNROLL_BY(1)
    for (int first = 0; first < set.size; first += tile_size(p)) {
        row tile[MOST_TILE];
        fill_tile(p, tile, set, first);
        vec block = ZERO;
        UNROLL
        for (int k = 1; k < tile_size(p); k++) {
            vec sum = ZERO;
            UNROLL
            for (int j = 0; j < k; j++)
                sum = vfma(tile[j].weight, divergence(p, tile[k], tile[j], quick), sum);
            block = vfma(tile[k].weight, sum, block);
        }
        accumulate(&total, block);
        add_tile(p, &total, tile, set, first, quick);
    }
    return total.sum;
}

INLINE vec sum_across(const point *p, row_set one, row_set other) {
    accumulator total = EMPTY_SUM;
    UNROLL_BY(1)
    for (int first = 0; first < one.size; first += tile_size(p)) {
        row tile[MOST_TILE];
        fill_tile(p, tile, one, first);
        add_tile(p, &total, tile, other, other.size, false);
    }
    return total.sum;
}

INLINE vec mean_divergence(const point *p, row_set set, row from, bool quick) {
    accumulator total = EMPTY_SUM;
    UNROLL_BY(SCAN)
    for (int k = 0; k < set.size; k++) {
        const row it = row_of(p, set, k);
        accumulate(&total, it.weight * divergence(p, it, from, quick));
    }
    return total.sum;
}

INLINE vec mean_own_entropy(const point *p, row_set set) {
    accumulator total = EMPTY_SUM;
    UNROLL_BY(SCAN)
    for (int k = 0; k < set.size; k++) {
        const row it = row_of(p, set, k);
        accumulate(&total, it.weight * own_entropy(p, it));
    }
    return total.sum;
}

/* -log of one normal's density at y, as a jet. */
INLINE jet normal_surprise(row it, vec y) {
    return surprise(FQ_EMOS_NORMAL, (y - it.x) / it.sigma, vlog(it.sigma) + HALF_LOG_2PI);
}

INLINE vec weighted_surprise(row it, vec y) {
    const vec loss = normal_surprise(it, y).value - vlog(vmax(it.weight, splat(TINY)));
    return choose(positive(it.weight), loss, splat(INFINITY));
}

/* The terms' densities are added relative to the largest. */
INLINE vec log_score(const point *p, row_set set, vec y) {
    if (set.size == 1)
        return normal_surprise(row_of(p, set, 0), y).value;
    vec best = splat(HUGE_REAL);
    for (int k = 0; k < set.size; k++)
        best = vmin(weighted_surprise(row_of(p, set, k), y), best);
    accumulator density = EMPTY_SUM;
    for (int k = 0; k < set.size; k++)
        accumulate(&density, exp_minus(weighted_surprise(row_of(p, set, k), y) - best));
    return choose(positive(density.sum), best - vlog(density.sum), splat(INFINITY));
}

INLINE vec kernel_score(const point *p, row_set set, row obs) {
#ifdef QUICK_EXP2
    /* The quick kernel's terms cancel against its constant. That meets the bound on a score's error
     * if the mean kernel at the observation is not small. */
    if (form(p)->rule == FQ_RULE_GAUSSIAN && !has(p, FQ_SLOT_SCALE)) {
        const vec near = 1 + mean_divergence(p, set, obs, true);
        const vec pairs = 1 / (2 + 2 * set.overlap); /* The sum over i < j of v_i v_j. */
        if (near > (real)0.125)
            return near - fair_factor(p, set) * (pairs + sum_within(p, set, true));
    }
#endif
    return mean_divergence(p, set, obs, false) - fair_factor(p, set) * sum_within(p, set, false);
}

INLINE mask is_undefined(const point *p, row_set set) { return set.spoilt | ~has_enough(p, set); }

INLINE vec score(const point *p) {
    const row_set set = weigh(p, 0);
    const row obs = observation(p);
    const mask blank = is_undefined(p, set) | obs.missing | obs.invalid;
    return choose(blank, splat(NAN),
                  is_log(p) ? log_score(p, set, obs.x) : kernel_score(p, set, obs));
}

INLINE vec entropy(const point *p) {
    const row_set set = weigh(p, 0);
    const vec excess = fair_factor(p, set) * sum_within(p, set, false);
    return choose(is_undefined(p, set), splat(NAN), mean_own_entropy(p, set) + excess);
}

/* `pairs` is the sum over models i < j of w_i w_j D(P_i, P_j). */
INLINE void write_parts(const point *p, row_set models, vec aleatoric, vec pairs) {
    const mask several = everywhere(p->job->unbiased) | positive(models.asked - 1);
    const vec factor = p->job->unbiased ? 1 + models.overlap : splat(1);
    aleatoric = choose(models.spoilt | ~positive(models.count), splat(NAN), aleatoric);
    const mask blank = ~is_number(aleatoric) | (several & equal(models.count, splat(1)));
    const vec epistemic = choose(blank, splat(NAN), factor * (p->job->bma ? pairs : 2 * pairs));
    store(p, FQ_SLOT_RESULT, 0, 0, 0, aleatoric + epistemic);
    store(p, FQ_SLOT_RESULT, 1, 0, 0, aleatoric);
    store(p, FQ_SLOT_RESULT, 2, 0, 0, epistemic);
}

INLINE void decompose_normals(const point *p) {
    const row_set models = weigh(p, EACH_MODEL);
    write_parts(p, models, mean_own_entropy(p, models), sum_within(p, models, false));
}

INLINE vec model_weight(const point *p, row_set set) {
    return keep(has_enough(p, set), given_weight(p, EACH_MODEL, set.model));
}

INLINE void decompose_samples(const point *p) {
    row_set models = {EACH_MODEL, form(p)->models, ZERO, ZERO, ZERO, ZERO, NONE};
    accumulator total = EMPTY_SUM, aleatoric = EMPTY_SUM, pairs = EMPTY_SUM;
    UNROLL_BY(1)
    for (int m = 0; m < models.size; m++) {
        const row_set set = weigh(p, m);
        const vec given = given_weight(p, EACH_MODEL, m);
        models.spoilt |= set.spoilt | is_no_weight(given);
        models.asked += keep(positive(given), splat(1));
        models.count += keep(positive(model_weight(p, set)), splat(1));
        accumulate(&total, model_weight(p, set));
    }
    overlap_sums sums = {ZERO, ZERO, ZERO};
    UNROLL_BY(1)
    for (int m = 0; m < models.size; m++) {
        const row_set set = weigh(p, m);
        const vec w = model_weight(p, set) / total.sum;
        const vec own = fair_factor(p, set) * sum_within(p, set, false);
        accumulator across = {-vfma(own, sums.earlier, aleatoric.sum), ZERO};
        UNROLL_BY(1)
        for (int n = 0; n < m; n++) {
            const row_set other = weigh(p, n);
            accumulate(&across, model_weight(p, other) / total.sum * sum_across(p, set, other));
        }
        accumulate(&pairs, w * across.sum), accumulate(&aleatoric, w * own);
        add_overlap(&sums, w);
    }
    models.overlap = overlap_of(sums);
    write_parts(p, models, aleatoric.sum, pairs.sum);
}
