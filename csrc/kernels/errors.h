/* Sort one group's errors, and add them up for the CRPS. */
#pragma once
#include "../formulas/sorted_crps.h"
#include "../simd/sort.h"

/* In three passes over `key`: read, sort and add up. */
OUTLINE void sum_errors_in_passes(error_sums *sums, vec *key, row_places x, int64_t size, vec y,
                                  row_places next) {
    const int64_t padded = round_up(size, 4);
    mask count = NONE;
    for (int64_t k = size; k < padded; k++)
        key[k] = ZERO;
    for (int64_t first = 0; first < size; first += RUN) {
#pragma GCC unroll 4
        for (int64_t k = first; k < least(first + RUN, size); k++)
            key[k] = to_key(difference_if_number(load_row(x, k), y, &count));
        sort_next(key, first, padded, rows_from(next, first));
    }
    accumulator distance = EMPTY_SUM, same_side = EMPTY_SUM;
    for (int64_t k = 0; k < padded / 2;) {
        partial_sums block = {ZERO, ZERO, ZERO};
        vec before = splat((real)k), between = splat((real)(padded - 1 - 2 * k));
#pragma GCC unroll 2
        for (int64_t stop = least(k + BLOCK / 2, padded / 2); k < stop; k++) {
            add_ends(&block, key[k], key[padded - 1 - k], before, between);
            before += 1, between -= 2;
        }
        accumulate(&distance, block.distance), accumulate(&same_side, block.outer + block.inner);
    }
    *sums = (error_sums){distance.sum, same_side.sum, count};
}

/* The same in one straight line, which never stores the keys. It is slow to compile, so only the
 * builds for AVX2 and AVX-512 have it. */
#if FQ_VECTOR_BYTES >= 32
#define READ_ERROR(w)                                                                              \
    vec wire_##w = ZERO;                                                                           \
    if (w < WIRES - 3 || w < size) {                                                               \
        wire_##w = load((const void *)walk_to_row(&x, w));                                         \
        PIN(wire_##w, count);                                                                      \
        wire_##w = to_key(difference_if_number(wire_##w, y, &count));                              \
    }
#define ADD_ENDS(k, low, high)                                                                     \
    add_ends(&all, wire_##low, wire_##high, splat(k), splat(WIRES - 1 - 2 * k));                   \
    PIN(all.distance, all.outer);
#define DEFINE_ERROR_SUMS(n)                                                                       \
    static void sum_errors_##n(error_sums *sums, row_places x, int64_t size, vec y,                \
                               row_places next) {                                                  \
        enum { WIRES = n };                                                                        \
        partial_sums all = {ZERO, ZERO, ZERO};                                                     \
        mask count = NONE;                                                                         \
        NETWORK_##n(READ_ERROR, EXCHANGE_WIRES, ADD_ENDS, PREFETCH_ROW) *sums =                    \
            (error_sums){all.distance, all.outer + all.inner, count};                              \
    }
FOR_EACH_NETWORK(DEFINE_ERROR_SUMS)
#endif

/* Of `size` members x and a finite y, while prefetching `next`. `key` is scratch of size + 3
 * vectors, and may be where x lies. An infinite member makes `distance` infinite or NaN. */
INLINE error_sums sum_errors(vec *key, row_places x, int64_t size, vec y, row_places next) {
    error_sums sums;
#if FQ_VECTOR_BYTES >= 32
#define LIST_ERROR_SUMS(n) sum_errors_##n,
    static void (*const BY_SIZE[])(error_sums *, row_places, int64_t, vec,
                                   row_places) = {FOR_EACH_NETWORK(LIST_ERROR_SUMS)};
    if (size <= RUN) {
        BY_SIZE[(size - 1) / 4](&sums, x, size, y, next);
        return sums;
    }
#endif
    sum_errors_in_passes(&sums, key, x, size, y, next);
    return sums;
}
