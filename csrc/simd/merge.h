/* Merge two sorted runs of keys of any lengths, lane by lane. It is a bitonic merge centred on
 * their boundary, in which the places beyond both ends stand for infinities and cost nothing. */
#pragma once
#include "vector.h"

/* The layers of a bitonic merge among `count` keys, `step` apart, for `sets` sets `pitch` apart.
 * Unless `upwards`, the steps are negative and the keys fall along them. */
INLINE void clean_sets(vec *x, int count, bool upwards, int64_t step, int64_t sets, int64_t pitch) {
    for (; sets > 0; sets--, x += pitch) {
        vec r[16];
        UNROLL
        for (int k = 0; k < count; k++)
            r[k] = x[k * step];
        UNROLL
        for (int gap = 8; gap > 0; gap /= 2) {
            UNROLL
            for (int k = 0; k + gap < count; k++)
                if (!(k & gap))
                    order(&r[upwards ? k : k + gap], &r[upwards ? k + gap : k]);
        }
        UNROLL
        for (int k = 0; k < count; k++)
            x[k * step] = r[k];
    }
}

typedef void cleaner(vec *x, int64_t step, int64_t sets, int64_t pitch);
#define FOR_EACH_COUNT(DO)                                                                         \
    DO(2) DO(3) DO(4) DO(5) DO(6) DO(7) DO(8) DO(9) DO(10) DO(11) DO(12) DO(13) DO(14) DO(15) DO(16)
#define DEFINE_CLEANERS(count)                                                                     \
    static void clean_up_##count(vec *x, int64_t step, int64_t sets, int64_t pitch) {              \
        clean_sets(x, count, true, step, sets, pitch);                                             \
    }                                                                                              \
    static void clean_down_##count(vec *x, int64_t step, int64_t sets, int64_t pitch) {            \
        clean_sets(x, count, false, step, sets, pitch);                                            \
    }
FOR_EACH_COUNT(DEFINE_CLEANERS)
#define LIST_CLEANERS(count) [count] = {clean_down_##count, clean_up_##count},
static cleaner *const CLEANERS[][2] = {FOR_EACH_COUNT(LIST_CLEANERS)};

INLINE void clean_some(vec *x, int64_t count, int way, int64_t step, int64_t sets, int64_t pitch) {
    if (count > 1 && sets > 0)
        CLEANERS[count][way > 0](x, way * step, sets, way * pitch);
}

/* Sort one side of a merge after its first layer: n keys from x on, in the direction `way`, 1 or
 * -1. A pass takes 16 keys at most, or 8 where they lie so far apart as to share cache sets. */
static void clean_run(vec *x, int64_t n, int way) {
    int64_t step = 16;
    while (n > (step == 16 ? 16 : 8) * step)
        step *= 2;
    const int64_t whole = n >> __builtin_ctzll(step), rest = n & (step - 1);
    clean_some(x, whole + 1, way, step, rest, 1);
    clean_some(x + way * rest, whole, way, step, step - rest, 1);
    if (step > 16) {
        for (int64_t at = 0; at < n; at += step)
            clean_run(x + way * at, least(step, n - at), way);
        return;
    }
    if (way > 0) /* Inlined, for the constant steps. */
        clean_sets(x, 16, true, 1, whole, 16);
    else
        clean_sets(x, 16, false, -1, whole, -16);
    clean_some(x + way * whole * 16, rest, way, 1, 1, 0);
}

/* The runs are x[0, a) and x[a, a + b). */
static void merge_runs(vec *x, int64_t a, int64_t b) {
#pragma GCC unroll 4
    for (int64_t k = 0; k < least(a, b); k++)
        order(&x[a - 1 - k], &x[a + k]);
    clean_run(x + a - 1, a, -1);
    clean_run(x + a, b, 1);
}
