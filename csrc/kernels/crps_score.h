/* The commonest call of all: the CRPS of samples of one variable. It has its own loop over the
 * points, since the driver's work for a group would take as long as sorting 16 members. */
#pragma once
#include "../driver/prepare.h"
#include "../target.h"
#include "errors.h"

typedef struct {
    const fq_job *job;
    source value, weight, obs;
    int64_t size, point, live;
    real fair;
    vec *x;             /* [member] */
    vec *given, *share; /* [member]: the weights as read, and as used. Null without weights. */
} scoring;

/* What a route finds in a group, beside the scores. */
typedef struct {
    mask present;   /* The count of members that are not NaN. */
    mask used;      /* The count of those with a positive weight. */
    mask no_obs;    /* NaN */
    mask invalid;   /* An infinite member or observation. */
    mask undefined; /* The score is not finite. */
} screening;

/* Lanes without a score. */
INLINE mask unscored(const scoring *s, screening found) {
    const vec used = to_real(found.used);
    mask blank = found.no_obs | found.invalid | below(used, splat(s->fair > 0 ? 2 : 1));
    return s->job->propagate ? blank | below(to_real(found.present), splat((real)s->size)) : blank;
}

INLINE vec read_obs(const scoring *s, screening *found) {
    vec y;
    read_clipped(s->job, &y, &s->obs, 0, 1);
    found->no_obs = ~is_number(y), found->invalid = is_infinite(y);
    return keep(is_finite(y), y);
}

/* Where the members are as reals: in the caller's array if they can be. */
INLINE row_places place_members(const scoring *s) {
    if (s->value.adjacent && !clips(s->job))
        return rows_here(&s->value);
    read_clipped(s->job, s->x, &s->value, 0, s->size);
    return rows_in(s->x);
}

INLINE void write_scores(const scoring *s, screening *found, vec crps) {
    found->undefined = ~is_finite(crps);
    write_result(s->job, 0, s->point, s->live, choose(unscored(s, *found), splat(NAN), crps));
}

INLINE screening score_equal(const scoring *s) {
    screening found;
    const vec y = read_obs(s, &found);
    const error_sums sums =
        sum_errors(s->x, place_members(s), s->size, y, rows_ahead(&s->value, 0));
    found.present = found.used = sums.count, found.invalid |= ~is_finite(sums.distance);
    write_scores(s, &found, crps_of(sums, s->fair));
    return found;
}

/* The sum over i < j of w_i w_j max(d_i, d_j), for a multiple of 4 values. */
INLINE vec sum_maxima(const vec *d, const vec *w, int64_t size, row_places next) {
    vec total = ZERO;
    for (int64_t i = 0; i < size; i += 4) {
        vec own[4], sum[4] = {ZERO, ZERO, ZERO, ZERO};
        UNROLL
        for (int k = 0; k < 4; k++) {
            own[k] = d[i + k], prefetch(row_at(next, i + k));
            UNROLL
            for (int j = 0; j < k; j++)
                sum[k] = vfma(w[i + j], vmax(own[k], own[j]), sum[k]);
        }
#pragma GCC unroll 2
        for (int64_t j = 0; j < i; j++) {
            vec other = d[j], weight = w[j];
            PIN(other, weight);
            UNROLL
            for (int k = 0; k < 4; k++)
                sum[k] = vfma(weight, vmax(own[k], other), sum[k]);
        }
        total += vfma(w[i], sum[0], w[i + 1] * sum[1]) + vfma(w[i + 2], sum[2], w[i + 3] * sum[3]);
    }
    return total;
}

/* Moving a weight with each key makes a sort so slow that visiting the pairs is quicker. A pair
 * takes two instructions, as |a - b| = 2 max(a, b) - a - b. */
static screening score_weighted(const scoring *s) {
    screening found = {.present = NONE, .used = NONE};
    const int64_t size = s->size, padded = round_up(size, 4);
    const vec y = read_obs(s, &found);
    const row_places x = place_members(s);
    vec *d = s->x, *w = s->share, total = ZERO;
    for (int64_t k = 0; k < size; k++) {
        const vec value = load_row(x, k);
        d[k] = difference_if_number(value, y, &found.present);
        total += w[k] = keep(is_number(value), s->given[k]);
    }
    for (int64_t k = size; k < padded; k++)
        d[k] = w[k] = ZERO;

    /* `pairs` sums w_i w_j over i < j, and `ends` sums w_i w_j (d_i + d_j). */
    const vec inverse = keep(positive(total), 1 / total);
    vec earlier = ZERO, earlier_errors = ZERO, pairs = ZERO, ends = ZERO;
    vec squares = ZERO, distance = ZERO;
    for (int64_t k = 0; k < size; k++) {
        found.used -= positive(w[k]);
        const vec share = w[k] *= inverse, error = share * d[k];
        pairs = vfma(share, earlier, pairs), squares = vfma(share, share, squares);
        ends += vfma(error, earlier, share * earlier_errors);
        earlier += share, earlier_errors += error, distance += vabs(error);
    }
    const vec within = 2 * sum_maxima(d, w, padded, rows_ahead(&s->value, 0)) - ends;
    const vec bias = keep(positive(pairs), s->fair * squares / (2 * pairs));
    found.invalid |= ~is_finite(distance);
    write_scores(s, &found, distance - vfma(within, bias, within));
    return found;
}

#if FQ_BITS == 32
/* The group's first row, unrounded. */
INLINE void read_wide(wide_half *to, const source *s) {
    if (fits_float(s->array->type)) {
        vec y;
        read_rows(&y, s, 0, 1);
        UNROLL
        for (int half = 0; half < HALVES; half++)
            to[half] = widen_half(y, half);
    } else if (s->packed && s->array->type == FQ_F64) {
        memcpy(to, s->data, LANES * sizeof(double));
    } else {
        for (int l = 0; l < LANES; l++)
            ((double *)to)[l] = load_one(s->data + s->lane[l], s->array->type);
    }
}

/* Make keys of the rows from `first` to `end`, of a constant type, and count those present. */
INLINE void narrow_keys(vec *key, row_places x, fq_type type, int64_t first, int64_t end,
                        mask *present) {
    const bool floats = type == FQ_F16 || type == FQ_F32;
    mask count = floats ? *present : *present + (integer)(end - first);
#pragma GCC unroll 4
    for (int64_t k = first; k < end; k++) {
        const vec value = load_adjacent((const char *)row_at(x, k), type);
        key[k] = to_key(floats ? infinite_unless_number(value, &count) : value);
    }
    *present = count;
}

/* Leave the members' sorted keys in s->x, with the missing ones last, and return their count. */
INLINE mask sort_narrow(const scoring *s) {
    const source *from = &s->value;
    const fq_type type = from->array->type;
    const bool in_place = from->packed && (type == FQ_F16 || type == FQ_I16);
    const row_places x = in_place ? rows_here(from) : place_members(s);
    mask present = NONE;
    for (int64_t first = 0; first < s->size; first += RUN) {
        const int64_t end = least(first + RUN, s->size);
        if (!in_place)
            narrow_keys(s->x, x, FQ_F32, first, end, &present);
        else if (type == FQ_F16)
            narrow_keys(s->x, x, FQ_F16, first, end, &present);
        else
            narrow_keys(s->x, x, FQ_I16, first, end, &present);
        sort_next(s->x, first, s->size, rows_ahead(from, first));
    }
    return present;
}

typedef struct {
    wide_half distance; /* sum |d| */
    wide_half tilted;   /* sum ((n - 1) / 2 - k) d_k */
} wide_sums;

/* Of the first n sorted keys. `gaps` is a constant, which changes only the speed. */
INLINE void sum_wide(wide_sums *sums, const scoring *s, const wide_half *y, vec n, bool gaps) {
    wide_half rank[HALVES], limit[HALVES];
    UNROLL
    for (int half = 0; half < HALVES; half++) {
        limit[half] = widen_half(n, half) / -2, rank[half] = -0.5 - limit[half];
        sums[half] = (wide_sums){{0}, {0}};
    }
    const vec *key = s->x;
#pragma GCC unroll 4
    for (int64_t k = 0; k < s->size; k++) {
        const vec x = from_key(key[k]);
        UNROLL
        for (int half = 0; half < HALVES; half++) {
            wide_mask d = (wide_mask)(widen_half(x, half) - y[half]);
            if (gaps)
                d &= (wide_mask)(rank[half] > limit[half]);
            /* The sum is written as a product so that it goes to the less busy pipes. */
            sums[half].distance =
                wide_fma((wide_half)(d & INT64_MAX), (wide_half){0} + 1, sums[half].distance);
            sums[half].tilted = wide_fma(rank[gaps ? half : 0], (wide_half)d, sums[half].tilted);
        }
        UNROLL
        for (int half = 0; half < HALVES; half++)
            rank[half] -= 1;
    }
}

/* A float64 score of members that float32 holds exactly: they are sorted in that, twice as many at
 * once. S of errors.h is (n - 1) / 2 `distance` + `tilted`. */
static screening score_narrow(const scoring *s) {
    screening found;
    wide_half y[HALVES] = {{0}}, crps[HALVES];
    read_wide(y, &s->obs);
    found.no_obs = ~is_number(narrow_halves(y));
    UNROLL
    for (int half = 0; half < HALVES; half++)
        y[half] = (wide_half)((wide_mask)y[half] & (wide_mask)(y[half] == y[half]));

    const vec count = to_real(found.used = found.present = sort_narrow(s));
    wide_sums sums[HALVES];
    if (any(below(count, splat((real)s->size))))
        sum_wide(sums, s, y, count, true);
    else
        sum_wide(sums, s, y, count, false);

    const double fair = s->job->parts[0].fair;
    wide_half unless_finite[2][HALVES]; /* 0 or NaN */
    UNROLL
    for (int half = 0; half < HALVES; half++) {
        const wide_half n = widen_half(vmax(count, splat(1)), half);
        const wide_half others = widen_half(vmax(count - 1, splat(1)), half);
        const wide_half distance = sums[half].distance;
        const wide_half twice_s = (n - 1) * distance + 2 * sums[half].tilted;
        crps[half] =
            ((1 - fair) * others * distance + (others + fair) * twice_s) / (n * n * others);
        unless_finite[0][half] = distance * 0 + y[half] * 0,
        unless_finite[1][half] = crps[half] * 0;
    }
    found.invalid = ~is_number(narrow_halves(unless_finite[0]));
    found.undefined = ~is_number(narrow_halves(unless_finite[1]));
    const vec blank = keep(unscored(s, found), splat(NAN));
    UNROLL
    for (int half = 0; half < HALVES; half++)
        crps[half] += widen_half(blank, half);
    double *out = (double *)s->job->out[0] + s->point;
    prefetch_results(out, sizeof crps);
    if (s->live == LANES)
        memcpy(out, crps, sizeof crps);
    else
        memcpy(out, crps, s->live * sizeof(double));
    return found;
}
#else
#define score_narrow score_equal /* Only a 32-bit build is given a job of another precision. */
#endif

static void lay_out_scoring(scoring *s, arena *a) {
    const fq_part *forecast = &s->job->parts[0];
    const fq_grid *grid = &s->job->grid;
    s->x = take(a, s->size + 3, sizeof(vec));
    s->value = open_source(a, &forecast->value, grid, 1, s->size, 1, NULL);
    s->obs = open_source(a, &s->job->parts[1].value, grid, 1, 1, 1, NULL);
    if (forecast->weight.data) {
        s->weight = open_source(a, &forecast->weight, grid, 1, s->size, 1, NULL);
        s->given = take(a, s->size, sizeof(vec)), s->share = take(a, s->size + 3, sizeof(vec));
    }
}

/* For a job that is_crps_score. */
static fq_status score_crps(const fq_job *job, int64_t start, int64_t stop) {
    scoring s = {job, .size = job->parts[0].members, .fair = (real)job->parts[0].fair};
    arena a = {0};
    lay_out_scoring(&s, &a);
    if (!open_arena(&a))
        return (fq_status){FQ_NO_MEMORY, 0};
    lay_out_scoring(&s, &a);

    const bool weights_vary = s.weight.step || s.weight.length < point_count(&job->grid);
    mask missing = NONE, invalid = NONE, undefined = NONE;
    int64_t too_few = 0;
    for (s.point = start; s.point < stop && !is_cancelled(job); s.point += LANES) {
        s.live = least(LANES, stop - s.point);
        advance(&s.value, s.point, s.live), advance(&s.obs, s.point, s.live);
        prefetch_rows(&s.obs, 0, 1);
        if (s.given && (weights_vary || s.point == start)) {
            advance(&s.weight, s.point, s.live);
            read_rows(s.given, &s.weight, 0, s.size), prefetch_rows(&s.weight, 0, s.size);
        }
        const screening found = s.given                ? score_weighted(&s)
                                : job->bits == FQ_BITS ? score_equal(&s)
                                                       : score_narrow(&s);
        const vec present = to_real(found.present);
        const mask gaps = found.no_obs | below(present, splat((real)s.size));
        missing |= gaps, invalid |= found.invalid;
        undefined |= found.undefined & ~unscored(&s, found);
        const mask lone = equal(to_real(found.used), splat(1));
        if (s.fair > 0 && any(lone))
            for (int64_t l = 0; l < s.live; l++)
                too_few += lone[l] && !found.invalid[l] && !(job->propagate && gaps[l]);
        for (int64_t l = 0; job->occupied && l < s.live; l++)
            job->occupied[s.point + l] = present[l] > 0 || found.invalid[l];
    }
    free(a.base);
    return (fq_status){any(missing) * FQ_MISSING | any(invalid) * FQ_INVALID |
                           any(undefined) * FQ_UNDEFINED,
                       too_few};
}
