/* The statistics of each point's members, from one read. A group's members stay in the first-level
 * cache, where each statistic that is wanted takes a short pass over them. */
#pragma once
#include "../driver/prepare.h"
#include "errors.h"
#include "sorted.h"

typedef double doubles __attribute__((vector_size(LANES * sizeof(double))));
typedef float floats __attribute__((vector_size(LANES * sizeof(float))));
typedef uint16_t shorts __attribute__((vector_size(LANES * sizeof(uint16_t))));
#define WIDE(v) __builtin_convertvector(v, doubles)

/* One group of points. */
typedef struct {
    const fq_summary *job;
    source value, weight, obs, *thresholds;
    int64_t points, point, live;
    vec *x;            /* [member]. NaN if missing or of weight 0. */
    vec *key;          /* [member]: scratch for sorting. */
    vec *limit;        /* [threshold] */
    vec *share;        /* [member]: its part of the weight, 0 if missing. Null without weights. */
    vec y, n;          /* The observation, and the number of members. */
    vec bias;          /* overlap / (1 - overlap), or 0 with fewer than two members. */
    vec first, rest;   /* The mean is their sum: the first member, and the mean distance from it. */
    vec blank;         /* NaN in the lanes with no member or an infinite one, else 0. */
    error_sums errors; /* For the CRPS without weights. */
    vec low, high;     /* The range of the members in each lane, over all the groups so far. */
    bool has_gaps;
    fq_summary_status status;
} summary;

/* Write the live lanes, of `size` bytes each, to a row of a result. */
INLINE void put_lanes(const summary *s, void *result, int64_t row, const void *lanes, int size) {
    char *to = (char *)result + (row * s->points + s->point) * size;
    prefetch_results(to, LANES * size);
    if (LANES == 1 || s->live == LANES)
        memcpy(to, lanes, LANES * size);
    else
        memcpy(to, lanes, s->live * size);
}

INLINE void put_doubles(const summary *s, double *to, int64_t row, const doubles *value) {
    put_lanes(s, to, row, value, sizeof(double));
}

/* Write a row of a result, if it is wanted. */
INLINE void put(const summary *s, double *to, int64_t row, vec value) {
    const doubles wide = WIDE(value);
    if (to)
        put_doubles(s, to, row, &wide);
}

/* NaN where x is not finite, else 0. */
INLINE vec blank_unless_finite(vec x) { return keep(~is_finite(x), splat(NAN)); }

INLINE int64_t live_total(const summary *s, mask counts) {
    int64_t total = 0;
    for (int64_t l = 0; l < s->live; l++)
        total += counts[l];
    return total;
}

/* Four chains of comparisons run side by side. A member may be taken twice. Inlined, this slows the
 * calls that want no range. */
OUTLINE void widen_range(summary *s, const vec *x, int64_t size) {
    vec low[2] = {s->low, s->low}, high[2] = {s->high, s->high};
#pragma GCC unroll 2
    for (int64_t k = 0, other = size - 1; k <= other; k++, other--) {
        low[0] = vmin(x[k], low[0]), low[1] = vmin(x[other], low[1]);
        high[0] = vmax(x[k], high[0]), high[1] = vmax(x[other], high[1]);
    }
    s->low = vmin(low[0], low[1]), s->high = vmax(high[0], high[1]);
}

/* Negative members count as 0. Minus infinity stays, to be found as an infinite member. */
static void take_roots(summary *s) {
    mask negatives = NONE;
    vec lowest = ZERO;
    for (int64_t k = 0; k < s->job->members; k++) {
        const vec x = s->x[k];
        const mask negative = below(x, ZERO) & is_finite(x);
        negatives -= negative, lowest = vmin(keep(negative, x), lowest);
        s->x[k] = vsqrt(keep(~negative, vabs(x)));
    }
    if (!any(below(lowest, ZERO)))
        return;
    s->status.negative += live_total(s, negatives);
    for (int l = 0; l < LANES; l++) /* GCC 12 for aarch64 crashes on a loop of fmin. */
        if (lowest[l] < s->status.lowest)
            s->status.lowest = lowest[l];
}

/* The mean of gain (x - centre), or of its square. `gain` and the flags are constants. */
INLINE vec mean_power(const summary *s, vec centre, real gain, bool squared, bool gaps,
                      bool weighted) {
    const int64_t size = s->job->members;
    const vec *x = s->x;
    accumulator total = EMPTY_SUM;
    for (int64_t k = 0; k < size;) {
        vec block[2] = {ZERO, ZERO};
#pragma GCC unroll 4
        for (int64_t stop = least(k + BLOCK, size); k < stop; k++) {
            vec d = gain * (gaps ? keep(is_number(x[k]), x[k] - centre) : x[k] - centre);
            d = squared ? d * d : d; /* Not fused, so that all instruction sets agree. */
            const vec sum = block[0] + (weighted ? d * s->share[k] : d);
            block[0] = block[1], block[1] = sum;
        }
        accumulate(&total, block[0] + block[1]);
    }
    return weighted ? total.sum : total.sum / s->n;
}

INLINE vec central_moment(const summary *s, vec centre, bool squared) {
    return s->share      ? mean_power(s, centre, 1, squared, true, true)
           : s->has_gaps ? mean_power(s, centre, 1, squared, true, false)
                         : mean_power(s, centre, 1, squared, false, false);
}

/* Count the members that are missing or infinite, and weigh the others. */
static void screen_members(summary *s) {
    const int64_t size = s->job->members;
    vec *x = s->x, *share = s->share, first = ZERO;
    mask gaps = NONE, infinite = NONE, weightless = NONE;
    for (int64_t k = size - 1; k >= 0; k--) {
        mask present = is_number(x[k]);
        gaps -= ~present, infinite -= is_infinite(x[k]);
        if (share) {
            weightless -= present & ~positive(share[k]);
            present &= positive(share[k]);
            x[k] = choose(present, x[k], splat(NAN)), share[k] = keep(present, share[k]);
        }
        first = choose(present, x[k], first);
    }
    const mask spoilt = positive(to_real(infinite));
    s->first = first, s->n = to_real((integer)size - gaps - weightless);
    s->blank = keep(spoilt | ~positive(s->n), splat(NAN));
    s->has_gaps = any(below(s->n, splat((real)size)));
    s->status.missing += live_total(s, gaps);
    if (any(spoilt))
        s->status.infinite += live_total(s, infinite);
}

INLINE void sum_own_errors(summary *s, row_places members) {
    const vec y = keep(is_finite(s->y), s->y);
    s->errors = sum_errors(s->key, members, s->job->members, y, rows_ahead(&s->value, 0));
}

/* Read the group, and find its count and mean. After a group without gaps, expect none. */
INLINE void read_members(summary *s) {
    const fq_summary *job = s->job;
    advance(&s->value, s->point, s->live);
    if (job->obs.data) {
        advance(&s->obs, s->point, s->live);
        read_rows(&s->y, &s->obs, 0, 1), prefetch_rows(&s->obs, 0, 1);
    }
    /* The sort hides the wait for memory, so it reads the members first where it can. */
    const bool sums_errors = job->crps && !s->share, in_place = s->value.adjacent && !job->roots;
    if (sums_errors && in_place)
        sum_own_errors(s, rows_here(&s->value));
    read_rows(s->x, &s->value, 0, job->members);
    if (s->share || !(job->crps || job->quantiles)) /* Else the sort prefetches. */
        prefetch_rows(&s->value, 0, job->members);
    if (s->share) {
        advance(&s->weight, s->point, s->live);
        read_rows(s->share, &s->weight, 0, job->members);
        prefetch_rows(&s->weight, 0, job->members);
    }
    if (job->finds_range && (job->roots || !job->quantiles)) /* Else the sort finds it. */
        widen_range(s, s->x, job->members);
    if (job->roots)
        take_roots(s);
    if (sums_errors && !in_place)
        sum_own_errors(s, rows_in(s->x));
    bool whole = !s->share && !s->has_gaps;
    if (whole) {
        s->first = s->x[0], s->n = splat((real)job->members), s->blank = ZERO;
        s->rest = mean_power(s, s->first, 1, false, false, false);
        whole = !any(~is_finite(s->rest));
    }
    if (!whole)
        screen_members(s);
    s->bias =
        s->share ? normalise(s->share, job->members) : keep(positive(s->n - 1), 1 / (s->n - 1));
    if (!whole && (job->mean || job->error || job->variance || job->spread))
        s->rest = central_moment(s, s->first, false);
}

INLINE void put_count(const summary *s) {
    put(s, s->job->count, 0, s->n);
    if (!s->job->overlap)
        return;
    const vec effective = s->share ? choose(positive(s->bias), 1 + 1 / s->bias, splat(1)) : s->n;
    const doubles overlap = 1 / WIDE(effective + s->blank);
    put_doubles(s, s->job->overlap, 0, &overlap);
}

/* Flag a result that overflowed. */
INLINE void expect_finite(summary *s, vec result, vec blank) {
    s->status.flags |= any(is_number(blank) & ~is_finite(result)) * FQ_UNDEFINED;
}

/* Write the variance and the spread, from the one with the divisor n, in multiples of unit^2. */
INLINE void put_variance(const summary *s, vec plain, const doubles *unit) {
    const fq_summary *job = s->job;
    if (job->variance) {
        const doubles variance = WIDE(plain * (1 + s->bias)) * *unit * *unit;
        put_doubles(s, job->variance, 0, &variance);
    }
    if (job->spread) {
        const doubles spread = WIDE(vsqrt(plain * (1 + (real)job->fair * s->bias))) * *unit;
        put_doubles(s, job->spread, 0, &spread);
    }
}

/* The squares of float32 differences under 1e-19 underflow. So a variance below FAINT is found
 * again, from differences that are multiplied by GAIN. */
#define FAINT 0x1p-100f
#define GAIN 0x1p100f
OUTLINE void put_faint_variance(const summary *s, vec plain, mask faint, vec centre, vec rounding) {
    const vec squares = mean_power(s, centre, GAIN, true, true, false), off = GAIN * rounding;
    const doubles unit = WIDE(choose(faint, splat(1 / GAIN), splat(1)));
    put_variance(s, choose(faint, vmax(squares - off * off, ZERO), plain), &unit);
}

INLINE void put_moments(summary *s) {
    const fq_summary *job = s->job;
    if (job->mean) {
        const doubles mean = WIDE(s->first) + WIDE(s->rest + s->blank);
        put_doubles(s, job->mean, 0, &mean), expect_finite(s, s->rest, s->blank);
    }
    if (job->error) {
        const vec blank = s->blank + blank_unless_finite(s->y);
        const doubles error = (WIDE(s->first) - WIDE(s->y)) + WIDE(s->rest + blank);
        put_doubles(s, job->error, 0, &error), expect_finite(s, s->rest, blank);
    }
    if (!job->variance && !job->spread)
        return;
    const vec centre = s->first + s->rest, rounding = s->rest - (centre - s->first);
    const vec squares = central_moment(s, centre, true);
    const vec plain =
        vmax(squares - rounding * rounding, ZERO) + blank_unless_finite(squares) + s->blank;
    expect_finite(s, squares, s->blank);
    const mask faint = below(squares + s->blank, splat(FAINT));
    const doubles one = WIDE(splat(1));
    if (FQ_BITS == 32 && any(faint))
        put_faint_variance(s, plain, faint, centre, rounding);
    else
        put_variance(s, plain, &one);
}

typedef enum { LOWER, SAME, HIGHER, NOT_HIGHER } comparison;

INLINE mask compare(vec x, comparison how, vec y) {
    if (how == NOT_HIGHER)
        return below(x, y) | equal(x, y);
    return how == LOWER ? below(x, y) : how == SAME ? equal(x, y) : below(y, x);
}

INLINE mask counted(mask count, vec x, comparison how, vec y) {
    return how == LOWER    ? count_below(count, x, y)
           : how == HIGHER ? count_below(count, y, x)
                           : count - compare(x, how, y);
}

/* How many members compare so with y. With weights, it is n times their share. */
INLINE vec count_members(const summary *s, comparison how, vec y) {
    const int64_t size = s->job->members;
    const vec *x = s->x;
    if (s->share) {
        accumulator part = EMPTY_SUM, whole = EMPTY_SUM;
        for (int64_t k = 0; k < size; k++) {
            accumulate(&part, keep(compare(x[k], how, y), s->share[k]));
            accumulate(&whole, s->share[k]);
        }
        return vmin(part.sum / whole.sum, splat(1)) * s->n;
    }
    mask even = NONE, odd = size % 2 ? counted(NONE, x[size - 1], how, y) : NONE;
#pragma GCC unroll 4
    for (int64_t k = 0; k + 1 < size; k += 2)
        even = counted(even, x[k], how, y), odd = counted(odd, x[k + 1], how, y);
    return to_real(even + odd);
}

/* The members above a threshold, or the rest. Weighted counts are rounded, so there the rest is
 * counted itself, to be exactly 0 where it is empty. */
INLINE vec count_passing(const summary *s, vec threshold, bool downward) {
    if (downward && s->share)
        return count_members(s, NOT_HIGHER, threshold);
    const vec higher = count_members(s, HIGHER, threshold);
    return downward ? s->n - higher : higher;
}

INLINE void put_event(const summary *s, int64_t row) {
    const fq_summary *job = s->job;
    const vec threshold = s->limit[row], count = count_passing(s, threshold, job->downward[row]);
    if (job->passing) {
        const shorts whole = __builtin_convertvector(__builtin_convertvector(count, mask), shorts);
        put_lanes(s, job->passing, row, &whole, sizeof(uint16_t));
    }
    if (!job->chances)
        return;
    const vec known = choose(is_number(threshold), count + s->blank, threshold);
    const doubles chance = WIDE(known) / WIDE(s->n);
    const floats narrow = __builtin_convertvector(chance, floats);
    if (job->chance_bits == 64)
        put_doubles(s, job->chances, row, &chance);
    else
        put_lanes(s, job->chances, row, &narrow, sizeof(float));
}

INLINE void put_ranks(summary *s, bool is_first_group) {
    const fq_summary *job = s->job;
    const vec blank = s->blank + blank_unless_finite(s->y);
    if (job->below)
        put(s, job->below, 0, count_members(s, LOWER, s->y) + blank);
    if (job->equal)
        put(s, job->equal, 0, count_members(s, SAME, s->y) + blank);
    for (int64_t t = 0; (job->passing || job->chances) && t < job->threshold_count; t++) {
        source *from = &s->thresholds[t];
        const bool is_one_number = from->step == 0 && from->length == s->points;
        if (is_first_group || !is_one_number) {
            advance(from, s->point, s->live);
            read_rows(s->limit + t, from, 0, 1), prefetch_rows(from, 0, 1);
        }
        put_event(s, t);
    }
}

/* It leaves the shares in another order. */
static vec weighted_crps(const summary *s, vec y) {
    const int64_t size = s->job->members;
    accumulator distance = EMPTY_SUM;
    for (int64_t k = 0; k < size; k++) {
        const vec x = choose(is_finite(s->x[k]), s->x[k], s->first);
        accumulate(&distance, s->share[k] * vabs(x - y));
        s->key[k] = to_key(x);
    }
    sort_tagged(s->key, s->share, size);
    const vec within = sum_weighted_keys(s->key, size, true, s->share, (labels){.bits = 0});
    return distance.sum - vfma(within, (real)s->job->fair * s->bias, within);
}

INLINE void put_crps(summary *s) {
    const fq_summary *job = s->job;
    const vec y = keep(is_finite(s->y), s->y), blank = s->blank + blank_unless_finite(s->y);
    const vec crps = s->share ? weighted_crps(s, y) : crps_of(s->errors, (real)job->fair);
    const vec lone = keep(everywhere(job->fair > 0) & equal(s->n, splat(1)), splat(NAN));
    put(s, job->crps, 0, crps + blank + lone), expect_finite(s, crps, blank);
}

/* Linear interpolation between the sorted members, in float64. */
static void put_quantile(const summary *s, int64_t which) {
    const double level = s->job->levels[which];
    vec low = ZERO, high = ZERO;
    doubles fraction = WIDE(ZERO);
    for (int l = 0; l < (s->has_gaps ? LANES : 1); l++) {
        const int64_t last = most((int64_t)s->n[l] - 1, 0), k = (int64_t)(last * level);
        const vec *lower = s->key + k, *upper = s->key + least(k + 1, last);
        if (s->has_gaps)
            low[l] = (*lower)[l], high[l] = (*upper)[l], fraction[l] = last * level - k;
        else
            low = *lower, high = *upper, fraction += last * level - k;
    }
    const doubles from = WIDE(from_key(low) + s->blank);
    const doubles quantile = from + fraction * (WIDE(from_key(high)) - from);
    put_doubles(s, s->job->quantiles, which, &quantile);
}

/* Sort the keys of members that were read from `value`. A missing one becomes infinity. */
static void sort_members(vec *key, const vec *x, int64_t size, const source *value) {
    for (int64_t first = 0; first < size; first += RUN) {
#pragma GCC unroll 4
        for (int64_t k = first; k < least(first + RUN, size); k++)
            key[k] = to_key(vmin(x[k], splat(INFINITY)));
        sort_next(key, first, size, rows_ahead(value, first));
    }
}

static void put_quantiles(summary *s) {
    const fq_summary *job = s->job;
    sort_members(s->key, s->x, job->members, &s->value);
    if (job->finds_range && !job->roots) {
        const vec ends[2] = {from_key(s->key[0]), from_key(s->key[job->members - 1])};
        if (s->has_gaps)
            widen_range(s, s->x, job->members);
        else
            widen_range(s, ends, 2);
    }
    for (int64_t which = 0; which < job->level_count; which++)
        put_quantile(s, which);
}

static void lay_out_summary(summary *s, arena *a) {
    const fq_summary *job = s->job;
    s->x = take(a, job->members, sizeof(vec)), s->key = take(a, job->members + 3, sizeof(vec));
    s->value = open_source(a, &job->value, &job->grid, 1, job->members, 1, NULL);
    s->obs = open_source(a, &job->obs, &job->grid, 1, 1, 1, NULL);
    if (job->weight.data) {
        s->share = take(a, job->members, sizeof(vec));
        s->weight = open_source(a, &job->weight, &job->grid, 1, job->members, 1, NULL);
    }
    s->limit = take(a, job->threshold_count, sizeof(vec));
    s->thresholds = take(a, job->threshold_count, sizeof(source));
    for (int64_t t = 0; t < job->threshold_count; t++) {
        const source from = open_source(a, &job->thresholds[t], &job->grid, 1, 1, 1, NULL);
        if (s->thresholds)
            s->thresholds[t] = from;
    }
}

static fq_summary_status summarise(const fq_summary *job, int64_t start, int64_t stop) {
    summary s = {.job = job, .points = point_count(&job->grid)};
    s.low = splat(INFINITY), s.high = splat(-INFINITY);
    arena a = {0};
    lay_out_summary(&s, &a);
    if (!open_arena(&a))
        return (fq_summary_status){.flags = FQ_NO_MEMORY};
    lay_out_summary(&s, &a);
    for (s.point = start; s.point < stop; s.point += LANES) {
        s.live = least(LANES, stop - s.point);
        read_members(&s);
        put_count(&s);
        put_moments(&s);
        put_ranks(&s, s.point == start);
        if (job->crps)
            put_crps(&s);
        if (job->quantiles)
            put_quantiles(&s);
    }
    free(a.base);
    s.status.least = INFINITY, s.status.greatest = -INFINITY;
    for (int l = 0; l < LANES; l++) {
        s.status.least = s.low[l] < s.status.least ? s.low[l] : s.status.least;
        s.status.greatest = s.high[l] > s.status.greatest ? s.high[l] : s.status.greatest;
    }
    return s.status;
}
