/* The vocabulary on a CPU, for vector.h. Arithmetic and comparisons are the compiler's vector
 * extensions. */
#pragma once

#define LANES (FQ_VECTOR_BYTES * 8 / FQ_BITS)

typedef real vec __attribute__((vector_size(FQ_VECTOR_BYTES)));
typedef integer mask __attribute__((vector_size(FQ_VECTOR_BYTES))); /* All ones or zero a lane. */
typedef natural bits __attribute__((vector_size(FQ_VECTOR_BYTES)));

#define INLINE static inline __attribute__((always_inline))
#define OUTLINE static __attribute__((noinline))
#ifdef __clang__
#define UNROLL _Pragma("unroll")
#else
#define UNROLL _Pragma("GCC unroll 64")
#endif
#define UNROLL_BY(times) PRAGMA(GCC unroll times)

#if FQ_VECTOR_BYTES == 64 && defined(__AVX512F__)
#define X86(name) BY_PRECISION(_mm512_##name##_ps, _mm512_##name##_pd)
#define SIGNS(v) BY_PRECISION(_mm512_movepi32_mask, _mm512_movepi64_mask)((__m512i)(v))
#elif FQ_VECTOR_BYTES == 32 && defined(__AVX2__)
#define X86(name) BY_PRECISION(_mm256_##name##_ps, _mm256_##name##_pd)
#elif FQ_VECTOR_BYTES == 16 && defined(__SSE2__)
#define X86(name) BY_PRECISION(_mm_##name##_ps, _mm_##name##_pd)
#elif FQ_VECTOR_BYTES == 16 && defined(__aarch64__)
#define NEON(name) BY_PRECISION(name##_f32, name##_f64)
#include <arm_neon.h>
#endif
#ifdef X86
#include <immintrin.h>
#endif

/* Keep two vectors in registers here, and the steps that made them in the order written. Left to
 * itself, the compiler moves a long network's loads and sums so that it spills twice as much. */
#if defined(X86)
#define PIN(a, b) __asm__ volatile("" : "+v"(a), "+v"(b))
#elif defined(NEON)
#define PIN(a, b) __asm__ volatile("" : "+w"(a), "+w"(b))
#else
#define PIN(a, b)
#endif

INLINE void prefetch(uintptr_t address) { __builtin_prefetch((const void *)address, 0, 3); }

/* Fetch the place of a later group's results, given this group's. Among the members' many streams,
 * the hardware loses track of these, and stores that wait for memory hold up the next group. */
INLINE void prefetch_results(const void *place, int bytes) {
    for (int at = 0; at < bytes; at += 64)
        __builtin_prefetch((const void *)((uintptr_t)place + 512 + at), 1, 3);
}

#define ZERO ((vec){0})
#define NONE ((mask){0})
INLINE vec splat(real x) { return x - ZERO; }

INLINE vec load(const void *from) {
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

/* Evenly spaced rows, `stride` bytes apart. Rows that are only prefetched need not exist. */
typedef struct {
    uintptr_t base, stride;
} row_places;

INLINE row_places rows_in(const vec *x) { return (row_places){(uintptr_t)x, sizeof(vec)}; }
INLINE uintptr_t row_at(row_places x, int64_t k) { return x.base + k * x.stride; }
INLINE vec load_row(row_places x, int64_t k) { return load((const void *)row_at(x, k)); }
INLINE row_places rows_from(row_places x, int64_t k) {
    return (row_places){row_at(x, k), x.stride};
}

/* Row k's place, in straight-line code that asks for each of k = 0, 1, 2, ... in turn. One addition
 * serves three rows. Without the barrier, the compiler computes every place first and spills them.
 */
INLINE uintptr_t walk_to_row(row_places *x, int k) {
    if (k > 0 && k % 3 == 0)
        x->base = row_at(*x, 3);
    __asm__ volatile("" : "+r"(x->base));
    return row_at(*x, k % 3);
}

INLINE bits to_bits(vec a) { return (bits)a; }
INLINE vec from_bits(bits a) { return (vec)a; }

INLINE vec keep(mask m, vec a) { return (vec)(m & (mask)a); }

INLINE vec choose(mask m, vec a, vec b) {
#if defined(X86) && FQ_VECTOR_BYTES == 32
    return X86(blendv)(b, a, (vec)m);
#else
    return (vec)((m & (mask)a) | (~m & (mask)b));
#endif
}

INLINE vec vabs(vec a) { return (vec)((bits)a & (~(natural)0 >> 1)); }
/* Comparisons are false for NaN. GCC 12 crashes on SSE2 masks from the operators. */
#if defined(X86) && FQ_VECTOR_BYTES == 16
INLINE mask below(vec a, vec b) { return (mask)X86(cmplt)(a, b); }
INLINE mask equal(vec a, vec b) { return (mask)X86(cmpeq)(a, b); }
#elif defined(X86) && FQ_VECTOR_BYTES == 32
INLINE mask below(vec a, vec b) { return (mask)X86(cmp)(a, b, _CMP_LT_OQ); }
INLINE mask equal(vec a, vec b) { return (mask)X86(cmp)(a, b, _CMP_EQ_OQ); }
#else
INLINE mask below(vec a, vec b) { return (mask)(a < b); }
INLINE mask equal(vec a, vec b) { return (mask)(a == b); }
#endif

/* If `a` is a quiet NaN, these give `b`, which must be a number. */
INLINE vec vmin(vec a, vec b) {
#ifdef X86
    return X86(min)(a, b);
#else
    return LANES == 1 ? splat(a[0] < b[0] ? a[0] : b[0]) : choose(below(a, b), a, b);
#endif
}

INLINE vec vmax(vec a, vec b) {
#ifdef X86
    return X86(max)(a, b);
#else
    return LANES == 1 ? splat(a[0] > b[0] ? a[0] : b[0]) : choose(below(b, a), a, b);
#endif
}

/* `count`, with 1 added where a < b. */
INLINE mask count_below(mask count, vec a, vec b) {
#if defined(X86) && FQ_VECTOR_BYTES == 64
    const __mmask16 less = BY_PRECISION(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)(a, b, _CMP_LT_OQ);
    const __m512i n = (__m512i)count, all = (__m512i)~NONE;
    return (mask)BY_PRECISION(_mm512_mask_sub_epi32, _mm512_mask_sub_epi64)(n, less, n, all);
#else
    return count - below(a, b);
#endif
}

/* x - y where x is a number, which adds 1 to `count`, and 0 where it is NaN. */
INLINE vec difference_if_number(vec x, vec y, mask *count) {
#if defined(X86) && FQ_VECTOR_BYTES == 64
    const __mmask16 number = BY_PRECISION(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)(x, x, _CMP_ORD_Q);
    const __m512i n = (__m512i)*count, all = (__m512i)~NONE;
    *count = (mask)BY_PRECISION(_mm512_mask_sub_epi32, _mm512_mask_sub_epi64)(n, number, n, all);
    return X86(maskz_sub)(number, x, y);
#else
    const mask number = equal(x, x);
    *count -= number;
    return keep(number, x - y);
#endif
}

/* a b + c, fused where the instruction set can. No kernel's accuracy relies on that. */
INLINE vec vfma(vec a, vec b, vec c) {
#if defined(X86) && FQ_VECTOR_BYTES > 16
    return X86(fmadd)(a, b, c);
#elif defined(NEON)
    return NEON(vfmaq)(c, a, b);
#else
    return a * b + c;
#endif
}

/* sign(x) in fewer instructions, scaled or shifted. mean_sign undoes that for a weighted mean. */
#define STEP_HEIGHT BY_PRECISION(0x1p-100f, 0x1p-900)
INLINE vec sign_step(vec x) {
#if defined(X86) && FQ_VECTOR_BYTES == 64
    return X86(range)(x, splat(STEP_HEIGHT), 2); /* The lesser magnitude, with the sign of x. */
#else
    return vmin(vmax(x, splat(-STEP_HEIGHT)), splat(STEP_HEIGHT));
#endif
}
INLINE vec mean_sign(vec mean_step) { return mean_step * (1 / STEP_HEIGHT); }

INLINE vec vsqrt(vec a) {
#if defined(X86)
    return X86(sqrt)(a);
#elif defined(NEON)
    return NEON(vsqrtq)(a);
#else
    for (int l = 0; l < LANES; l++)
        a[l] = BY_PRECISION(sqrtf, sqrt)(a[l]);
    return a;
#endif
}

INLINE bool any(mask m) {
#if defined(X86) && FQ_VECTOR_BYTES < 64
    return X86(movemask)((vec)m) != 0;
#elif defined(X86)
    return SIGNS(m) != 0;
#else
    integer found = 0;
    for (int l = 0; l < LANES; l++)
        found |= m[l];
    return found != 0;
#endif
}

INLINE double lane_sum(vec a) {
    real total = 0;
    for (int l = 0; l < LANES; l++)
        total += a[l];
    return total;
}

/* For counts from 0 up. Most instruction sets can neither convert nor compare 64-bit integers. */
INLINE vec to_real(mask counts) {
#if FQ_BITS == 32
    return __builtin_convertvector(counts, vec);
#else
    return (vec)(counts | (mask)splat(0x1p52)) - 0x1p52;
#endif
}

INLINE vec lane_numbers(void) {
    vec v = ZERO;
    for (int l = 0; l < LANES; l++)
        v[l] = (real)l;
    return v;
}
