/* Complex packing, with and without spatial differences: GRIB 2's data templates 7.2 and 7.3.
 *
 * The numbers come in groups, each with its own reference, width and length. Those are listed
 * first, and then come the numbers, less their groups' references. With spatial differences, the
 * numbers are first or second differences between the points that are not missing. */
#pragma once
#include "grib_values.h"

typedef struct {
    int64_t groups;
    unsigned missing_kinds; /* The greatest 0, 1 or 2 numbers of any width are missing values. */
    unsigned least_width, width_bits;
    uint32_t least_length, length_step, last_length;
    unsigned length_bits;
    int order;            /* Of the differences: 0, 1 or 2. */
    unsigned start_bytes; /* The size of each number with which differences start, up to 8. */
} complex_options;

/* Sums are taken modulo 2^32. They are exact while every step fits in an int32_t and every result
 * in SUM_BITS bits, since a result that had wrapped would not. Other fields are declined. */
enum { SUM_BITS = 30 };

typedef struct {
    bits value, slope;
    uint32_t first_steps[2]; /* What stands in for the first `order` numbers that are present. */
    int started;             /* How many of them have been used. */
    bool is_exact;
} differences;

/* Returns the bits that are set in any result. */
INLINE uint32_t add_up_as(int order, bool has_gaps, differences *d, uint32_t *numbers, int count) {
    bits value = d->value, slope = d->slope, seen = {0};
    for (int i = 0; i < count; i += LANES) {
        bits x = load_words(numbers + i);
        const bits present = has_gaps ? (bits)(x != GAP) : ~(bits){0};
        if (order == 2)
            x = running_sum(x & present, &slope);
        if (order >= 1)
            x = running_sum(x & present, &value);
        seen |= x & present;
        store_words(numbers + i, (x & present) | (GAP & ~present));
    }
    d->value = value, d->slope = slope;
    uint32_t all = 0;
    for (int l = 0; l < LANES; l++)
        all |= seen[l];
    return all;
}

/* Undo the differences of a batch, and write its values. Only the last batch may end within a
 * vector, and then the rest of that vector holds gaps. */
OUTLINE void finish_batch(const grib_field *field, const complex_options *options, differences *d,
                          uint32_t *numbers, int count, float *out) {
    for (int i = 0; d->started < options->order && i < count; i++)
        if (numbers[i] != GAP)
            numbers[i] = d->first_steps[d->started++];
    const bool has_gaps = options->missing_kinds || count % LANES;
#define ADD_UP(order)                                                                              \
    (has_gaps ? add_up_as(order, true, d, numbers, count)                                          \
              : add_up_as(order, false, d, numbers, count))
    const uint32_t seen = options->order == 2 ? ADD_UP(2) : options->order ? ADD_UP(1) : ADD_UP(0);
    d->is_exact &= seen >> SUM_BITS == 0;
    write_values(field->scale, seen >> 24 ? SUM_BITS : 24, has_gaps, numbers, count, out);
}

/* Read the first values into `d`. Returns the least difference, which has a sign bit. */
static int64_t read_start(const bit_stream *s, const complex_options *options, differences *d) {
    uint64_t start[3] = {0};
    const unsigned size = options->start_bytes;
    for (int n = 0; n <= options->order; n++)
        for (unsigned byte = 0; byte < size; byte++)
            start[n] = start[n] << 8 | number_at(s, 8 * (n * size + byte), 8);
    const uint64_t sign = size ? (uint64_t)1 << (8 * size - 1) : 0, minimum = start[options->order];
    start[options->order] = 0;
    d->is_exact &= (start[0] | start[1] | (minimum & ~sign) >> 1) >> SUM_BITS == 0;
    d->first_steps[0] = (uint32_t)start[0];
    d->first_steps[1] = (uint32_t)(start[1] - 2 * start[0]);
    const int64_t magnitude = (int64_t)(minimum & ~sign & INT32_MAX);
    return minimum & sign ? -magnitude : magnitude;
}

enum { GROUPS_AT_ONCE = 256, COMPLEX_BATCH = 1024 };

/* Most groups are short. A fixed number of values at a time spares a mispredicted branch. */
enum { GROUP_STEP = LANES >= 8 ? 2 * LANES : 8 };

INLINE fq_grib_status unpack_groups(bool has_gaps, const grib_field *field,
                                    const complex_options *options, float *out) {
    const complex_options o = *options;
    _Alignas(64) uint32_t numbers[COMPLEX_BATCH + 2 * GROUP_STEP] = {0};
    uint32_t references[GROUPS_AT_ONCE], widths[GROUPS_AT_ONCE], lengths[GROUPS_AT_ONCE];
    stream_tail tail;
    const bit_stream stream = stream_of(field->data, &tail), *s = &stream;
    differences d = {.is_exact = field->width <= 32};
    const int64_t minimum = o.order ? read_start(s, options, &d) : 0;

    const uint64_t references_at = o.order ? 8 * o.start_bytes * (o.order + 1) : 0;
    const uint64_t widths_at = references_at + round_up(o.groups * field->width, 8);
    const uint64_t lengths_at = widths_at + round_up(o.groups * o.width_bits, 8);
    uint64_t at = lengths_at + round_up(o.groups * o.length_bits, 8);
    const unsigned reference_bits = (unsigned)least(field->width, 32);
    const int64_t missing_reference = ((int64_t)1 << reference_bits) - o.missing_kinds;
    uint64_t left = (uint64_t)field->count;
    int64_t filled = 0, highest = 0;

    for (int64_t first = 0; first < o.groups; first += GROUPS_AT_ONCE) {
        const int groups = (int)least(GROUPS_AT_ONCE, o.groups - first);
        read_numbers(s, references_at + first * field->width, reference_bits, groups, references);
        read_numbers(s, widths_at + first * o.width_bits, o.width_bits, groups, widths);
        read_numbers(s, lengths_at + first * o.length_bits, o.length_bits, groups, lengths);
        for (int g = 0; g < groups; g++) {
            uint64_t width = (uint64_t)o.least_width + widths[g];
            uint64_t length = o.least_length + (uint64_t)o.length_step * lengths[g];
            if (first + g == o.groups - 1)
                length = o.last_length;
            if (length > left || width > 64)
                return FQ_GRIB_DAMAGED;
            left -= length;
            if (width > 32) { /* Go on, so that only a field with sound groups is declined. */
                at += length * width, d.is_exact = false;
                continue;
            }
            const int64_t span = (int64_t)1 << width, base = minimum + references[g];
            /* A group without numbers is missing if its reference is. */
            const uint32_t missing_from =
                width ? (uint32_t)(span - o.missing_kinds) : references[g] < missing_reference;
            highest = most(highest, base + span);
            do {
                UNROLL
                for (int i = 0; i < GROUP_STEP; i += LANES) {
                    const bits x = numbers_at(s, at + i * width, (unsigned)width);
                    const bits missing = has_gaps ? (bits)(x >= missing_from) : (bits){0};
                    store_words(numbers + filled + i,
                                ((x + (uint32_t)base) & ~missing) | (GAP & missing));
                }
                const int64_t used = least((int64_t)length, GROUP_STEP);
                filled += used, length -= used, at += used * width;
                if (filled >= COMPLEX_BATCH) {
                    finish_batch(field, options, &d, numbers, COMPLEX_BATCH, out);
                    memcpy(numbers, numbers + COMPLEX_BATCH, GROUP_STEP * sizeof *numbers);
                    filled -= COMPLEX_BATCH, out += COMPLEX_BATCH;
                }
            } while (length);
        }
    }
    if (left || !holds(s, at))
        return FQ_GRIB_DAMAGED;
    store_words(numbers + filled, same_words(GAP));
    finish_batch(field, options, &d, numbers, (int)filled, out);
    return d.is_exact && highest <= INT32_MAX ? FQ_GRIB_OK : FQ_GRIB_DECLINED;
}

static fq_grib_status unpack_complex(const grib_field *field, const complex_options *options,
                                     float *out) {
    if (options->groups > field->count || field->width > 64 || options->width_bits > 32 ||
        options->length_bits > 32 || options->start_bytes > 8)
        return FQ_GRIB_DAMAGED;
    return options->missing_kinds ? unpack_groups(true, field, options, out)
                                  : unpack_groups(false, field, options, out);
}
