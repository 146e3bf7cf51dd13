/* Load values of any of the engine's types as reals. */
#pragma once
#include "../fastuq.h"
#include "halves.h"

/* A float16 or bfloat16 is held as its bits. */
#define FOR_EACH_TYPE(DO)                                                                          \
    DO(FQ_F16, uint16_t)                                                                           \
    DO(FQ_BF16, uint16_t)                                                                          \
    DO(FQ_F32, float)                                                                              \
    DO(FQ_F64, double)                                                                             \
    DO(FQ_I8, int8_t)                                                                              \
    DO(FQ_I16, int16_t)                                                                            \
    DO(FQ_I32, int32_t)                                                                            \
    DO(FQ_I64, int64_t)                                                                            \
    DO(FQ_U8, uint8_t)                                                                             \
    DO(FQ_U16, uint16_t)                                                                           \
    DO(FQ_U32, uint32_t)                                                                           \
    DO(FQ_U64, uint64_t)

#define SIZE_OF(code, ctype) [code] = sizeof(ctype),
static const int64_t TYPE_BYTES[] = {FOR_EACH_TYPE(SIZE_OF)};

INLINE double load_one(const char *from, fq_type type) {
#define LOAD_ONE(code, ctype)                                                                      \
    if (type == code) {                                                                            \
        ctype value;                                                                               \
        memcpy(&value, from, sizeof value);                                                        \
        if (code == FQ_BF16)                                                                       \
            return from_bfloat((uint16_t)value);                                                   \
        return code == FQ_F16 ? from_half((uint16_t)value) : (double)value;                        \
    }
    FOR_EACH_TYPE(LOAD_ONE)
    return 0;
}

/* LANES adjacent values. `type` is a constant. */
INLINE vec load_adjacent(const char *from, fq_type type) {
#if defined(X86) && FQ_VECTOR_BYTES > 16 && defined(__F16C__)
    /* Compilers split these conversions into pieces. Each goes by way of 32 bits a lane. */
#if LANES == 16
#define BY_LANES(name) _mm512_##name
    __m256i shorts;
#elif LANES == 8
#define BY_LANES(name) _mm256_##name
    __m128i shorts;
#else
#define BY_LANES(name) _mm_##name
    __m128i shorts = {0};
#endif
#if FQ_BITS == 32
#define FROM_FLOATS(v) (v)
#else
#define FROM_FLOATS(v) X86(cvtps)(v)
#endif
    if (type == FQ_F16) {
        memcpy(&shorts, from, 2 * LANES);
        vec widened = FROM_FLOATS(BY_LANES(cvtph_ps)(shorts));
        __asm__("" : "+v"(widened)); /* Or Clang compares the halves themselves, one by one. */
        return widened;
    }
    if (type == FQ_I16 || type == FQ_U16) {
        memcpy(&shorts, from, 2 * LANES);
        return X86(cvtepi32)(type == FQ_I16 ? BY_LANES(cvtepi16_epi32)(shorts)
                                            : BY_LANES(cvtepu16_epi32)(shorts));
    }
    if (type == FQ_I8 || type == FQ_U8) {
        __m128i bytes = {0};
        memcpy(&bytes, from, LANES);
        return X86(cvtepi32)(type == FQ_I8 ? BY_LANES(cvtepi8_epi32)(bytes)
                                           : BY_LANES(cvtepu8_epi32)(bytes));
    }
    if (type == FQ_F32)
        return FROM_FLOATS(BY_LANES(loadu_ps)((const float *)from));
#endif
    vec v;
    for (int l = 0; l < LANES; l++)
        v[l] = (real)load_one(from + l * TYPE_BYTES[type], type);
    return v;
}

/* Convert `count` values, `stride` bytes apart. */
static inline void convert(real *to, const char *from, fq_type type, int64_t stride,
                           int64_t count) {
    if (type == REAL_TYPE && stride == sizeof(real)) {
        memcpy(to, from, count * sizeof(real));
        return;
    }
#define CONVERT(code, ctype)                                                                       \
    if (type == code) {                                                                            \
        int64_t k = 0;                                                                             \
        for (; stride == sizeof(ctype) && k + LANES <= count; k += LANES) {                        \
            const vec v = load_adjacent(from + k * stride, code);                                  \
            memcpy(to + k, &v, sizeof v);                                                          \
        }                                                                                          \
        for (; k < count; k++)                                                                     \
            to[k] = (real)load_one(from + k * stride, code);                                       \
    }
    FOR_EACH_TYPE(CONVERT)
}

/* Half the lanes of a vector of floats fill one of doubles. */
#if FQ_BITS == 32
enum { HALVES = LANES > 1 ? 2 : 1, HALF = LANES / HALVES };
typedef double wide_half __attribute__((vector_size(HALF * sizeof(double))));
typedef int64_t wide_mask __attribute__((vector_size(HALF * sizeof(double))));

/* `which` is a constant. */
INLINE wide_half widen_half(vec v, int which) {
#if defined(X86) && FQ_VECTOR_BYTES == 64
    return _mm512_cvtps_pd(which ? _mm512_extractf32x8_ps(v, 1) : _mm512_castps512_ps256(v));
#elif defined(X86) && FQ_VECTOR_BYTES == 32
    return _mm256_cvtps_pd(which ? _mm256_extractf128_ps(v, 1) : _mm256_castps256_ps128(v));
#else
    wide_half wide;
    for (int l = 0; l < HALF; l++)
        wide[l] = v[which * HALF + l];
    return wide;
#endif
}

INLINE wide_half wide_fma(wide_half a, wide_half b, wide_half c) {
#if defined(X86) && FQ_VECTOR_BYTES == 64
    return _mm512_fmadd_pd(a, b, c);
#elif defined(X86) && FQ_VECTOR_BYTES == 32
    return _mm256_fmadd_pd(a, b, c);
#else
    return a * b + c;
#endif
}

INLINE vec narrow_halves(const wide_half *halves) {
#if defined(X86) && FQ_VECTOR_BYTES == 64
    const __m512 low = _mm512_castps256_ps512(_mm512_cvtpd_ps(halves[0]));
    return _mm512_insertf32x8(low, _mm512_cvtpd_ps(halves[1]), 1);
#elif defined(X86) && FQ_VECTOR_BYTES == 32
    return _mm256_set_m128(_mm256_cvtpd_ps(halves[1]), _mm256_cvtpd_ps(halves[0]));
#else
    vec v;
    for (int l = 0; l < LANES; l++)
        v[l] = (float)((const double *)halves)[l];
    return v;
#endif
}
#endif
