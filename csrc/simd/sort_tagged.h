/* A bitonic sort of finite keys that moves a tag with each, lane by lane. */
#pragma once
#include "keys.h"

INLINE void order_tagged(vec *key, vec *tag, int i, int j) {
    mask change = key_below(key[j], key[i]) & ((mask)tag[i] ^ (mask)tag[j]);
    tag[i] = (vec)((mask)tag[i] ^ change), tag[j] = (vec)((mask)tag[j] ^ change);
    order(&key[i], &key[j]);
}

/* One or two layers of a merge on one set of vectors, `step` apart, in registers. The first layer
 * of a merge is `mirrored`. With `ragged`, places from n on stand for infinity. */
INLINE void tagged_set(vec *x, vec *tags, int64_t n, int64_t low, int64_t high, int64_t step,
                       int layers, bool mirrored, bool ragged) {
    const int size = 1 << layers;
    vec key[4], tag[4];
    UNROLL
    for (int k = 0; k < size; k++) {
        int64_t at = (k < size / 2 ? low : high) + k * step;
        key[k] = ragged && at >= n ? splat(INFINITY) : x[at];
        tag[k] = ragged && at >= n ? ZERO : tags[at];
    }
    UNROLL
    for (int layer = 0; layer < layers; layer++) {
        int gap = size >> (layer + 1);
        UNROLL
        for (int k = 0; k < size; k++)
            if (!(k & gap))
                order_tagged(key, tag, k, mirrored && layer == 0 ? size - 1 - k : k + gap);
    }
    UNROLL
    for (int k = 0; k < size; k++) {
        int64_t at = (k < size / 2 ? low : high) + k * step;
        if (!ragged || at < n)
            x[at] = key[k], tags[at] = tag[k];
    }
}

INLINE void tagged_pass(vec *x, vec *tags, int64_t n, int64_t span, int layers, bool mirrored) {
    int64_t step = span >> layers, at = 0;
    for (; at + span <= n; at += span)
        for (int64_t o = 0; o < step; o++)
            tagged_set(x, tags, n, at + o, at + (mirrored ? step - 1 - o : o), step, layers,
                       mirrored, false);
    for (int64_t o = 0; at < n && o < step; o++)
        tagged_set(x, tags, n, at + o, at + (mirrored ? step - 1 - o : o), step, layers, mirrored,
                   true);
}

/* Merge the two sorted halves of each `span` of x. */
OUTLINE void merge_tagged(vec *x, vec *tags, int64_t n, int64_t span) {
    if (span >= 4)
        tagged_pass(x, tags, n, span, 2, true), span >>= 2;
    else
        tagged_pass(x, tags, n, span, 1, true), span >>= 1;
    for (; span >= 4; span >>= 2)
        tagged_pass(x, tags, n, span, 2, false);
    if (span == 2)
        tagged_pass(x, tags, n, span, 1, false);
}

static void sort_tagged(vec *x, vec *tags, int64_t n) {
    if (n <= 128) {
        for (int64_t span = 2; span < 2 * n; span *= 2)
            merge_tagged(x, tags, n, span);
        return;
    }
    const int64_t half = (int64_t)1 << (63 - __builtin_clzll(n - 1));
    sort_tagged(x, tags, half);
    sort_tagged(x + half, tags + half, n - half);
    merge_tagged(x, tags, n, 2 * half);
}
