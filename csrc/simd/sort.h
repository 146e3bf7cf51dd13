/* Sort each lane of an array of vectors by networks, which need neither branches nor shuffles.
 * The arrays hold keys: see to_key. Infinity is its own key. */
#pragma once
#include "merge.h"
#include "networks.h"

enum { RUN = 64 }; /* The longest straight-line network. */

/* A sort prefetches `next`, a row for each key, up to the next multiple of 4. Spread out like this
 * prefetches cost nothing, whereas a burst of them stalls the processor. */
static const char ANY_PLACE;
#define NO_ROWS ((row_places){(uintptr_t)&ANY_PLACE, 0})

#define LOAD_WIRE(w) vec wire_##w = x[w];
#define EXCHANGE_WIRES(a, b) order_by(a % 2, &wire_##a, &wire_##b);
#define STORE_WIRES(k, low, high) x[k] = wire_##low, x[WIRES - 1 - k] = wire_##high;
#define PREFETCH_ROW(k) prefetch(walk_to_row(&next, k));
#define DEFINE_NETWORK(n)                                                                          \
    static void sort_##n(vec *x, row_places next) {                                                \
        enum { WIRES = n };                                                                        \
        NETWORK_##n(LOAD_WIRE, EXCHANGE_WIRES, STORE_WIRES, PREFETCH_ROW)                          \
    }

/* The long networks are slow to compile, so the builds that hardly anyone runs go without. */
#if LANES == 1 || (defined(X86) && FQ_VECTOR_BYTES == 16)
#define FOR_EACH_BUILT_NETWORK FOR_EACH_SHORT_NETWORK
#else
#define FOR_EACH_BUILT_NETWORK FOR_EACH_NETWORK
#endif
FOR_EACH_BUILT_NETWORK(DEFINE_NETWORK)
#define LIST_NETWORK(n) sort_##n,
static void (*const NETWORKS[])(vec *, row_places) = {FOR_EACH_BUILT_NETWORK(LIST_NETWORK)};

/* Sort 1 to RUN vectors. It overwrites x[n] up to the next multiple of 4. */
static inline void sort_run(vec *x, int64_t n, row_places next) {
    if (4 * LENGTH(NETWORKS) < RUN && n > 4 * LENGTH(NETWORKS)) {
        const int64_t half = n > 32 ? 32 : 16;
        sort_run(x, half, next), sort_run(x + half, n - half, rows_from(next, half));
        merge_runs(x, half, n - half);
        return;
    }
    for (int64_t i = n; i % 4; i++)
        x[i] = splat(INFINITY);
    NETWORKS[(n - 1) / 4](x, next);
}

/* One step in sorting n vectors, for each multiple of RUN in turn: sort the run from `first` on,
 * and do the merges that it completes. It overwrites x[n] up to the next multiple of 4. */
INLINE void sort_next(vec *x, int64_t first, int64_t n, row_places next) {
    const int64_t end = least(first + RUN, n);
    sort_run(x + first, end - first, next);
    for (int64_t half = RUN; half < end && (end == n || first & half); half *= 2)
        if (first & half)
            merge_runs(x + (first & -(2 * half)), half, end - (first & -half));
}

static inline void sort(vec *x, int64_t n) {
    for (int64_t first = 0; first < n; first += RUN)
        sort_next(x, first, n, NO_ROWS);
}
