/* Sort each lane of an array of vectors by networks, which need neither branches nor shuffles.
 * The arrays hold keys: see to_key. Infinity is its own key. */
#pragma once
#include "vector.h"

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

INLINE void order_with(vec *key, vec *tag, bool tagged, int i, int j) {
    if (tagged) {
        mask change = key_below(key[j], key[i]) & ((mask)tag[i] ^ (mask)tag[j]);
        tag[i] = (vec)((mask)tag[i] ^ change), tag[j] = (vec)((mask)tag[j] ^ change);
    }
    order(&key[i], &key[j]);
}

/* `layers` layers of a bitonic merge on one set of vectors, `step` apart, in registers. The first
 * layer of a merge is `mirrored`. With `ragged`, places from n on stand for infinity. */
INLINE void bitonic_set(vec *x, vec *tags, bool tagged, int64_t n, int64_t low, int64_t high,
                        int64_t step, int layers, bool mirrored, bool ragged) {
    const int size = 1 << layers;
    vec key[8], tag[8];
    UNROLL
    for (int k = 0; k < size; k++) {
        int64_t at = (k < size / 2 ? low : high) + k * step;
        key[k] = ragged && at >= n ? splat(INFINITY) : x[at];
        tag[k] = !tagged || (ragged && at >= n) ? ZERO : tags[at];
    }
    UNROLL
    for (int layer = 0; layer < layers; layer++) {
        int gap = size >> (layer + 1);
        UNROLL
        for (int k = 0; k < size; k++)
            if (!(k & gap))
                order_with(key, tag, tagged, k, mirrored && layer == 0 ? size - 1 - k : k + gap);
    }
    UNROLL
    for (int k = 0; k < size; k++) {
        int64_t at = (k < size / 2 ? low : high) + k * step;
        if (ragged && at >= n)
            continue;
        x[at] = key[k];
        if (tagged)
            tags[at] = tag[k];
    }
}

INLINE void bitonic_pass(vec *x, vec *tags, bool tagged, int64_t n, int64_t span, int layers,
                         bool mirrored) {
    int64_t step = span >> layers, at = 0;
    for (; at + span <= n; at += span)
        for (int64_t o = 0; o < step; o++)
            bitonic_set(x, tags, tagged, n, at + o, at + (mirrored ? step - 1 - o : o), step,
                        layers, mirrored, false);
    for (int64_t o = 0; at < n && o < step; o++)
        bitonic_set(x, tags, tagged, n, at + o, at + (mirrored ? step - 1 - o : o), step, layers,
                    mirrored, true);
}

/* Sort each `span` of x: two sorted halves if `mirrored`, else a bitonic sequence. */
INLINE void bitonic_merge(vec *x, vec *tags, bool tagged, int64_t n, int64_t span, bool mirrored) {
    const int layers = tagged ? 2 : 3; /* As many as the registers hold. */
    if (mirrored && span >= 1 << layers)
        bitonic_pass(x, tags, tagged, n, span, layers, true), span >>= layers;
    else if (mirrored)
        bitonic_pass(x, tags, tagged, n, span, 1, true), span >>= 1;
    for (; span >= 1 << layers; span >>= layers)
        bitonic_pass(x, tags, tagged, n, span, layers, false);
    if (layers > 2 && span == 4)
        bitonic_pass(x, tags, tagged, n, span, 2, false);
    if (span == 2)
        bitonic_pass(x, tags, tagged, n, span, 1, false);
}

OUTLINE void merge_keys(vec *x, int64_t n, int64_t span, bool mirrored) {
    bitonic_merge(x, NULL, false, n, span, mirrored);
}

OUTLINE void merge_tagged(vec *x, vec *tags, int64_t n, int64_t span) {
    bitonic_merge(x, tags, true, n, span, true);
}

/* Half of the least power of two that holds n. */
INLINE int64_t first_half(int64_t n) { return (int64_t)1 << (63 - __builtin_clzll(n - 1)); }

/* One step in sorting n vectors, for each multiple of RUN in turn: sort the run from `first` on,
 * and do the merges that it completes. It overwrites x[n] up to the next multiple of 4. */
INLINE void sort_next(vec *x, int64_t first, int64_t n) {
    const int64_t end = least(first + RUN, n);
    sort_run(x + first, end - first);
    for (int64_t half = RUN; half < end && (end == n || first & half); half *= 2)
        if (first & half)
            merge_keys(x + (first & -(2 * half)), end - (first & -(2 * half)), 2 * half, true);
}

static void sort(vec *x, int64_t n) {
    for (int64_t first = 0; first < n; first += RUN)
        sort_next(x, first, n);
}

/* Sort n finite keys, and move each one's tag with it. */
static void sort_tagged(vec *x, vec *tags, int64_t n) {
    if (n <= 2 * RUN) {
        for (int64_t span = 2; span < 2 * n; span *= 2)
            merge_tagged(x, tags, n, span);
        return;
    }
    int64_t half = first_half(n);
    sort_tagged(x, tags, half);
    sort_tagged(x + half, tags + half, n - half);
    merge_tagged(x, tags, n, 2 * half);
}
