/* The last steps of every GRIB packing: from whole numbers to values, and onto the bitmap's points.
 * Numbers arrive in batches that stay in the first-level cache. */
#pragma once
#include "bit_stream.h"
#include "interface.h"

/* What a decoder is given. It writes `count` values. */
typedef struct {
    byte_range data;
    int64_t count;
    unsigned width; /* In bits: of each number, or in complex packing of each group's reference. */
    fq_grib_scale scale;
} grib_field;

/* In a batch that may have gaps, this number is a missing value. */
static const uint32_t GAP = 0x80000000;

INLINE vec with_nan(mask missing, vec values) { return choose(missing, splat(NAN), values); }

typedef enum { IN_SINGLE, IN_DOUBLE } arithmetic;

INLINE void scale_in(arithmetic kind, bool has_gaps, fq_grib_scale scale, const uint32_t *numbers,
                     int count, float *out) {
    const float binary = (float)scale.binary, reference = (float)scale.reference;
    for (int i = 0; i < count; i += LANES) {
        const bits x = load_words(numbers + i);
        vec values = kind == IN_SINGLE
                         ? to_real((mask)x) * binary + reference
                         : scaled_in_double((mask)x, scale.binary, scale.reference, scale.decimal);
        if (has_gaps)
            values = with_nan((mask)(x == GAP), values);
        if (i + LANES <= count)
            store_words(out + i, (bits)values);
        else
            for (int l = 0; l < count - i; l++)
                out[i + l] = values[l];
    }
}

/* Whether float32 gives the same bits: the product is then exact, and only the sum is rounded. */
INLINE bool suits_single(fq_grib_scale scale, unsigned width) {
    return width <= 24 && scale.decimal == 1 && scale.binary >= 0x1p-126 &&
           scale.binary <= 0x1p100 && (float)scale.reference == scale.reference;
}

/* Write the values of `count` numbers of `width` bits. `numbers` is read in whole vectors. */
OUTLINE void write_values(fq_grib_scale scale, unsigned width, bool has_gaps,
                          const uint32_t *numbers, int count, float *out) {
    if (width == 32) /* Vectors convert only signed numbers. */
        for (int i = 0; i < count; i++)
            out[i] = (float)((numbers[i] * scale.binary + scale.reference) * scale.decimal);
    else if (has_gaps)
        scale_in(IN_DOUBLE, true, scale, numbers, count, out);
    else if (suits_single(scale, width))
        scale_in(IN_SINGLE, false, scale, numbers, count, out);
    else
        scale_in(IN_DOUBLE, false, scale, numbers, count, out);
}

/* Simple packing: the numbers follow each other, all of one width, after `skip` bits. */
static fq_grib_status unpack_simple(const grib_field *field, unsigned skip, float *out) {
    enum { BATCH = 512 };
    _Alignas(64) uint32_t numbers[BATCH];
    stream_tail tail;
    const bit_stream stream = stream_of(field->data, &tail);
    const unsigned width = field->width;
    if (!holds(&stream, skip + (uint64_t)field->count * width))
        return FQ_GRIB_DAMAGED;
    if (width > 32)
        return FQ_GRIB_DECLINED;
    for (int64_t done = 0; done < field->count; done += BATCH) {
        const int count = (int)least(BATCH, field->count - done);
        read_numbers(&stream, skip + (uint64_t)done * width, width, count, numbers);
        write_values(field->scale, width, false, numbers, count, out + done);
    }
    return FQ_GRIB_OK;
}

/* How many of a bitmap's first `points` bits are set. */
static int64_t count_present(byte_range bitmap, int64_t points) {
    stream_tail tail;
    const bit_stream stream = stream_of(bitmap, &tail);
    int64_t count = 0;
    for (int64_t at = 0; at < points; at += 32)
        count += __builtin_popcount(number_at(&stream, at, (unsigned)least(32, points - at)));
    return count;
}

/* Move the values, which are the last `count` of `out`, forward to the bitmap's points, and put NaN
 * at the others. `count` is what count_present gave, so no value is overwritten before it moves. */
static void spread_over_bitmap(byte_range bitmap, int64_t points, int64_t count, float *out) {
    stream_tail tail;
    const bit_stream stream = stream_of(bitmap, &tail);
    int64_t from = points - count, to = 0;
    for (; from + LANES <= points && to < from; to += LANES) {
        const bits present = numbers_at(&stream, to, 1);
        const vec values = (vec)spread_lanes(load_words(out + from), present);
        store_words(out + to, (bits)with_nan((mask)(present - 1), values));
        from += lane_totals(present)[LANES - 1];
    }
    for (; to < from; to++)
        out[to] = number_at(&stream, to, 1) ? out[from++] : NAN;
}
