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
    return vmin(-value, splat(INFINITY));
}
static void select_in_group(const fq_selection *job, const vec *value, vec *x, int64_t point,
                            int64_t live) {
    const int64_t points = point_count(&job->grid), n = job->members;
    const vec *reference = job->reference.data ? value + n : NULL;
    mask count = NONE, unsettled = NONE;
    vec largest = ZERO, other = ZERO;
    if (reference) {
#pragma GCC unroll 2
        for (int64_t k = 0; k < n; k++) {
            largest = vmax(vabs(value[k]), largest), other = vmax(vabs(reference[k]), other);
            x[k] = negated_key(vabs(value[k] - reference[k]), &count);
        }
    } else {
        for (int64_t k = 0; k < n; k++)
            x[k] = negated_key(value[k], &count);
    }
    unsettled = below(splat(HUGE_REAL / 4), vmax(largest, other));
    int64_t deepest = 0;
    for (int64_t which = 0; which < job->rank_count; which++)
        for (int64_t l = 0; l < live; l++)
            deepest = most(deepest, count[l] - rank_for(job, which, count[l]));
    if (deepest < RUN)
        sort_smallest(x, n);
    else
        sort(x, n);
    for (int64_t which = 0; which < job->rank_count; which++) {
        vec selected = ZERO;
        for (int64_t l = 0; l < live; l++) {
            int64_t rank = rank_for(job, which, count[l]);
            selected[l] = rank < 1 || rank > count[l] ? out_of_range(rank) : -x[count[l] - rank][l];
        }
        vec loss = reference ? rounding_loss(value, reference, n, selected, &unsettled) : ZERO;
        for (int64_t l = 0, at = which * points + point; l < live; l++, at++)
            if (reference)
                ((double *)job->selected)[at] = (double)selected[l] + loss[l];
            else
                ((real *)job->selected)[at] = selected[l];
    }
    for (int64_t l = 0; l < live; l++)
        job->count[point + l] = unsettled[l] ? -1 : count[l];
}

static fq_status select_ranks(const fq_selection *job, int64_t start, int64_t stop) {
    const int64_t n = job->members, arrays = job->reference.data ? 2 : 1, pitch = arrays * n | 1;
    const bool by_point =
        arrays == 1 && (n > NETWORK_LIMIT || 4 * point_count(&job->grid) <= LANES || LANES == 1);
    const int64_t groups = groups_in_tile(pitch, stop - start);
    arena a = {0};
    source sources[2];
    vec *data = NULL, *keys = NULL;
    for (int pass = 0; pass < 2; pass++) {
        if (pass == 1 && !open_arena(&a))
            return (fq_status){FQ_NO_MEMORY, 0};
        data = by_point ? take(&a, n, sizeof(real)) : take(&a, groups * pitch, sizeof(vec));
        keys = take(&a, by_point ? 0 : n + 4, sizeof(vec));
        for (int64_t s = 0; !by_point && s < arrays; s++)
            sources[s] = open_source(&a, s ? &job->reference : &job->value, s * n, 1, n, 1);
    }
    if (by_point)
        select_by_point(job, (real *)data, start, stop);
    for (int64_t first = start; !by_point && first < stop; first += groups * LANES) {
        int64_t count = least(groups * LANES, stop - first);
        for (int64_t s = 0; s < arrays; s++)
            gather(data, pitch, &sources[s], &job->grid, first, count);
        for (int64_t done = 0; done < count; done += LANES) {
            for (int64_t s = 0; s < arrays; s++)
                prefetch(&sources[s], done / LANES);
            select_in_group(job, data + done / LANES * pitch, keys, first + done,
                            least(LANES, count - done));
        }
    }
    free(a.base);
    return (fq_status){0, 0};
}
