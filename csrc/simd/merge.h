/* Merge two sorted runs of keys of any lengths, lane by lane. It is a bitonic merge centred on
 * their boundary, in which the places beyond both ends stand for infinities and cost nothing. */
#pragma once
#include "keys.h"

/* The layers of a bitonic merge among `count` keys. Unless `upwards`, the keys are to fall. */
INLINE void clean_keys(vec *r, int count, bool upwards) {
    UNROLL
    for (int gap = 8; gap > 0; gap /= 2) {
        UNROLL
        for (int k = 0; k + gap < count; k++)
            if (!(k & gap))
                order_by(k % 2, &r[upwards ? k : k + gap], &r[upwards ? k + gap : k]);
    }
}

/* That for `sets` sets, `pitch` apart, of keys `step` apart. Unless `upwards`, both are negative.
 */
INLINE void clean_sets(vec *x, int count, bool upwards, int64_t step, int64_t sets, int64_t pitch) {
    for (; sets > 0; sets--, x += pitch) {
        vec r[16];
        UNROLL
        for (int k = 0; k < count; k++)
            r[k] = x[k * step];
        clean_keys(r, count, upwards);
        UNROLL
        for (int k = 0; k < count; k++)
            x[k * step] = r[k];
    }
}

/* The first layer of a merge, and the next ones down to `step`, on the keys whose distance from the
 * `boundary` is from `first` to `end` and multiples of `step` more: `count` a side at most. */
INLINE void join_sets(vec *boundary, int64_t a, int64_t b, int count, int64_t step, int64_t first,
                      int64_t end) {
    for (int64_t at = first; at < end; at++) {
        vec *left = boundary - 1 - at, *right = boundary + at, low[16], high[16];
        UNROLL
        for (int k = 0; k < count; k++) {
            low[k] = at + k * step < a ? left[-k * step] : to_key(splat(-INFINITY));
            high[k] = at + k * step < b ? right[k * step] : splat(INFINITY);
            order_by(k % 2, &low[k], &high[k]);
        }
        clean_keys(low, count, false);
        UNROLL
        for (int k = 0; k < count; k++)
            if (at + k * step < a)
                left[-k * step] = low[k];
        clean_keys(high, count, true);
        UNROLL
        for (int k = 0; k < count; k++)
            if (at + k * step < b)
                right[k * step] = high[k];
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

/* Both sides of a set must fit in the registers. */
#if FQ_VECTOR_BYTES == 64
#define FOR_EACH_JOIN(DO) DO(1) FOR_EACH_COUNT(DO)
#else
#define FOR_EACH_JOIN(DO) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7)
#endif
typedef void joiner(vec *boundary, int64_t a, int64_t b, int64_t step, int64_t first, int64_t end);
#define DEFINE_JOINER(count)                                                                       \
    static void join_##count(vec *x, int64_t a, int64_t b, int64_t step, int64_t first,            \
                             int64_t end) {                                                        \
        join_sets(x, a, b, count, step, first, end);                                               \
    }
FOR_EACH_JOIN(DEFINE_JOINER)
#define LIST_JOINER(count) [count] = join_##count,
static joiner *const JOINERS[] = {FOR_EACH_JOIN(LIST_JOINER)};

/* A pass takes 16 keys at most, or 8 where they lie so far apart as to share cache sets. */
INLINE int64_t first_step(int64_t n) {
    int64_t step = 16;
    while (n > (step == 16 ? 16 : 8) * step)
        step *= 2;
    return step;
}

static void clean_run(vec *x, int64_t n, int way);

/* Finish a side of n keys whose layers are done down to `step`. */
static void clean_blocks(vec *x, int64_t n, int way, int64_t step) {
    if (step > 16) {
        for (int64_t at = 0; at < n; at += step)
            clean_run(x + way * at, least(step, n - at), way);
        return;
    }
    if (way > 0) /* Inlined, for the constant steps. */
        clean_sets(x, 16, true, 1, n / 16, 16);
    else
        clean_sets(x, 16, false, -1, n / 16, -16);
    clean_some(x + way * (n & -16), n & 15, way, 1, 1, 0);
}

/* Sort one side of a merge after its first layer: n keys from x on, in the direction `way`, 1 or
 * -1. */
static void clean_run(vec *x, int64_t n, int way) {
    const int64_t step = first_step(n), whole = n >> __builtin_ctzll(step), rest = n & (step - 1);
    clean_some(x, whole + 1, way, step, rest, 1);
    clean_some(x + way * rest, whole, way, step, step - rest, 1);
    clean_blocks(x, n, way, step);
}

/* The runs are x[0, a) and x[a, a + b). */
static void merge_runs(vec *x, int64_t a, int64_t b) {
    const int64_t n = most(a, b), step = first_step(n);
    const int64_t whole = n >> __builtin_ctzll(step), rest = n & (step - 1);
    if (whole + (rest > 0) >= LENGTH(JOINERS)) {
#pragma GCC unroll 4
        for (int64_t k = 0; k < least(a, b); k++)
            order(&x[a - 1 - k], &x[a + k]);
        clean_run(x + a - 1, a, -1), clean_run(x + a, b, 1);
        return;
    }
    if (rest)
        JOINERS[whole + 1](x + a, a, b, step, 0, rest);
    if (whole)
        JOINERS[whole](x + a, a, b, step, rest, step);
    clean_blocks(x + a - 1, a, -1, step);
    clean_blocks(x + a, b, 1, step);
}
