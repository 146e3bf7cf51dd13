/* Sort each lane of an array of vectors by networks, which need neither branches nor shuffles.
 * The arrays hold keys: see to_key. Infinity is its own key. */
#pragma once
#include "merge.h"

enum { RUN = 64 }; /* The longest straight-line network. */

/* Batcher's odd-even network, depth first so that its working set stays in registers. The size `n`
 * is a constant, and exchanges that reach past it vanish at compile time. */
INLINE void exchange(vec *r, int n, int i, int j) {
    if (j < n)
        order(&r[i], &r[j]);
}

INLINE void merge_2(vec *r, int n, int at, int step) { exchange(r, n, at, at + step); }

#define DEFINE_MERGE(size, half)                                                                   \
    INLINE void merge_##size(vec *r, int n, int at, int step) {                                    \
        if (at + half * step >= n)                                                                 \
            return;                                                                                \
        merge_##half(r, n, at, 2 * step);                                                          \
        merge_##half(r, n, at + step, 2 * step);                                                   \
        UNROLL                                                                                     \
        for (int i = 1; i < size - 1; i += 2)                                                      \
            exchange(r, n, at + i * step, at + (i + 1) * step);                                    \
    }
DEFINE_MERGE(4, 2)
DEFINE_MERGE(8, 4)
DEFINE_MERGE(16, 8)
DEFINE_MERGE(32, 16)
DEFINE_MERGE(64, 32)

#define DEFINE_SORT(size, half)                                                                    \
    INLINE void network_##size(vec *r, int n, int at) {                                            \
        network_##half(r, n, at);                                                                  \
        network_##half(r, n, at + half);                                                           \
        merge_##size(r, n, at, 1);                                                                 \
    }
INLINE void network_2(vec *r, int n, int at) { merge_2(r, n, at, 1); }
DEFINE_SORT(4, 2)
DEFINE_SORT(8, 4)
DEFINE_SORT(16, 8)

/* Sort up to 16 vectors in registers. */
#define DEFINE_SMALL(n)                                                                            \
    OUTLINE void sort_##n(vec *x) {                                                                \
        vec r[16];                                                                                 \
        UNROLL                                                                                     \
        for (int i = 0; i < n; i++)                                                                \
            r[i] = x[i];                                                                           \
        network_16(r, n, 0);                                                                       \
        UNROLL                                                                                     \
        for (int i = 0; i < n; i++)                                                                \
            x[i] = r[i];                                                                           \
    }
DEFINE_SMALL(4)
DEFINE_SMALL(8)
DEFINE_SMALL(12)
DEFINE_SMALL(16)

/* Sort `half` vectors and the `rest`, then merge them. */
#define DEFINE_LARGE(n, size, half, rest)                                                          \
    OUTLINE void sort_##n(vec *x) {                                                                \
        sort_##half(x);                                                                            \
        sort_##rest(x + half);                                                                     \
        merge_##size(x, n, 0, 1);                                                                  \
    }
DEFINE_LARGE(20, 32, 16, 4)
DEFINE_LARGE(24, 32, 16, 8)
DEFINE_LARGE(28, 32, 16, 12)
DEFINE_LARGE(32, 32, 16, 16)
DEFINE_LARGE(36, 64, 32, 4)
DEFINE_LARGE(40, 64, 32, 8)
DEFINE_LARGE(44, 64, 32, 12)
DEFINE_LARGE(48, 64, 32, 16)
DEFINE_LARGE(52, 64, 32, 20)
DEFINE_LARGE(56, 64, 32, 24)
DEFINE_LARGE(60, 64, 32, 28)
DEFINE_LARGE(64, 64, 32, 32)

/* Sort 1 to RUN vectors. It overwrites x[n] up to the next multiple of 4. */
INLINE void sort_run(vec *x, int64_t n) {
    static void (*const BY_SIZE[])(vec *) = {sort_4,  sort_8,  sort_12, sort_16, sort_20, sort_24,
                                             sort_28, sort_32, sort_36, sort_40, sort_44, sort_48,
                                             sort_52, sort_56, sort_60, sort_64};
    for (int64_t i = n; i % 4; i++)
        x[i] = splat(INFINITY);
    BY_SIZE[(n - 1) / 4](x);
}

/* One step in sorting n vectors, for each multiple of RUN in turn: sort the run from `first` on,
 * and do the merges that it completes. It overwrites x[n] up to the next multiple of 4. */
INLINE void sort_next(vec *x, int64_t first, int64_t n) {
    const int64_t end = least(first + RUN, n);
    sort_run(x + first, end - first);
    for (int64_t half = RUN; half < end && (end == n || first & half); half *= 2)
        if (first & half)
            merge_runs(x + (first & -(2 * half)), half, end - (first & -half));
}

static void sort(vec *x, int64_t n) {
    for (int64_t first = 0; first < n; first += RUN)
        sort_next(x, first, n);
}
