/* The CRPS of samples, from their sorted errors d = x - y.
 *
 * For n members of equal weight, with f = `fair`, it is
 *     ((1 - f) sum |d| + 2 (1 + f / (n - 1)) S) / n^2,
 * where S sums min(|d_i|, |d_j|) over the pairs on the same side of the observation. No term is
 * negative, and an error of 0 adds to neither sum. So a missing member is an error of 0 and needs
 * no route of its own, and no point's result depends on another's. */
#pragma once
#include "../simd/keys.h"

typedef struct {
    vec distance;  /* sum |d| */
    vec same_side; /* S */
    mask count;    /* n */
} error_sums;

typedef struct {
    vec distance, outer, inner;
} partial_sums;

/* The k-th keys from both ends of `size` sorted ones, counting from 0, add `before` = k times their
 * magnitudes to S, and `between` = size - 1 - 2k times the distance from 0 to their interval. */
INLINE void add_ends(partial_sums *to, vec low, vec high, vec before, vec between) {
    const vec both = key_magnitude(low) + key_magnitude(high);
    const vec aside = key_max(key_max(low, key_negated(high)), ZERO);
    to->distance += both;
    to->outer = vfma(before, both, to->outer), to->inner = vfma(between, aside, to->inner);
}

INLINE vec crps_of(error_sums sums, real fair) {
    const vec n = vmax(to_real(sums.count), splat(1)), others = vmax(n - 1, splat(1));
    const vec each = 1 / (n * n * others);
    const vec unfair = sums.distance * ((1 - fair) * others * each);
    return vfma(sums.same_side, 2 * (others + fair) * each, unfair);
}
