/* The gradients of the scores in measures.h, from the inputs alone. No row is omitted here.
 *
 * With weights v and the fair factor f, the derivative of a kernel score by row i is
 *     v_i (D'(i, y) - f (the sum over j of v_j D'(i, j))).
 * Tied rows go through the same arithmetic, so their gradients are equal to the bit. */
#pragma once
#include "measures.h"

INLINE void differentiate_scalars(const point *p, row_set set, row obs, chain by) {
    const vec fair = fair_factor(p, set);
    const bool stepped = !has(p, FQ_SLOT_SCALE) && form(p)->rule == FQ_RULE_CRPS;
    const int others = stepped || set.size > 1 ? set.size : 0;
    vec by_obs = ZERO;
    UNROLL_BY(1)
    for (int first = 0; first < set.size; first += tile_size(p)) {
        row tile[MOST_TILE];
        vec by_x[MOST_TILE] = {ZERO}, by_sigma[MOST_TILE] = {ZERO};
        fill_tile(p, tile, set, first);
        UNROLL_BY(4)
        for (int j = 0; j < others; j++) {
            const row other = row_of(p, set, j);
            UNROLL
            for (int k = 0; k < tile_size(p); k++) {
                const slopes pair = slopes_of(p, tile[k], other);
                by_x[k] =
                    vfma(other.weight, stepped ? sign_step(tile[k].x - other.x) : pair.x, by_x[k]);
                by_sigma[k] = vfma(other.weight, pair.sigma, by_sigma[k]);
            }
        }
        UNROLL
        for (int k = 0; k < tile_size(p); k++) {
            if (set.size % tile_size(p) != 0 && first + k >= set.size)
                continue;
            const slopes near = slopes_of(p, tile[k], obs);
            const vec v = tile[k].weight;
            by_x[k] = stepped ? mean_sign(by_x[k]) : by_x[k];
            by_obs = vfma(-v, near.x, by_obs);
            store_gradient(p, FQ_SLOT_VALUE, first + k, 0, by, v * vfma(-fair, by_x[k], near.x));
            store_gradient(p, FQ_SLOT_SCALE, first + k, 0, by,
                           v * vfma(-fair, by_sigma[k], near.sigma));
        }
    }
    store_gradient(p, FQ_SLOT_OBS, 0, 0, by, by_obs);
}

/* The score's gradient by vector i is the sum over j of this, times x_i - x_j. */
INLINE vec weighted_pull(const point *p, row_set set, int i, int j) {
    const vec one = i == set.size ? splat(1) : given_weight(p, 0, i) * set.inverse;
    const vec other = j == set.size ? splat(1) : given_weight(p, 0, j) * set.inverse;
    const vec factor = i == set.size || j == set.size ? splat(1) : -fair_factor(p, set);
    return factor * one * other * pull(p, squared_distance(p, i, j));
}

INLINE void add_pull(const point *p, vec *sum, row_set set, int i, int j) {
    const vec strength = weighted_pull(p, set, i, j);
    for (int c = 0; c < form(p)->components; c++)
        sum[c] = vfma(strength, component_of(p, i, c) - component_of(p, j, c), sum[c]);
}

INLINE void differentiate_vector(const point *p, row_set set, int i, chain by) {
    vec sum[FQ_SHORT_VECTOR] = {ZERO};
    UNROLL_BY(8)
    for (int j = 0; j < set.size; j++)
        add_pull(p, sum, set, i, j);
    add_pull(p, sum, set, i, set.size);
    for (int c = 0; c < form(p)->components; c++)
        store_vector_gradient(p, i, c, by, sum[c]);
}

/* The observation is kept out of the loops, so that they need not ask which tensor to read. */
INLINE void differentiate_short_vectors(const point *p, row_set set, chain by) {
    UNROLL_BY(1)
    for (int i = 0; i < set.size; i++)
        differentiate_vector(p, set, i, by);
    if (has(p, FQ_SLOT_OBS_GRADIENT))
        differentiate_vector(p, set, set.size, by);
}

/* For write_component_gradients. */
INLINE void write_pulls(const point *p, row_set set, chain by) {
    UNROLL_BY(1)
    for (int i = 0; i <= set.size; i++) {
        for (int j = 0; j < i; j++)
            store(p, FQ_SLOT_RESULT, 0, pair_index(i, j), 0, weighted_pull(p, set, i, j));
        store(p, FQ_SLOT_RESULT, 0, pair_index(i, i), 0, by.factor);
    }
    store(p, FQ_SLOT_RESULT, 0, used_count_index(p), 0, keep(by.observed, splat(1)));
}

/* The weights are scaled to sum to 1, so raising one lowers the others. They also move f. */
INLINE void differentiate_weights(const point *p, row_set set, row obs, chain by) {
    const vec fair = fair_factor(p, set), within = sum_within(p, set, false);
    const vec mean = mean_divergence(p, set, obs, false) - 2 * fair * within,
              ratio = 1 + set.overlap;
    UNROLL_BY(1)
    for (int i = 0; i < set.size; i++) {
        const row it = row_of(p, set, i);
        const vec own = divergence(p, it, obs, false) - fair * mean_divergence(p, set, it, false);
        const vec by_fair = 2 * (real)p->job->fair * ratio * (it.weight * ratio - set.overlap);
        store_gradient(p, FQ_SLOT_WEIGHT, i, 0, by, set.inverse * (own - mean - by_fair * within));
    }
}

INLINE void differentiate_log(const point *p, row_set set, row obs, chain by) {
    const vec total = log_score(p, set, obs.x);
    vec by_obs = ZERO;
    for (int k = 0; k < set.size; k++) {
        const row it = row_of(p, set, k);
        const jet term = normal_surprise(it, obs.x);
        /* The term's density over the mixture's. */
        const vec ratio = set.size == 1
                              ? splat(1)
                              : exp_minus(vmax(term.value - total, splat(-BY_PRECISION(87, 708))));
        const vec share = it.weight * ratio / it.sigma;
        by_obs -= share * term.a;
        store_gradient(p, FQ_SLOT_VALUE, k, 0, by, share * term.a);
        store_gradient(p, FQ_SLOT_SCALE, k, 0, by, share * term.b);
        store_gradient(p, FQ_SLOT_WEIGHT, k, 0, by, set.inverse * (1 - ratio));
    }
    store_gradient(p, FQ_SLOT_OBS, 0, 0, by, by_obs);
}

INLINE void differentiate(const point *p) {
    const row_set set = weigh(p, 0);
    const row obs = observation(p);
    const chain by = chain_for(p, ~obs.missing | obs.invalid, is_undefined(p, set) | obs.invalid);
    if (is_log(p))
        differentiate_log(p, set, obs, by);
    else if (form(p)->kind == FQ_KIND_VECTORS)
        differentiate_short_vectors(p, set, by);
    else if (form(p)->kind == FQ_KIND_LONG_VECTORS)
        write_pulls(p, set, by);
    else
        differentiate_scalars(p, set, obs, by);
    if (has(p, FQ_SLOT_WEIGHT_GRADIENT) && !is_log(p))
        differentiate_weights(p, set, obs, by);
}
