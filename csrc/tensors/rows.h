/* Rows, which are samples, vectors or normal terms, and their weights. Missing and invalid values
 * are treated as driver/prepare.h treats them. */
#pragma once
#include "vectors.h"

typedef struct {
    vec x, sigma; /* Finite. A vector is known by its `index` alone. */
    vec weight;   /* 0 if the row is missing. */
    int index;
    mask missing, invalid;
} row;

/* One model's members. Or, if `model` is EACH_MODEL, the one normal of every model. */
enum { EACH_MODEL = -1 };
typedef struct {
    int model, size;
    vec inverse; /* Scales the weights to sum to 1. */
    vec count;   /* The rows of positive weight. */
    vec asked;   /* The same, with those that are missing. */
    vec overlap; /* q / (1 - q), where q sums the squared weights. It is 0 for one row. */
    mask spoilt; /* The result is NaN, whatever other models hold. */
} row_set;

INLINE row screened(const point *p, vec x, vec sigma, int index) {
    row it = {x, sigma, ZERO, index, ~is_number(x) | ~is_number(sigma), is_infinite(x)};
    const bool density = form(p)->rule == FQ_RULE_LOG;
    if (has(p, FQ_SLOT_SCALE))
        it.invalid |=
            is_infinite(sigma) | below(sigma, ZERO) | (everywhere(density) & equal(sigma, ZERO));
    if (!form(p)->propagate) /* Or else the result is NaN anyway. */
        it.x = keep(~it.missing, x), it.sigma = choose(it.missing, splat(density), sigma);
    return it;
}

INLINE row vector_row(const point *p, int index) {
    const vec found = flaws(p, index);
    return (row){ZERO, ZERO, ZERO, index, positive(found), is_infinite(found)};
}

INLINE row observation(const point *p) {
    if (has_vectors(p))
        return vector_row(p, form(p)->members);
    const vec y = fetch_clipped(p, FQ_SLOT_OBS, 0, 0, 0);
    return (row){y, ZERO, ZERO, form(p)->members, ~is_number(y), is_infinite(y)};
}

INLINE vec given_weight(const point *p, int model, int k) {
    if (model == EACH_MODEL)
        return has(p, FQ_SLOT_MODEL_WEIGHT) ? fetch(p, FQ_SLOT_MODEL_WEIGHT, k, 0, 0) : splat(1);
    return has(p, FQ_SLOT_WEIGHT) ? fetch(p, FQ_SLOT_WEIGHT, model, k, 0) : splat(1);
}

INLINE mask is_no_weight(vec weight) { return ~is_finite(weight) | below(weight, ZERO); }

INLINE row row_of(const point *p, row_set set, int k) {
    const int model = set.model == EACH_MODEL ? k : set.model;
    const int member = set.model == EACH_MODEL ? 0 : k;
    const vec sigma = has(p, FQ_SLOT_SCALE) ? fetch(p, FQ_SLOT_SCALE, model, member, 0) : ZERO;
    row it = has_vectors(p)
                 ? vector_row(p, k)
                 : screened(p, fetch_clipped(p, FQ_SLOT_VALUE, model, member, 0), sigma, k);
    const vec given = given_weight(p, set.model, k);
    it.weight = keep(everywhere(form(p)->propagate) | ~it.missing, given * set.inverse);
    it.invalid |= is_no_weight(given);
    return it;
}

/* Sums over weights that add up to 1. One dominant weight cancels nothing in them. */
typedef struct {
    vec earlier, squares, pairs;
} overlap_sums;

INLINE void add_overlap(overlap_sums *sums, vec weight) {
    sums->pairs = vfma(weight, sums->earlier, sums->pairs);
    sums->squares = vfma(weight, weight, sums->squares), sums->earlier += weight;
}

INLINE vec overlap_of(overlap_sums sums) {
    return keep(positive(sums.pairs), sums.squares / (2 * sums.pairs));
}

INLINE row_set weigh(const point *p, int model) {
    const int size = model == EACH_MODEL ? form(p)->models : form(p)->members;
    const bool weighted = has(p, model == EACH_MODEL ? FQ_SLOT_MODEL_WEIGHT : FQ_SLOT_WEIGHT);
    row_set set = {model, size, splat(1), ZERO, ZERO, ZERO, NONE};
    accumulator total = EMPTY_SUM;
    UNROLL_BY(SCAN)
    for (int k = 0; k < size; k++) {
        const row it = row_of(p, set, k);
        set.count += keep(positive(it.weight), splat(1));
        set.asked += keep(positive(given_weight(p, model, k)), splat(1));
        set.spoilt |= it.invalid | (everywhere(form(p)->propagate) & it.missing);
        if (weighted)
            accumulate(&total, it.weight);
    }
    set.spoilt |= ~positive(set.asked) | ~is_number(p->per_gamma);
    set.inverse = keep(positive(set.count), 1 / (weighted ? total.sum : set.count));
    set.overlap = keep(positive(set.count - 1), 1 / (set.count - 1));
    if (weighted) {
        overlap_sums sums = {ZERO, ZERO, ZERO};
        for (int k = 0; k < size; k++)
            add_overlap(&sums, row_of(p, set, k).weight);
        set.overlap = overlap_of(sums);
    }
    return set;
}

/* The fair estimator multiplies the sum over a model's pairs by this. */
INLINE vec fair_factor(const point *p, row_set set) { return 1 + (real)p->job->fair * set.overlap; }

INLINE mask has_enough(const point *p, row_set set) {
    return below(splat(p->job->fair > 0), set.count);
}
