/* Distances between vectors. Vector number `members` is the observation.
 *
 * Short vectors are read by the lane that scores them. Long ones are too few to keep a card busy in
 * that way, so steps of their own spread the components over the lanes:
 *     FQ_STEP_DISTANCES   each lane adds up squared distances over a share of the components. The
 *                         caller adds the shares, and passes the sums on as FQ_SLOT_PAIRS.
 *     FQ_STEP_GRADIENT    writes each pair's `pull`: see rules.h.
 *     FQ_STEP_COMPONENTS  turns those into gradients, with one component in each lane. */
#pragma once
#include "point.h"

INLINE bool has_vectors(const point *p) {
    return form(p)->kind == FQ_KIND_VECTORS || form(p)->kind == FQ_KIND_LONG_VECTORS;
}

/* Where FQ_SLOT_PAIRS has a pair. A vector paired with itself has its `flaws`. After all pairs
 * comes the number of components that are used. */
INLINE int pair_index(int i, int j) { return i > j ? i * (i + 1) / 2 + j : j * (j + 1) / 2 + i; }
INLINE int used_count_index(const point *p) { return pair_index(form(p)->members + 1, 0); }

INLINE vec component_of(const point *p, int i, int c) {
    return i == form(p)->members ? fetch_clipped(p, FQ_SLOT_OBS, 0, 0, c)
                                 : fetch_clipped(p, FQ_SLOT_VALUE, 0, i, c);
}

/* A component that every member lacks lies under a mask, and is left out. */
INLINE mask is_used(const point *p, int c) {
    mask found = everywhere(form(p)->propagate);
    for (int i = 0; i < form(p)->members && any(~found); i++)
        found |= is_number(fetch(p, FQ_SLOT_VALUE, 0, i, c));
    return found;
}

/* A sum of these is infinite if a component is, and else positive if one is missing. */
INLINE vec flaw_of(vec x, mask used) {
    return choose(is_infinite(x), splat(INFINITY), keep(used & ~is_number(x), splat(1)));
}

INLINE vec flaws(const point *p, int i) {
    if (form(p)->kind == FQ_KIND_LONG_VECTORS) {
        const mask empty = ~positive(fetch(p, FQ_SLOT_PAIRS, 0, used_count_index(p), 0));
        return fetch(p, FQ_SLOT_PAIRS, 0, pair_index(i, i), 0) + keep(empty, splat(1));
    }
    vec sum = ZERO;
    mask empty = ~NONE;
    for (int c = 0; c < form(p)->components; c++)
        sum += flaw_of(component_of(p, i, c), p->used[c]), empty &= ~p->used[c];
    return sum + keep(empty, splat(1));
}

/* Missing components add nothing: a vector that has one where it counts has no weight. */
INLINE vec add_square(const point *p, vec sum, vec x, vec y) {
    const vec difference = form(p)->propagate ? x - y : keep(is_finite(x - y), x - y);
    return vfma(difference, difference, sum);
}

INLINE vec squared_distance(const point *p, int i, int j) {
    if (form(p)->kind == FQ_KIND_LONG_VECTORS)
        return i == j ? ZERO : fetch(p, FQ_SLOT_PAIRS, 0, pair_index(i, j), 0);
    vec sum = ZERO;
    for (int c = 0; c < form(p)->components; c++)
        sum = add_square(p, sum, component_of(p, i, c), component_of(p, j, c));
    return sum;
}

enum { SQUARE = 4 }; /* Distances are added up for this many vectors by this many at once. */

INLINE void add_up_square(const point *p, int top, int left, int components) {
    const int last = form(p)->members;
    accumulator total[SQUARE * SQUARE];
    UNROLL
    for (int k = 0; k < SQUARE * SQUARE; k++)
        total[k] = EMPTY_SUM;
    for (int c = 0; c < components;) {
        vec sum[SQUARE * SQUARE] = {ZERO};
        for (const int stop = (int)least(c + BLOCK, components); c < stop; c++) {
            vec down[SQUARE], across[SQUARE];
            UNROLL
            for (int k = 0; k < SQUARE; k++) {
                down[k] = component_of(p, (int)least(top + k, last), c);
                across[k] = component_of(p, (int)least(left + k, last), c);
            }
            UNROLL
            for (int k = 0; k < SQUARE * SQUARE; k++)
                sum[k] = add_square(p, sum[k], down[k / SQUARE], across[k % SQUARE]);
        }
        UNROLL
        for (int k = 0; k < SQUARE * SQUARE; k++)
            accumulate(&total[k], sum[k]);
    }
    UNROLL
    for (int k = 0; k < SQUARE * SQUARE; k++) {
        const int i = top + k / SQUARE, j = left + k % SQUARE;
        if (j < i && i <= last)
            store(p, FQ_SLOT_RESULT, 0, pair_index(i, j), 0, total[k].sum);
    }
}

INLINE void add_up_flaws(const point *p, int i, int components) {
    vec sum = ZERO;
    UNROLL_BY(4)
    for (int c = 0; c < components; c++)
        sum += keep(~is_finite(component_of(p, i, c)), splat(1));
    if (any(positive(sum))) {
        sum = ZERO;
        for (int c = 0; c < components; c++)
            sum += flaw_of(component_of(p, i, c), is_used(p, c));
    }
    store(p, FQ_SLOT_RESULT, 0, pair_index(i, i), 0, sum);
}

INLINE void write_distances(const point *p) {
    const int last = form(p)->members, components = p->job->tensors[FQ_SLOT_VALUE].size[2];
    if (p->part == 0) {
        vec used = ZERO;
        for (int c = 0; c < components; c++)
            used += keep(is_used(p, c), splat(1));
        store(p, FQ_SLOT_RESULT, 0, used_count_index(p), 0, used);
    }
    for (int i = p->part; i <= last; i += p->parts)
        add_up_flaws(p, i, components);
    const int side = last / SQUARE + 1;
    for (int square = p->part; square < side * side; square += p->parts)
        if (square % side <= square / side)
            add_up_square(p, square / side * SQUARE, square % side * SQUARE, components);
}

INLINE void store_vector_gradient(const point *p, int i, int c, chain by, vec slope) {
    if (i == form(p)->members)
        store_gradient(p, FQ_SLOT_OBS, 0, c, by, slope);
    else
        store_gradient(p, FQ_SLOT_VALUE, i, c, by, slope);
}

/* Here FQ_SLOT_PAIRS has the weighted pulls. A vector paired with itself has the chain's factor,
 * and the last entry is 1 where there is an observation. */
INLINE void write_component_gradients(const point *p) {
    const int last = form(p)->members;
    const mask observed = positive(fetch(p, FQ_SLOT_PAIRS, 0, used_count_index(p), 0));
    UNROLL_BY(1)
    for (int i = 0; i < last + has(p, FQ_SLOT_OBS_GRADIENT); i++) {
        const vec x = component_of(p, i, 0),
                  factor = fetch(p, FQ_SLOT_PAIRS, 0, pair_index(i, i), 0);
        vec sum = ZERO;
        UNROLL_BY(4)
        for (int j = 0; j <= last; j++)
            sum = vfma(fetch(p, FQ_SLOT_PAIRS, 0, pair_index(i, j), 0), x - component_of(p, j, 0),
                       sum);
        store_vector_gradient(p, i, 0, (chain){observed, factor}, sum);
    }
}
