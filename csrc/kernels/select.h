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
INLINE void keep_smallest(vec *x, int64_t first, int64_t size) {
    vec *run = first ? x + RUN : x;
    sort_run(run, size);
    if (!first)
        return;
    for (int64_t k = 0; k < size; k++) {
        vec larger = run[k];
        order(&x[RUN - 1 - k], &larger);
    }
    merge_keys(x, RUN, RUN, false);
}

/* The exact |a - b| behind each lane's selected, rounded one is that plus the result. Rounding
 * keeps the order, so this is the exact order statistic unless ties differ in what they lost. */
static vec rounding_loss(const vec *a, const vec *b, int64_t n, vec selected, mask *unsettled) {
    vec low = splat(INFINITY), high = -low;
    for (int64_t k = 0; k < n; k++) {
        vec d = a[k] - b[k];
        mask tie = equal(vabs(d), selected);
        if (!any(tie))
            continue;
        vec from_b = d - a[k], loss = (a[k] - (d - from_b)) - (b[k] + from_b); /* Knuth's two-sum */
        loss = choose(below(d, ZERO), -loss, loss);
        low = choose(tie, vmin(loss, low), low), high = choose(tie, vmax(loss, high), high);
    }
    *unsettled |= below(low, high);
    return keep(equal(low, high), low);
}

/* Values are negated, since the ranks wanted are most often among the largest few. */
INLINE vec negated_key(vec value, mask *count) {
    *count -= is_number(value);
    return to_key(vmin(-value, splat(INFINITY)));
}

typedef struct {
    source value, reference;
    vec *a, *b; /* Their rows; null without a reference. */
    vec *key;
    bool shallow; /* Every rank is among the RUN largest. */
} selection;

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
INLINE mask sort_group(const selection *s, int64_t n, mask *unsettled) {
    mask count = NONE;
    vec largest = ZERO;
    for (int64_t first = 0; first < n; first += RUN) {
        const int64_t size = least(RUN, n - first);
        vec *key = s->key + (s->shallow ? least(first, RUN) : first);
        if (s->a) {
            vec *a = s->a + first, *b = s->b + first;
            read_rows(a, &s->value, first, first + size);
            read_rows(b, &s->reference, first, first + size);
#pragma GCC unroll 2
            for (int64_t k = 0; k < size; k++) {
                largest = vmax(vabs(a[k]), vmax(vabs(b[k]), largest));
                key[k] = negated_key(vabs(a[k] - b[k]), &count);
            }
        } else {
            read_rows(key, &s->value, first, first + size);
            for (int64_t k = 0; k < size; k++)
                key[k] = negated_key(key[k], &count);
        }
        if (s->shallow)
            keep_smallest(s->key, first, size);
        else
            sort_next(s->key, first, n);
    }
    *unsettled = below(splat(HUGE_REAL / 4), largest);
    return count;
}

static void select_in_group(const fq_selection *job, const selection *s, int64_t point,
                            int64_t live) {
    const int64_t points = point_count(&job->grid), n = job->members;
    mask unsettled;
    const mask count = sort_group(s, n, &unsettled);
    for (int64_t which = 0; which < job->rank_count; which++) {
        vec selected = ZERO;
        for (int64_t l = 0; l < live; l++) {
            int64_t rank = rank_for(job, which, count[l]);
            selected[l] = rank < 1 || rank > count[l] ? out_of_range(rank)
                                                      : -from_key(s->key[count[l] - rank])[l];
        }
        vec loss = s->a ? rounding_loss(s->a, s->b, n, selected, &unsettled) : ZERO;
        for (int64_t l = 0, at = which * points + point; l < live; l++, at++)
            if (s->a)
                ((double *)job->selected)[at] = (double)selected[l] + loss[l];
            else
                ((real *)job->selected)[at] = selected[l];
    }
    for (int64_t l = 0; l < live; l++)
        job->count[point + l] = unsettled[l] ? -1 : count[l];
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
            s.a = take(&a, n, sizeof(vec)), s.b = take(&a, n, sizeof(vec));
        }
    }
    if (by_point)
        select_by_point(job, (real *)s.key, start, stop);
    for (int64_t point = start; !by_point && point < stop; point += LANES) {
        const int64_t live = least(LANES, stop - point);
        advance(&s.value, point, live);
        if (paired)
            advance(&s.reference, point, live);
        select_in_group(job, &s, point, live);
    }
    free(a.base);
    return (fq_status){0, 0};
}
