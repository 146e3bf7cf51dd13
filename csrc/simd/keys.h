/* Sorting works on keys, which stand for values other than NaN. With AVX2 and AVX-512, minima and
 * maxima of integers are the faster, so a key is an integer in the order of its value: the bits of
 * its magnitude, negated if it is negative. Elsewhere a value is its own key. */
#pragma once
#include "vector.h"

#if defined(X86) && FQ_VECTOR_BYTES == 64
#define KEYS(name) BY_PRECISION(_mm512_##name##_epi32, _mm512_##name##_epi64)
typedef __m512i keys;
#elif defined(X86) && FQ_VECTOR_BYTES == 32 && FQ_BITS == 32
#define KEYS(name) _mm256_##name##_epi32
typedef __m256i keys;
#endif

INLINE vec to_key(vec x) {
#if defined(KEYS) && FQ_VECTOR_BYTES == 64
    const keys k = (keys)x, sign = (keys)splat(-(real)0);
    const __mmask16 negative =
        BY_PRECISION(_mm512_test_epi32_mask, _mm512_test_epi64_mask)(k, sign);
    return (vec)KEYS(mask_sub)(k, negative, sign, k);
#elif defined(KEYS)
    return (vec)_mm256_sign_epi32((keys)vabs(x), (keys)x);
#else
    return x;
#endif
}
INLINE vec from_key(vec key) {
#if defined(KEYS) && FQ_VECTOR_BYTES == 32
    return _mm256_blendv_ps(key, (vec)(0x80000000u - (bits)key), key);
#elif defined(KEYS)
    return (vec)((bits)KEYS(abs)((keys)key) | ((bits)key & (bits)splat(-(real)0)));
#else
    return key;
#endif
}

#ifndef FQ_CUDA
/* x where it is a number, which adds 1 to `count`, and infinity where it is NaN. */
INLINE vec infinite_unless_number(vec x, mask *count) {
    difference_if_number(x, ZERO, count); /* For the count alone. */
    return vmin(x, splat(INFINITY));
}
#endif

#ifdef KEYS
INLINE mask key_below(vec a, vec b) { return (mask)a < (mask)b; }
INLINE vec key_min(vec a, vec b) { return (vec)KEYS(min)((keys)a, (keys)b); }
INLINE vec key_max(vec a, vec b) { return (vec)KEYS(max)((keys)a, (keys)b); }
INLINE vec key_negated(vec key) { return (vec)(0 - (bits)key); }
INLINE vec key_magnitude(vec key) { return (vec)KEYS(abs)((keys)key); }
#else
INLINE mask key_below(vec a, vec b) { return below(a, b); }
#ifdef NEON
INLINE vec key_min(vec a, vec b) { return NEON(vminq)(a, b); }
INLINE vec key_max(vec a, vec b) { return NEON(vmaxq)(a, b); }
#else
INLINE vec key_min(vec a, vec b) { return vmin(a, b); }
INLINE vec key_max(vec a, vec b) { return vmax(a, b); }
#endif
INLINE vec key_negated(vec key) { return -key; }
INLINE vec key_magnitude(vec key) { return vabs(key); }
#endif

/* Put two vectors of keys in order, lane by lane. With AVX-512 the greater can also come `by_bits`,
 * as the exclusive or of both and the lesser. Networks use both ways in equal parts: Intel's cores
 * have one port for integer maxima and two for logic, while on AMD's the maxima are the quicker. */
INLINE void order_by(bool by_bits, vec *low, vec *high) {
    const vec a = *low, b = *high;
    *low = key_min(a, b), *high = key_max(a, b);
#if defined(KEYS) && FQ_VECTOR_BYTES == 64
    if (by_bits)
        *high = (vec)KEYS(ternarylogic)((keys)b, (keys)a, (keys)*low, 0x96);
#endif
    (void)by_bits;
}

INLINE void order(vec *low, vec *high) { order_by(false, low, high); }
