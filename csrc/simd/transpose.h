/* load_tile transposes TILE values from each lane's place: out[k][l] is the k-th value at
 * base + offset[l]. */
#pragma once
#include "vector.h"

#if defined(X86) && FQ_VECTOR_BYTES > 16
/* Shuffles within 16 bytes are cheap, so the loads do the crossing. */
enum { TILE = 16 / sizeof(real) };

INLINE vec load_pieces(const char *base, const int64_t *offset) {
#define PIECE(k) _mm_loadu_ps((const float *)(base + offset[k * TILE]))
#if FQ_VECTOR_BYTES == 32
    return (vec)_mm256_insertf128_ps(_mm256_castps128_ps256(PIECE(0)), PIECE(1), 1);
#else
    __m512 v = _mm512_insertf32x4(_mm512_castps128_ps512(PIECE(0)), PIECE(1), 1);
    return (vec)_mm512_insertf32x4(_mm512_insertf32x4(v, PIECE(2), 2), PIECE(3), 3);
#endif
}

INLINE void load_tile(vec *out, const char *base, const int64_t *offset) {
    vec r[TILE];
    UNROLL
    for (int l = 0; l < TILE; l++)
        r[l] = load_pieces(base, offset + l);
    vec a = X86(unpacklo)(r[0], r[1]), b = X86(unpackhi)(r[0], r[1]);
#if FQ_BITS == 32
    vec c = X86(unpacklo)(r[2], r[3]), d = X86(unpackhi)(r[2], r[3]);
    out[0] = X86(shuffle)(a, c, 0x44), out[1] = X86(shuffle)(a, c, 0xee);
    out[2] = X86(shuffle)(b, d, 0x44), out[3] = X86(shuffle)(b, d, 0xee);
#else
    out[0] = a, out[1] = b;
#endif
}

#elif LANES == 1
enum { TILE = 1 };
INLINE void load_tile(vec *out, const char *base, const int64_t *offset) {
    *out = load(base + *offset);
}

#else
enum { TILE = LANES };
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
INLINE void load_tile(vec *out, const char *base, const int64_t *offset) {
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
        UNROLL
        for (int l = 0; l < LANES; l += TILE)
            load_tile(columns + l, (const char *)(v + k) + l * sizeof(real), offset);
        UNROLL
        for (int l = 1; l < LANES; l++)
            columns[0] += columns[l];
        memcpy(total + k, columns, sizeof(vec));
    }
    for (; k < count; k++)
        total[k] = (real)lane_sum(v[k]);
}
