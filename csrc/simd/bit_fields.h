/* Vectors of 32-bit integers, as decoders need them: reading packed numbers, and running sums.
 * Each function ends with a plain loop, which says what it does and serves any other processor. */
#pragma once
#include "vector.h"

#if FQ_VECTOR_BYTES == 64 && defined(__AVX512F__)
#define WORDS_AVX512
#elif FQ_VECTOR_BYTES == 32 && defined(__AVX2__)
#define WORDS_AVX2
#elif FQ_VECTOR_BYTES == 16 && defined(__SSE2__)
#define WORDS_SSE2
#elif FQ_VECTOR_BYTES == 16 && defined(__aarch64__)
#define WORDS_NEON
#endif

INLINE bits load_words(const void *from) { return (bits)load(from); }
INLINE void store_words(void *to, bits v) { memcpy(to, &v, sizeof v); }
INLINE bits same_words(uint32_t x) { return x + (bits){0}; }

INLINE bits lane_indices(void) {
    static const uint32_t indices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load_words(indices);
}

/* The `width` bits, up to 32, that begin `skip` bits after the top of the first byte. */
INLINE uint32_t bit_field(const uint8_t *bytes, unsigned skip, unsigned width) {
    uint64_t word;
    memcpy(&word, bytes + skip / 8, sizeof word);
    return (uint32_t)(__builtin_bswap64(word) >> 1 >> (63 - skip % 8 - width) &
                      (((uint64_t)1 << width) - 1));
}

/* How many bytes bit_fields may read. */
enum { BIT_FIELDS_REACH = FQ_VECTOR_BYTES + 8 };

/* LANES such numbers in a row. `skip` is below 8. */
INLINE bits bit_fields(const uint8_t *bytes, unsigned skip, unsigned width) {
#if defined(WORDS_AVX512) || defined(WORDS_AVX2) || defined(WORDS_NEON)
    /* Each number lies in two neighbouring big-endian words. One vector must hold them all. */
    if (__builtin_expect(7 + LANES * width <= 32 * LANES, 1)) {
        const bits stored = load_words(bytes), start = lane_indices() * width + skip;
        const bits word = start >> 5, shift = start & 31, unused = same_words(32 - width);
#if defined(WORDS_AVX512)
        const bits left = (bits)_mm512_rol_epi32((__m512i)stored, 8);
        const bits right = (bits)_mm512_ror_epi32((__m512i)stored, 8);
        const __m512i words = (__m512i)(right ^ ((left ^ right) & 0x00ff00ff));
        const __m512i high = _mm512_permutexvar_epi32((__m512i)word, words);
        const __m512i low = _mm512_permutexvar_epi32((__m512i)(word + 1), words);
        const __m512i top =
            _mm512_sllv_epi32(high, (__m512i)shift) | _mm512_srlv_epi32(low, (__m512i)(32 - shift));
        return (bits)_mm512_srlv_epi32(top, (__m512i)unused);
#elif defined(WORDS_AVX2)
        const bits reversal = (lane_indices() & 3) * 0x04040404 + 0x00010203;
        const __m256i words = _mm256_shuffle_epi8((__m256i)stored, (__m256i)reversal);
        const __m256i high = _mm256_permutevar8x32_epi32(words, (__m256i)word);
        const __m256i low = _mm256_permutevar8x32_epi32(words, (__m256i)(word + 1));
        const __m256i top =
            _mm256_sllv_epi32(high, (__m256i)shift) | _mm256_srlv_epi32(low, (__m256i)(32 - shift));
        return (bits)_mm256_srlv_epi32(top, (__m256i)unused);
#else
        const bits places = word * 0x04040404 + 0x00010203;
        const uint8x16_t high = vqtbl1q_u8((uint8x16_t)stored, (uint8x16_t)places);
        const uint8x16_t low = vqtbl1q_u8((uint8x16_t)stored, (uint8x16_t)(places + 0x04040404));
        const uint32x4_t top = vshlq_u32((uint32x4_t)high, (int32x4_t)shift) |
                               vshlq_u32((uint32x4_t)low, (int32x4_t)(shift - 32));
        return (bits)vshlq_u32(top, (int32x4_t)-unused);
#endif
    }
#elif defined(WORDS_SSE2)
    /* SSE2 shifts all lanes alike, so each 64-bit half takes two numbers and then parts them. */
    if (__builtin_expect(width <= 28, 1)) {
        uint64_t first, second;
        const unsigned later = skip + 2 * width;
        memcpy(&first, bytes, sizeof first);
        memcpy(&second, bytes + later / 8, sizeof second);
        const __m128i pairs = _mm_set_epi64x((int64_t)(__builtin_bswap64(second) << later % 8),
                                             (int64_t)(__builtin_bswap64(first) << skip));
        const __m128i odd = _mm_sll_epi64(pairs, _mm_cvtsi32_si128((int)width));
        const __m128i tops = _mm_srli_epi64(pairs, 32) | (odd & _mm_set_epi32(-1, 0, -1, 0));
        return (bits)_mm_srl_epi32(tops, _mm_cvtsi32_si128(32 - (int)width));
    }
#endif
    bits v = {0};
    for (int l = 0; l < LANES; l++)
        v[l] = bit_field(bytes, skip + l * width, width);
    return v;
}

/* LANES bytes, one in each lane. */
INLINE bits widened_bytes(const uint8_t *bytes) {
#if defined(WORDS_AVX512)
    return (bits)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)bytes));
#elif defined(WORDS_AVX2)
    return (bits)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)bytes));
#elif defined(WORDS_SSE2)
    int32_t four;
    memcpy(&four, bytes, sizeof four);
    const __m128i zero = _mm_setzero_si128();
    return (bits)_mm_unpacklo_epi16(_mm_unpacklo_epi8(_mm_cvtsi32_si128(four), zero), zero);
#elif defined(WORDS_NEON)
    uint32_t four;
    memcpy(&four, bytes, sizeof four);
    return (bits)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(four))));
#else
    bits v = {0};
    for (int l = 0; l < LANES; l++)
        v[l] = bytes[l];
    return v;
#endif
}

/* Each lane's sum with all the lanes before it, modulo 2^32. */
INLINE bits lane_totals(bits v) {
#if defined(WORDS_AVX512)
    const __m512i zero = _mm512_setzero_si512();
    v += (bits)_mm512_slli_epi64((__m512i)v, 32);
    v += (bits)_mm512_maskz_shuffle_epi32(0xcccc, (__m512i)v, (_MM_PERM_ENUM)0x55);
    v += (bits)_mm512_maskz_permutexvar_epi32(0xf0f0, (__m512i)((lane_indices() & 8) + 3),
                                              (__m512i)v);
    v += (bits)_mm512_mask_permutexvar_epi32(zero, 0xff00, (__m512i)same_words(7), (__m512i)v);
#elif defined(WORDS_AVX2)
    v += (bits)_mm256_slli_si256((__m256i)v, 4);
    v += (bits)_mm256_slli_si256((__m256i)v, 8);
    const __m256i halves = _mm256_shuffle_epi32((__m256i)v, 0xff);
    v += (bits)_mm256_permute2x128_si256(halves, halves, 0x08);
#elif defined(WORDS_SSE2)
    v += (bits)_mm_slli_si128((__m128i)v, 4);
    v += (bits)_mm_slli_si128((__m128i)v, 8);
#elif defined(WORDS_NEON)
    v += (bits)vextq_u32(vdupq_n_u32(0), (uint32x4_t)v, 3);
    v += (bits)vextq_u32(vdupq_n_u32(0), (uint32x4_t)v, 2);
#else
    for (int l = 1; l < LANES; l++)
        v[l] += v[l - 1];
#endif
    return v;
}

/* The last lane, in every lane. */
INLINE bits last_lane(bits v) {
#if defined(WORDS_AVX512)
    return (bits)_mm512_permutexvar_epi32((__m512i)same_words(15), (__m512i)v);
#elif defined(WORDS_AVX2)
    return (bits)_mm256_permutevar8x32_epi32((__m256i)v, (__m256i)same_words(7));
#else
    return same_words(v[LANES - 1]);
#endif
}

/* The running sum of `steps`, continued from `total`, which is the same in every lane. */
INLINE bits running_sum(bits steps, bits *total) {
    const bits own = lane_totals(steps), sums = own + *total;
    *total += last_lane(own);
    return sums;
}

/* (x * scale + offset) * factor for signed x, worked out in float64 and then rounded. */
INLINE vec scaled_in_double(mask x, double scale, double offset, double factor) {
#if defined(WORDS_AVX512)
    const __m512d low = _mm512_cvtepi32_pd(_mm512_castsi512_si256((__m512i)x));
    const __m512d high = _mm512_cvtepi32_pd(_mm512_extracti64x4_epi64((__m512i)x, 1));
    const __m256 first = _mm512_cvtpd_ps((low * scale + offset) * factor);
    const __m256 second = _mm512_cvtpd_ps((high * scale + offset) * factor);
    return _mm512_insertf32x8(_mm512_castps256_ps512(first), second, 1);
#elif defined(WORDS_AVX2)
    const __m256d low = _mm256_cvtepi32_pd(_mm256_castsi256_si128((__m256i)x));
    const __m256d high = _mm256_cvtepi32_pd(_mm256_extracti128_si256((__m256i)x, 1));
    return _mm256_set_m128(_mm256_cvtpd_ps((high * scale + offset) * factor),
                           _mm256_cvtpd_ps((low * scale + offset) * factor));
#else
    typedef double wide __attribute__((vector_size(2 * FQ_VECTOR_BYTES)));
    return __builtin_convertvector((__builtin_convertvector(x, wide) * scale + offset) * factor,
                                   vec);
#endif
}

/* The first lanes of `v`, in order, in the lanes where `present` is 1. The others are arbitrary. */
INLINE bits spread_lanes(bits v, bits present) {
    const bits source = (lane_totals(present) - present);
#if defined(WORDS_AVX512)
    return (bits)_mm512_permutexvar_epi32((__m512i)source, (__m512i)v);
#elif defined(WORDS_AVX2)
    return (bits)_mm256_permutevar8x32_epi32((__m256i)v, (__m256i)source);
#else
    bits spread = {0};
    for (int l = 0; l < LANES; l++)
        spread[l] = v[source[l]];
    return spread;
#endif
}
