/* Exact order statistics at each point, for conformal thresholds. */
#pragma once
#include "../driver/gather.h"
#include "../simd/sort.h"

enum { NETWORK_LIMIT = 4096 }; /* With more members, quickselect on one point at a time wins. */

static int compare_reals(const void *a, const void *b) {
    return (*(const real *)a > *(const real *)b) - (*(const real *)a < *(const real *)b);
}

/* The value of 0-based rank k, by Hoare's method. Too many bad pivots end in a full sort. */
static real quickselect(real *x, int64_t n, int64_t k) {
    int64_t low = 0, high = n - 1;
    for (int rounds = 0; low < high; rounds++) {
        if (rounds == 128) {
            qsort(x + low, high - low + 1, sizeof(real), compare_reals);
            break;
        }
        real pivot = x[k];
        int64_t i = low, j = high;
        while (i <= j) {
            while (x[i] < pivot)
                i++;
            while (pivot < x[j])
                j--;
            if (i <= j) {
                real moved = x[i];
                x[i++] = x[j], x[j--] = moved;
            }
        }
        low = j < k ? i : low, high = k < i ? j : high;
    }
    return x[k];
}

INLINE int64_t rank_for(const fq_selection *job, int64_t which, int64_t count) {
    return job->ranks[which * (job->members + 1) + count];
}

INLINE real out_of_range(int64_t rank) { return rank < 1 ? -INFINITY : INFINITY; }

static void select_by_point(const fq_selection *job, real *x, int64_t start, int64_t stop) {
    const int64_t points = point_count(&job->grid);
    for (int64_t point = start; point < stop; point++) {
        int64_t offset = offset_of(&job->grid, job->value.stride, point), count = 0;
        convert(x, job->value.data + offset, job->value.type, job->value.inner[1], job->members);
        for (int64_t k = 0; k < job->members; k++)
            x[count] = x[k], count += x[k] == x[k];
        job->count[point] = count;
        for (int64_t which = 0; which < job->rank_count; which++) {
            int64_t rank = rank_for(job, which, count);
            ((real *)job->selected)[which * points + point] =
                rank < 1 || rank > count ? out_of_range(rank) : quickselect(x, count, rank - 1);
        }
    }
}

/* Like sort_next, but only the RUN smallest vectors end up sorted, at the front. Every run but the
 * first lies just after them. */
INLINE void keep_smallest(vec *x, int64_t first, int64_t size, row_places next) {
    vec *run = first ? x + RUN : x;
    sort_run(run, size, next);
    if (!first)
        return;
    for (int64_t k = 0; k < size; k++) {
        vec larger = run[k];
        order(&x[RUN - 1 - k], &larger);
    }
    clean_run(x, RUN, 1);
}

typedef struct {
    source value, reference;
    vec *key;
    vec *error;    /* [row]: |value - reference|, rounded. Null without a reference. */
    bool shallow;  /* Every rank is among the RUN largest. */
    bool had_gaps; /* In the last group. */
} selection;

/* The exact error behind each lane's selected, rounded one is that plus the result. Rounding keeps
 * the order, so this is the exact order statistic unless ties differ in what they lost. */
static vec rounding_loss(const selection *s, int64_t n, vec selected, mask *unsettled) {
    vec low = splat(INFINITY), high = -low;
    for (int64_t first = 0; first < n; first += 64) {
        uint64_t tied = 0; /* Rows are listed first, as a branch on each would often mispredict. */
#pragma GCC unroll 4
        for (int64_t k = least(64, n - first) - 1; k >= 0; k--)
            tied = 2 * tied + any(equal(s->error[first + k], selected));
        for (; tied; tied &= tied - 1) {
            const int64_t k = first + __builtin_ctzll(tied);
            vec a, b;
            read_rows(&a, &s->value, k, k + 1), read_rows(&b, &s->reference, k, k + 1);
            const vec d = a - b, from_b = d - a;
            vec loss = (a - (d - from_b)) - (b + from_b); /* Knuth's two-sum */
            loss = choose(below(d, ZERO), -loss, loss);
            const mask tie = equal(vabs(d), selected);
            low = choose(tie, vmin(loss, low), low), high = choose(tie, vmax(loss, high), high);
        }
    }
    *unsettled |= below(low, high);
    return keep(equal(low, high), low);
}

/* Values are negated, since the ranks wanted are most often among the largest few. */
INLINE vec negated_key(vec value, mask *gaps) {
    *gaps -= ~is_number(value);
    return to_key(vmin(-value, splat(INFINITY)));
}

/* Set the errors of `size` rows from `first` on, and their keys. */
INLINE void read_errors(const selection *s, vec *key, int64_t first, int64_t size, mask *gaps,
                        mask *unsettled) {
    vec a[RUN], b[RUN], *error = s->error + first, largest = ZERO;
    read_rows(a, &s->value, first, first + size), read_rows(b, &s->reference, first, first + size);
    for (int64_t k = 0; k < size; k++) {
        largest = vmax(vabs(a[k]), vmax(vabs(b[k]), largest));
        key[k] = negated_key(error[k] = vabs(a[k] - b[k]), gaps);
    }
    *unsettled |= below(splat(HUGE_REAL / 4), largest);
}

/* The same in fewer steps. Returns false unless the lanes are adjacent and no error is missing or
 * huge. */
INLINE bool read_plain_errors(const selection *s, vec *key, int64_t first, int64_t size) {
    if (!s->value.adjacent || !s->reference.adjacent)
        return false;
    const char *a = s->value.data, *b = s->reference.data;
    const int64_t *a_row = s->value.row_offset + first, *b_row = s->reference.row_offset + first;
    vec *error = s->error + first, sum[2] = {ZERO, ZERO};
#pragma GCC unroll 4
    for (int64_t k = 0; k < size; k++) {
        const vec d = error[k] = vabs(load(a + a_row[k]) - load(b + b_row[k])), next = sum[0] + d;
        key[k] = to_key(-d), sum[0] = sum[1], sum[1] = next;
    }
    return !any(~below(sum[0] + sum[1], splat(HUGE_REAL / 4)));
}

static bool is_shallow(const fq_selection *job) {
    for (int64_t which = 0; which < job->rank_count; which++)
        for (int64_t count = 0; count <= job->members; count++) {
            int64_t rank = rank_for(job, which, count);
            if (rank >= 1 && count - rank >= RUN)
                return false;
        }
    return true;
}

/* Read the group and sort its keys, a run at a time. Returns the count. */
INLINE mask sort_group(selection *s, int64_t n, mask *unsettled) {
    mask gaps = NONE;
    for (int64_t first = 0; first < n; first += RUN) {
        const int64_t size = least(RUN, n - first);
        vec *key = s->key + (s->shallow ? least(first, RUN) : first);
        if (!s->error) {
            read_rows(key, &s->value, first, first + size);
            for (int64_t k = 0; k < size; k++)
                key[k] = negated_key(key[k], &gaps);
        } else if (s->had_gaps || !read_plain_errors(s, key, first, size)) {
            read_errors(s, key, first, size, &gaps, unsettled);
        }
        const row_places next = rows_ahead(&s->value, first);
        if (s->shallow)
            keep_smallest(s->key, first, size, next);
        else
            sort_next(s->key, first, n, next);
        if (s->error)
            prefetch_rows(&s->reference, first, first + size);
    }
    s->had_gaps = any(positive(to_real(gaps)));
    return (integer)n - gaps;
}

static void select_in_group(const fq_selection *job, selection *s, int64_t point, int64_t live) {
    const int64_t points = point_count(&job->grid), n = job->members;
    mask unsettled = NONE;
    const mask count = sort_group(s, n, &unsettled);
    for (int64_t which = 0; which < job->rank_count; which++) {
        vec selected = ZERO; /* Keys are subtracted from 0, since negating could give -0. */
        for (int64_t l = 0; l < live; l++) {
            int64_t rank = rank_for(job, which, count[l]);
            selected[l] = rank < 1 || rank > count[l] ? out_of_range(rank)
                                                      : 0 - from_key(s->key[count[l] - rank])[l];
        }
        vec loss = s->error ? rounding_loss(s, n, selected, &unsettled) : ZERO;
        for (int64_t l = 0, at = which * points + point; l < live; l++, at++)
            if (s->error)
                ((double *)job->selected)[at] = (double)selected[l] + loss[l];
            else
                ((real *)job->selected)[at] = selected[l];
    }
    for (int64_t l = 0; l < live; l++)
        job->count[point + l] = unsettled[l] ? -1 : count[l];
}

/* The size of a first group after which the vectors lie within cache lines. Hundreds of rows
 * overflow the first-level cache, so a vector across two lines would fetch each line twice. */
static int64_t points_to_boundary(const source *s, int64_t point) {
    const uintptr_t at = (uintptr_t)s->array->data + offset_of(s->grid, s->array->stride, point);
    return s->step == sizeof(real) ? LANES - (int64_t)(at % sizeof(vec) / sizeof(real)) : LANES;
}

static fq_status select_ranks(const fq_selection *job, int64_t start, int64_t stop) {
    const int64_t n = job->members;
    const bool paired = job->reference.data;
    const bool by_point =
        !paired && (n > NETWORK_LIMIT || 4 * point_count(&job->grid) <= LANES || LANES == 1);
    arena a = {0};
    selection s = {.shallow = !by_point && is_shallow(job)};
    for (int pass = 0; pass < 2; pass++) {
        if (pass == 1 && !open_arena(&a))
            return (fq_status){FQ_NO_MEMORY, 0};
        s.key = take(&a, n + 4, by_point ? sizeof(real) : sizeof(vec));
        if (!by_point)
            s.value = open_source(&a, &job->value, &job->grid, 1, n, 1, NULL);
        if (paired) {
            s.reference = open_source(&a, &job->reference, &job->grid, 1, n, 1, NULL);
            s.error = take(&a, n, sizeof(vec));
        }
    }
    if (by_point)
        select_by_point(job, (real *)s.key, start, stop);
    for (int64_t point = start, live; !by_point && point < stop; point += live) {
        live = least(point == start ? points_to_boundary(&s.value, start) : LANES, stop - point);
        advance(&s.value, point, live);
        if (paired)
            advance(&s.reference, point, live);
        select_in_group(job, &s, point, live);
    }
    free(a.base);
    return (fq_status){0, 0};
}
