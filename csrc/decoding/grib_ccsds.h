/* CCSDS packing: the adaptive Rice code of CCSDS 121.0-B, for unsigned samples.
 *
 * Samples are coded in blocks, and each block says which of four codes it uses. With the predictor,
 * what is coded is each sample's difference from the one before, mapped to a number from 0 up. A
 * reference interval is a run of blocks whose first sample is given in full. Its blocks are counted
 * in segments of 64, which no run of zero blocks crosses, so a segment is decoded at a time. */
#pragma once
#include "grib_values.h"

typedef struct {
    int block_size;      /* In samples: 8, 16, 32 or 64. */
    int interval_blocks; /* At least 1. */
    bool has_predictor;
} ccsds_options;

enum { SEGMENT_BLOCKS = 64, LARGEST_BLOCK = 64 };

/* A unary code is as many zeros as its number, and then a one. If the stream ends first, `at` is
 * left beyond its end. */
INLINE uint32_t read_unary(const bit_stream *s, uint64_t *at) {
    const uint64_t start = *at;
    uint32_t word;
    while (!(word = number_at(s, *at, 32))) {
        *at += 32;
        if (!holds(s, *at))
            return 0;
    }
    *at += __builtin_clz(word) + 1;
    return (uint32_t)least((int64_t)(*at - 1 - start), INT32_MAX);
}

/* For each value of a byte: how many bits are set, and their places from the top, a byte each. */
#define BIT(byte, place) ((byte) >> (7 - (place)) & 1)
#define PUT(byte, place, later) ((later) << 8 * BIT(byte, place) | (place) * BIT(byte, place))
#define PLACES(b)                                                                                  \
    PUT(b, 0, PUT(b, 1, PUT(b, 2, PUT(b, 3, PUT(b, 4, PUT(b, 5, PUT(b, 6, PUT(b, 7, 0ull))))))))
#define ONES(b)                                                                                    \
    (BIT(b, 0) + BIT(b, 1) + BIT(b, 2) + BIT(b, 3) + BIT(b, 4) + BIT(b, 5) + BIT(b, 6) + BIT(b, 7))
#define EACH_4(F, b) F(b), F(b + 1), F(b + 2), F(b + 3)
#define EACH_16(F, b) EACH_4(F, b), EACH_4(F, b + 4), EACH_4(F, b + 8), EACH_4(F, b + 12)
#define EACH_64(F, b) EACH_16(F, b), EACH_16(F, b + 16), EACH_16(F, b + 32), EACH_16(F, b + 48)
#define EACH_BYTE(F) EACH_64(F, 0), EACH_64(F, 64), EACH_64(F, 128), EACH_64(F, 192)
static const uint64_t PLACES_OF_ONES[256] = {EACH_BYTE(PLACES)};
static const uint8_t COUNT_OF_ONES[256] = {EACH_BYTE(ONES)};

/* A place must fit in a byte. An encoder chooses codes that take about two bits each. */
enum { SCANNED_BYTES = 32, USUAL_BYTES = 12 };

INLINE size_t note_ones(unsigned byte, int index, uint8_t *places) {
    const uint64_t own = PLACES_OF_ONES[byte] + index * 0x0808080808080808u;
    memcpy(places, &own, sizeof own);
    return COUNT_OF_ONES[byte];
}

/* List the places of the ones, skipping `skip` bits. Says whether `count` of them were found. */
INLINE bool find_ones(const uint8_t *bytes, unsigned skip, size_t count, uint8_t *places) {
    size_t found = note_ones(bytes[0] & 0xff >> skip, 0, places);
    UNROLL
    for (int i = 1; i < USUAL_BYTES; i++) /* Always as many, since a test would be mispredicted. */
        found += note_ones(bytes[i], i, places + found);
    for (int i = USUAL_BYTES; found < count && i < SCANNED_BYTES; i++)
        found += note_ones(bytes[i], i, places + found);
    return found >= count;
}

/* Split samples: each one's high part in unary, and then each one's `low_bits` low bits. `places`
 * is scratch. Returns the position after the block. */
INLINE uint64_t read_split(const bit_stream *s, uint64_t at, unsigned low_bits, int count,
                           uint8_t *places, uint32_t *to) {
    places[0] = (uint8_t)(at % 8 - 1);
    if (__builtin_expect(find_ones(bytes_at(s, at), at % 8, count, places + 1), 1)) {
        at = at / 8 * 8 + places[count] + 1;
        for (int i = 0; i < count; i += LANES) {
            const bits high = (widened_bytes(places + i + 1) - widened_bytes(places + i) - 1) & 255;
            store_words(to + i, high << low_bits | numbers_at(s, at + i * low_bits, low_bits));
        }
    } else {
        for (int i = 0; i < count; i++)
            to[i] = read_unary(s, &at) << low_bits;
        for (int i = 0; i < count; i++)
            to[i] |= number_at(s, at + i * low_bits, low_bits);
    }
    return at + count * low_bits;
}

/* The second extension: a pair (a, b) has the unary code of (a + b) (a + b + 1) / 2 + b. */
INLINE uint64_t read_pairs(const bit_stream *s, uint64_t at, int count, uint32_t *to) {
    for (int i = 0; i < count; i += 2) {
        uint32_t second = read_unary(s, &at), sum = 0;
        while (second > sum)
            second -= ++sum;
        to[i] = sum - second, to[i + 1] = second;
    }
    return at;
}

/* The length of a run of zero blocks, where `left` blocks remain of the segment. */
INLINE uint32_t read_zero_run(const bit_stream *s, uint64_t *at, int left) {
    enum { REST_OF_SEGMENT = 4 };
    const uint32_t code = read_unary(s, at);
    return code == REST_OF_SEGMENT ? (uint32_t)left : code + (code < REST_OF_SEGMENT);
}

/* Read the blocks that hold `count` numbers, of a segment of `blocks` blocks. With `has_reference`,
 * the first number is a sample in full. Says whether the blocks were sound. */
OUTLINE bool read_segment(bit_stream stream, uint64_t *position, unsigned width, int block_size,
                          int blocks, int count, bool has_reference, uint32_t *numbers) {
    const bit_stream *s = &stream;
    const unsigned id_bits = width > 16 ? 5 : width > 8 ? 4 : 3, uncoded = (1u << id_bits) - 1;
    uint8_t places[1 + 8 * USUAL_BYTES + LARGEST_BLOCK] = {0};
    uint64_t at = *position;
    uint32_t reference = 0;
    for (int block = 0, given = has_reference; block * block_size < count; block++, given = 0) {
        uint32_t *to = numbers + block * block_size;
        const uint32_t head = number_at(s, at, id_bits + 1), id = head >> 1;
        at += id_bits + !id;
        if (given)
            reference = number_at(s, at, width), at += width;
        if (id == uncoded) {
            read_numbers(s, at, width, block_size - given, to + given);
            at += (block_size - given) * width;
        } else if (id) {
            at = read_split(s, at, id - 1, block_size - given, places, to + given);
        } else if (head & 1) {
            at = read_pairs(s, at, block_size, to);
        } else {
            const uint32_t run = read_zero_run(s, &at, blocks - block);
            if (run > (uint32_t)(blocks - block))
                return false;
            memset(to, 0, run * block_size * sizeof *to);
            block += run - 1;
        }
    }
    if (has_reference)
        numbers[0] = reference;
    *position = at;
    return holds(s, at);
}

/* The sample after `before`, from its mapped difference. Differences alternate in sign, 0, -1, 1,
 * -2, ..., while both signs would stay between 0 and `top`, and then go on in the one that does. */
INLINE uint32_t next_sample(uint32_t before, uint32_t mapped, uint32_t top) {
    const uint32_t size = mapped / 2 + mapped % 2;
    uint32_t sample = before + (mapped >> 1 ^ -(mapped & 1));
    sample = size > top - before ? top - mapped : sample;
    return size > before ? mapped : sample;
}

/* Turn mapped differences into samples, in place. Says whether all were possible. */
OUTLINE bool undo_prediction(uint32_t *numbers, int count, uint32_t top, uint32_t *last) {
    bits total = same_words(*last);
    uint32_t seen = 0;
    for (int i = 0; i < count; i += LANES) {
        /* Away from the limits, the samples are a running sum. A step of either sign stays within
         * them if the sample and its mirror image about the one before have no bit above `top`. */
        const bits mapped = load_words(numbers + i), steps = mapped >> 1 ^ -(mapped & 1);
        const uint32_t start = total[0];
        const bits samples = running_sum(steps, &total), mirrored = samples - 2 * steps;
        const bits beyond = (samples | mirrored | mapped) & ~top;
        if (LANES > 1 && top < 1u << 31 && i + LANES <= count && !any((mask)(beyond != 0))) {
            store_words(numbers + i, samples);
            continue;
        }
        uint32_t sample = start;
        for (int j = i; j < least(i + LANES, count); j++) {
            seen |= numbers[j];
            numbers[j] = sample = next_sample(sample, numbers[j], top);
        }
        total = same_words(sample);
    }
    *last = total[0];
    return seen <= top;
}

INLINE bool are_at_most(uint32_t top, const uint32_t *numbers, int count) {
    uint32_t seen = 0;
    for (int i = 0; i < count; i++)
        seen |= numbers[i];
    return seen <= top;
}

/* The field's width is from 1 to 32. */
static fq_grib_status unpack_ccsds(const grib_field *field, ccsds_options options, float *out) {
    _Alignas(64) uint32_t numbers[SEGMENT_BLOCKS * LARGEST_BLOCK + LANES] = {0};
    stream_tail tail;
    const bit_stream stream = stream_of(field->data, &tail);
    const uint32_t top = UINT32_MAX >> (32 - field->width);
    uint64_t at = 0;
    uint32_t last = 0;
    int block = 0; /* Within the reference interval. */
    for (int64_t done = 0; done < field->count;) {
        const int blocks = (int)least(SEGMENT_BLOCKS, options.interval_blocks - block);
        const int count = (int)least(blocks * options.block_size, field->count - done);
        const bool has_reference = options.has_predictor && block == 0;
        if (!read_segment(stream, &at, field->width, options.block_size, blocks, count,
                          has_reference, numbers))
            return FQ_GRIB_DAMAGED;
        if (has_reference)
            last = numbers[0], numbers[0] = 0;
        if (options.has_predictor ? !undo_prediction(numbers, count, top, &last)
                                  : !are_at_most(top, numbers, count))
            return FQ_GRIB_DAMAGED;
        write_values(field->scale, field->width, false, numbers, count, out + done);
        done += count;
        block = (block + blocks) % options.interval_blocks;
    }
    return FQ_GRIB_OK;
}
