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
        int64_t offset, count = 0;
        locate(&offset, &job->grid, &job->value, point, 1);
        convert(x, 1, job->value.data + offset, job->value.type, job->value.inner[1], job->members);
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

/* Leave the RUN smallest of n vectors sorted at the front, without sorting the rest. */
static void sort_smallest(vec *x, int64_t n) {
    sort_run(x, least(n, RUN));
    for (int64_t first = RUN; first < n; first += RUN) {
        int64_t size = least(RUN, n - first);
        sort_run(x + first, size);
        for (int64_t k = 0; k < size; k++)
            x[RUN - 1 - k] = vmin(x[RUN - 1 - k], x[first + k]);
        merge_keys(x, RUN, RUN, false);
    }
}

/* Values are negated, since the ranks wanted are most often among the largest few. */
static void select_in_group(const fq_selection *job, vec *x, int64_t point, int64_t live) {
    const int64_t points = point_count(&job->grid), n = job->members;
    mask count = NONE;
    for (int64_t k = 0; k < n; k++) {
        count -= is_number(x[k]);
        x[k] = vmin(-x[k], splat(INFINITY));
    }
    int64_t deepest = 0;
    for (int64_t which = 0; which < job->rank_count; which++)
        for (int64_t l = 0; l < live; l++)
            deepest = most(deepest, count[l] - rank_for(job, which, count[l]));
    if (deepest < RUN)
        sort_smallest(x, n);
    else
        sort(x, n);
    for (int64_t l = 0; l < live; l++) {
        job->count[point + l] = count[l];
        for (int64_t which = 0; which < job->rank_count; which++) {
            int64_t rank = rank_for(job, which, count[l]);
            ((real *)job->selected)[which * points + point + l] =
                rank < 1 || rank > count[l] ? out_of_range(rank) : -x[count[l] - rank][l];
        }
    }
}

static fq_status select_ranks(const fq_selection *job, int64_t start, int64_t stop) {
    const int64_t n = job->members, pitch = (n + 4) | 1;
    const bool by_point = n > NETWORK_LIMIT || 4 * point_count(&job->grid) <= LANES || LANES == 1;
    /* Each row of a tile should be a few cache lines long, even if the tile then outgrows L1. */
    const int64_t groups = most(groups_in_tile(pitch, stop - start), 4);
    arena a = {0};
    source s = {0};
    vec *data = NULL;
    for (int pass = 0; pass < 2; pass++) {
        if (pass == 1 && !open_arena(&a))
            return (fq_status){FQ_NO_MEMORY, 0};
        data = by_point ? take(&a, n, sizeof(real)) : take(&a, groups * pitch, sizeof(vec));
        if (!by_point)
            s = open_source(&a, &job->value, 0, 1, n, 1);
    }
    if (by_point)
        select_by_point(job, (real *)data, start, stop);
    for (int64_t first = start; !by_point && first < stop; first += groups * LANES) {
        int64_t count = least(groups * LANES, stop - first);
        gather(data, pitch, &s, &job->grid, first, count);
        for (int64_t done = 0; done < count; done += LANES) {
            prefetch(&s, done / LANES);
            select_in_group(job, data + done / LANES * pitch, first + done,
                            least(LANES, count - done));
        }
    }
    free(a.base);
    return (fq_status){0, 0};
}
