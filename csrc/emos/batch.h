/* The fits that are in hand, with their data in standard units.
 *
 * Usually each lane holds one fit, and a column has one vector for each row. A fit with many rows,
 * or with offsets, is `alone`: the lanes then run across its rows, and every lane of a total or a
 * coefficient holds the same value. Lanes of different fits never mix. */
#pragma once
#include "../driver/arena.h"
#include "interface.h"
#include "losses.h"

enum { MAX_TERMS = 2 + FQ_EMOS_MAX_FEATURES, MAX_INPUTS = 4 + FQ_EMOS_MAX_FEATURES };
enum { LOCATION, LOG_SCALE };

/* A double for each lane. It is never passed by value, as no register need hold it. */
typedef double wide __attribute__((vector_size(LANES * 8), aligned(8)));
typedef int64_t wide_mask __attribute__((vector_size(LANES * 8), aligned(8)));

/* A gathered column holds (x - origin) / unit. */
typedef struct {
    wide origin, unit;
} standard;

/* One of the two sums. Column 0 is the intercept's. The others are orthogonal to those before
 * them and have a mean square of 1, or are 0 where they add nothing. */
typedef struct {
    vec *column[MAX_TERMS + 1]; /* With one to spare, as the loops take them in pairs. */
    const standard *units[MAX_TERMS];
    /* Gathered column j is the sum over i <= j of mixing[j * terms + i] times column i. */
    vec *mixing;
} design;

/* The penalised loss at some coefficients, with its derivatives. Those of the location come first,
 * and only the lower triangle of the Hessian is filled. */
typedef struct {
    vec loss, *coefficients, *gradient, *hessian;
} estimate;

typedef struct {
    const fq_emos_job *job;
    bool alone;
    int64_t first, fits;
    int64_t length; /* Vectors in a column. */
    int terms;      /* In each sum. There are twice as many coefficients. */

    /* A row that is left out is 0 in every column. `present` is 1 in the others. */
    vec *present, *obs, *years, *weight, *offset;
    design sums[2];
    standard units[MAX_INPUTS]; /* Of the observation, the mean, the spread and the features. */
    standard log_spread_units;
    vec least_log_spread; /* In those units. */
    bounds limits;
    vec count;

    /* The fit starts from `start`, and a normal prior pulls it back there. */
    vec *start, *precision;
    mask too_few, constant, exact, shrunk;
    mask redundant[FQ_EMOS_MAX_FEATURES];

    estimate best, trial;
    vec *optimum, *step, *factor;
    accumulator *partial_sums;
} batch;

/* Each fit's total, from sums that were taken lane by lane. */
INLINE vec total(const batch *b, vec sums) { return b->alone ? splat((real)lane_sum(sums)) : sums; }

/* Each fit's mean of x y over its rows. */
static vec mean_product(const batch *b, const vec *x, const vec *y) {
    accumulator all = EMPTY_SUM;
    for (int64_t from = 0; from < b->length; from += BLOCK) {
        vec even = ZERO, odd = ZERO;
        int64_t v = from, to = least(from + BLOCK, b->length);
        for (; v + 1 < to; v += 2)
            even = vfma(x[v], y[v], even), odd = vfma(x[v + 1], y[v + 1], odd);
        accumulate(&all, (v < to ? vfma(x[v], y[v], even) : even) + odd);
    }
    return total(b, all.sum) / vmax(b->count, splat(1));
}

static void multiply(const batch *b, vec *x, vec factor) {
    for (int64_t v = 0; v < b->length; v++)
        x[v] *= factor;
}

static void lay_out(batch *b, arena *a) {
    const fq_emos_job *job = b->job;
    int size = 2 * b->terms;
#define VECTORS(count) take(a, count, sizeof(vec))
    /* An odd length keeps the columns off each other's cache sets. */
#define COLUMN VECTORS(b->length | 1)
    b->present = COLUMN, b->obs = COLUMN, b->weight = COLUMN;
    b->years = job->years.data ? COLUMN : NULL;
    b->offset = job->offsets ? COLUMN : NULL;
    for (design *d = b->sums; d < b->sums + 2; d++) {
        d->column[0] = d->column[b->terms] = b->present;
        for (int j = 1; j < b->terms; j++)
            d->column[j] = COLUMN, d->units[j] = &b->units[j + 1];
        d->mixing = VECTORS(b->terms * b->terms);
    }
    b->sums[LOCATION].units[1] = &b->units[1];
    b->sums[LOG_SCALE].units[1] = &b->log_spread_units;
    estimate *estimates[] = {&b->best, &b->trial};
    for (int k = 0; k < 2; k++) {
        estimates[k]->coefficients = VECTORS(size), estimates[k]->gradient = VECTORS(size);
        estimates[k]->hessian = VECTORS(size * size);
    }
    b->start = VECTORS(size), b->precision = VECTORS(size), b->optimum = VECTORS(size);
    b->step = VECTORS(size), b->factor = VECTORS(size * size);
    b->partial_sums = take(a, (size + 1) * size, sizeof(accumulator));
#undef COLUMN
#undef VECTORS
}
