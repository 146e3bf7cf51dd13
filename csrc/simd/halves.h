/* float16 and bfloat16, held as their bits. Rounding is to the nearest, and ties go to even. */
#pragma once
#include "vector.h"

INLINE float float_from_bits(uint32_t pattern) {
    float value;
    memcpy(&value, &pattern, sizeof value);
    return value;
}

INLINE uint32_t float_to_bits(float value) {
    uint32_t pattern;
    memcpy(&pattern, &value, sizeof pattern);
    return pattern;
}

/* Shift the last `places` bits out, with rounding. */
INLINE uint32_t round_off(uint32_t pattern, int places) {
    return (pattern + (1u << (places - 1)) - 1 + (pattern >> places & 1)) >> places;
}

INLINE float from_half(uint16_t half) {
#if defined(__CUDA_ARCH__)
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
#elif defined(__F16C__)
    return _cvtsh_ss(half);
#else
    const uint32_t size = half & 0x7fff, rebias = (127 - 15) << 23;
    const uint32_t moved = (size << 13) + (size < 0x7c00 ? rebias : 2 * rebias);
    const float value = size < 0x400 ? (float)size * 0x1p-24f : float_from_bits(moved);
    return half >> 15 ? -value : value;
#endif
}

INLINE uint16_t to_half(float value) {
#if defined(__CUDA_ARCH__)
    uint16_t half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
#elif defined(__F16C__)
    return _mm_extract_epi16(_mm_cvtps_ph(_mm_set_ss(value), _MM_FROUND_TO_NEAREST_INT), 0);
#else
    const float size = fabsf(value);
    uint32_t half = round_off(float_to_bits(size) - ((127 - 15) << 23), 13);
    if (size < 0x1p-14f) /* Subnormal. The last place of 1/2 is worth as much as that of these. */
        half = float_to_bits(size + 0.5f) - float_to_bits(0.5f);
    half = size < 65520 ? half : size == size ? 0x7c00 : 0x7e00;
    return (uint16_t)(half | (float_to_bits(value) >> 16 & 0x8000));
#endif
}

INLINE float from_bfloat(uint16_t half) { return float_from_bits((uint32_t)half << 16); }

INLINE uint16_t to_bfloat(float value) {
    return (uint16_t)(value == value ? round_off(float_to_bits(value), 16) : 0x7fc0);
}
