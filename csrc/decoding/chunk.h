/* Unshuffle, swap, mask and scale. Numbers pass through tiles that stay in the first-level cache.
 * Every loop covers a whole tile, so that the compiler vectorises it without a remainder. */
#pragma once
#include "../simd/vector.h"
#include "interface.h"

enum { TILE = 512 };
#define EACH(i) for (int i = 0; i < TILE; i++)

static const natural NAN_BITS = BY_PRECISION(0x7fc00000, 0x7ff8000000000000);

typedef union {
    _Alignas(64) uint8_t u8[8 * TILE];
    uint16_t u16[4 * TILE];
    uint32_t u32[2 * TILE];
    uint64_t u64[TILE];
    int8_t i8[TILE];
    int16_t i16[TILE];
    int32_t i32[TILE];
    int64_t i64[TILE];
    float f32[TILE];
    double f64[TILE];
    real value[TILE];
    natural bits[TILE];
} tile;

/* Byte b of number i is planes[b * stride + i]. The stride is negative to swap the bytes. */
static void interleave(const uint8_t *restrict planes, int64_t stride, int width,
                       uint8_t *restrict to) {
#define BYTE(b, width) to[width * i + b] = planes[b * stride + i]
    if (width == 2)
        EACH(i) BYTE(0, 2), BYTE(1, 2);
    else if (width == 4)
        EACH(i) BYTE(0, 4), BYTE(1, 4), BYTE(2, 4), BYTE(3, 4);
    else
        EACH(i) {
            BYTE(0, 8), BYTE(1, 8), BYTE(2, 8), BYTE(3, 8);
            BYTE(4, 8), BYTE(5, 8), BYTE(6, 8), BYTE(7, 8);
        }
}

static void swap_bytes(int width, tile *numbers) {
    if (width == 2)
        EACH(i) numbers->u16[i] = __builtin_bswap16(numbers->u16[i]);
    else if (width == 4)
        EACH(i) numbers->u32[i] = __builtin_bswap32(numbers->u32[i]);
    else if (width == 8)
        EACH(i) numbers->u64[i] = __builtin_bswap64(numbers->u64[i]);
}

/* Numbers `first` to `first + used` of `count`, in this machine's byte order. */
static void load_tile(const fq_packing *p, const uint8_t *stored, int64_t count, int64_t first,
                      int used, tile *numbers) {
    if (!p->shuffled || p->width == 1) {
        memcpy(numbers, stored + first * p->width, (size_t)used * p->width);
        if (p->swapped)
            swap_bytes(p->width, numbers);
        return;
    }
    const uint8_t *planes = stored + first + (p->swapped ? (p->width - 1) * count : 0);
    const int64_t stride = p->swapped ? -count : count;
    if (used == TILE)
        interleave(planes, stride, p->width, numbers->u8);
    else
        for (int b = 0; b < p->width; b++)
            for (int i = 0; i < used; i++)
                numbers->u8[p->width * i + b] = planes[b * stride + i];
}

static void convert(fq_type type, const tile *restrict numbers, tile *restrict to) {
#define CASE(TYPE, field)                                                                          \
    case TYPE:                                                                                     \
        EACH(i) to->value[i] = (real)numbers->field[i];                                            \
        break
    switch (type) {
        CASE(FQ_F32, f32);
        CASE(FQ_F64, f64);
        CASE(FQ_I8, i8);
        CASE(FQ_I16, i16);
        CASE(FQ_I32, i32);
        CASE(FQ_I64, i64);
        CASE(FQ_U8, u8);
        CASE(FQ_U16, u16);
        CASE(FQ_U32, u32);
        CASE(FQ_U64, u64);
    default: /* The caller widens any other type. */
        break;
    }
}

static void mask_tile(real lower, real upper, real fill, tile *t) {
    EACH(i) {
        const real x = t->value[i];
        const natural missing = -(natural)((x < lower) | (x > upper) | (x == fill));
        t->bits[i] = (t->bits[i] & ~missing) | (NAN_BITS & missing);
    }
}

/* Numbers strictly between these two are valid, and no fill. */
typedef struct {
    real low, high;
} safe_range;

static safe_range safe_range_of(const fq_packing *p) {
    safe_range safe = {(real)p->lower, (real)p->upper};
    for (int k = 0; k < p->fill_count; k++) {
        const real fill = (real)p->fills[k];
        if (fill <= 0 && fill > safe.low)
            safe.low = fill;
        if (fill > 0 && fill < safe.high)
            safe.high = fill;
    }
    return safe;
}

/* Whether a whole tile of floats needs no masking. Most need none. */
static int is_safe(safe_range safe, const void *values) {
    natural doubtful = 0;
    EACH(i) {
        real x;
        memcpy(&x, (const char *)values + i * sizeof x, sizeof x);
        doubtful |= -(natural)((x <= safe.low) | (x >= safe.high));
    }
    return !doubtful;
}

static void mask_and_scale(const fq_packing *p, safe_range safe, tile *t) {
    const real scale = (real)p->scale, offset = (real)p->offset;
    if (!is_safe(safe, t)) {
        for (int k = 0; k < p->fill_count; k++)
            mask_tile((real)p->lower, (real)p->upper, (real)p->fills[k], t);
        if (!p->fill_count)
            mask_tile((real)p->lower, (real)p->upper, (real)__builtin_nan(""), t);
    }
    if (scale != 1)
        EACH(i) t->value[i] *= scale;
    if (offset != 0)
        EACH(i) t->value[i] += offset;
}

static void unpack_chunk(const fq_packing *p, const char *stored, char *out, int64_t count) {
    tile numbers = {0}, converted;
    const int is_converted = p->bits && p->type != (FQ_BITS == 32 ? FQ_F32 : FQ_F64);
    const size_t out_width = p->bits ? sizeof(real) : (size_t)p->width;
    tile *values = is_converted ? &converted : &numbers;
    const int only_masks =
        stored == out && p->bits && !is_converted && !p->swapped && p->scale == 1 && p->offset == 0;
    const safe_range safe = safe_range_of(p);
    for (int64_t first = 0; first < count; first += TILE) {
        const int used = count - first < TILE ? (int)(count - first) : TILE;
        if (only_masks && used == TILE && is_safe(safe, stored + first * out_width))
            continue;
        load_tile(p, (const uint8_t *)stored, count, first, used, &numbers);
        if (is_converted)
            convert(p->type, &numbers, values);
        if (p->bits)
            mask_and_scale(p, safe, values);
        memcpy(out + first * out_width, values, used * out_width);
    }
}
