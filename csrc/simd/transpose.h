/* Load a LANES x LANES block and transpose it: out[k][l] is the k-th value at base + offset[l]. */
#pragma once
#include "vector.h"

#if defined(X86) && FQ_VECTOR_BYTES == 32
/* AVX2 shuffles within halves cheaply, so the loads do the crossing. */
INLINE vec load_halves(const char *low, const char *high) {
    __m256 v = _mm256_castps128_ps256(_mm_loadu_ps((const float *)low));
    return (vec)_mm256_insertf128_ps(v, _mm_loadu_ps((const float *)high), 1);
}

INLINE void load_transposed(vec *out, const char *base, const int64_t *offset) {
    UNROLL
    for (int half = 0; half < 2; half++, base += 16, out += LANES / 2) {
        vec r[LANES / 2];
        UNROLL
        for (int l = 0; l < LANES / 2; l++)
            r[l] = load_halves(base + offset[l], base + offset[l + LANES / 2]);
        vec a = X86(unpacklo)(r[0], r[1]), b = X86(unpackhi)(r[0], r[1]);
#if FQ_BITS == 32
        vec c = X86(unpacklo)(r[2], r[3]), d = X86(unpackhi)(r[2], r[3]);
        out[0] = _mm256_shuffle_ps(a, c, 0x44), out[1] = _mm256_shuffle_ps(a, c, 0xee);
        out[2] = _mm256_shuffle_ps(b, d, 0x44), out[3] = _mm256_shuffle_ps(b, d, 0xee);
#else
        out[0] = a, out[1] = b;
#endif
    }
}

#elif LANES == 1
INLINE void load_transposed(vec *out, const char *base, const int64_t *offset) {
    *out = load(base + *offset);
}

#else
#define ZIP_2(k) k, k + LANES
#define ZIP_4(k) ZIP_2(k), ZIP_2(k + 1)
#define ZIP_8(k) ZIP_4(k), ZIP_4(k + 2)
#define ZIP_16(k) ZIP_8(k), ZIP_8(k + 4)
#if LANES == 2
#define ZIP_LANES ZIP_2
#elif LANES == 4
#define ZIP_LANES ZIP_4
#elif LANES == 8
#define ZIP_LANES ZIP_8
#else
#define ZIP_LANES ZIP_16
#endif
#ifdef __clang__
#define ZIP(a, b, k) __builtin_shufflevector(a, b, ZIP_LANES(k))
#else
#define ZIP(a, b, k) __builtin_shuffle(a, b, (mask){ZIP_LANES(k)})
#endif

/* log2(LANES) perfect shuffles make a transpose. */
INLINE void load_transposed(vec *out, const char *base, const int64_t *offset) {
    vec r[LANES], zipped[LANES];
    UNROLL
    for (int l = 0; l < LANES; l++)
        r[l] = load(base + offset[l]);
    UNROLL
    for (int pass = 0; pass < __builtin_ctz(LANES); pass++) {
        UNROLL
        for (int l = 0; l < LANES / 2; l++) {
            zipped[2 * l] = ZIP(r[l], r[l + LANES / 2], 0);
            zipped[2 * l + 1] = ZIP(r[l], r[l + LANES / 2], LANES / 2);
        }
        UNROLL
        for (int l = 0; l < LANES; l++)
            r[l] = zipped[l];
    }
    UNROLL
    for (int l = 0; l < LANES; l++)
        out[l] = r[l];
}
#endif

/* total[k] = the sum of v[k]'s lanes, for a constant `count`: cheaper than one at a time. */
INLINE void lane_sums(real *total, const vec *v, int count) {
    int64_t offset[LANES];
    int k = 0;
    UNROLL
    for (int l = 0; l < LANES; l++)
        offset[l] = l * sizeof(vec);
    for (; k + LANES <= count; k += LANES) {
        vec columns[LANES];
        load_transposed(columns, (const char *)(v + k), offset);
        UNROLL
        for (int l = 1; l < LANES; l++)
            columns[0] += columns[l];
        memcpy(total + k, columns, sizeof(vec));
    }
    for (; k < count; k++)
        total[k] = (real)lane_sum(v[k]);
}
