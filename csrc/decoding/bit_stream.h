/* Reading untrusted bytes as a stream of bits, the highest bit of each byte first.
 *
 * The decoders reach the bytes only through `bytes_at`, which is safe at any position: past the
 * end, the stream reads as zeros. So a decoder may read first and ask `holds` afterwards. */
#pragma once
#include "../simd/bit_fields.h"

typedef struct {
    const uint8_t *start;
    int64_t size;
} byte_range;

/* How many bytes may be read from what `bytes_at` returns. */
enum { REACH = 72 };
_Static_assert((int)BIT_FIELDS_REACH <= REACH, "a vector of numbers must lie within reach");

/* A copy of a stream's last bytes, and then zeros. */
typedef struct {
    uint8_t bytes[2 * REACH];
} stream_tail;

typedef struct {
    const uint8_t *start, *tail;
    uint64_t tail_from; /* The first byte that is read from the tail. */
    uint64_t bit_count;
} bit_stream;

INLINE bit_stream stream_of(byte_range data, stream_tail *tail) {
    const int64_t tail_from = most(data.size - REACH, 0);
    memset(tail, 0, sizeof *tail);
    memcpy(tail, data.start + tail_from, (size_t)(data.size - tail_from));
    return (bit_stream){data.start, tail->bytes, (uint64_t)tail_from, 8 * (uint64_t)data.size};
}

INLINE bool holds(const bit_stream *s, uint64_t bit_count) { return bit_count <= s->bit_count; }

/* The byte that holds bit number `at`, and those after it. */
INLINE const uint8_t *bytes_at(const bit_stream *s, uint64_t at) {
    if (__builtin_expect(at / 8 < s->tail_from, 1))
        return s->start + at / 8;
    return s->tail + least((int64_t)(at / 8 - s->tail_from), REACH);
}

/* One number of up to 32 bits. */
INLINE uint32_t number_at(const bit_stream *s, uint64_t at, unsigned width) {
    return bit_field(bytes_at(s, at), at % 8, width);
}

/* LANES numbers of up to 32 bits. */
INLINE bits numbers_at(const bit_stream *s, uint64_t at, unsigned width) {
    return bit_fields(bytes_at(s, at), at % 8, width);
}

/* `count` numbers of up to 32 bits. `to` needs room for a whole number of vectors. */
INLINE void read_numbers(const bit_stream *s, uint64_t at, unsigned width, int count,
                         uint32_t *to) {
    for (int i = 0; i < count; i += LANES, at += LANES * width)
        store_words(to + i, numbers_at(s, at, width));
}
