/* Read groups of points from arrays of any layout and type into vectors, one point a lane.
 *
 * An ensemble is too many streams for the hardware's prefetcher, so whoever reads rows also
 * prefetches them for a later group. The processor tracks only a few dozen misses at once, so a
 * kernel with many rows does best to read a few, work on them, and then read more. */
#pragma once
#include "../fastuq.h"
#include "../simd/transpose.h"
#include "arena.h"

/* A source prefetches about AHEAD_BYTES in all, and from 2 to 16 cache lines along a row. */
enum { AHEAD_BYTES = 48 << 10, LEAST_LINES_AHEAD = 2, MOST_LINES_AHEAD = 16 };

INLINE void prefetch(uintptr_t address) { __builtin_prefetch((const void *)address, 0, 2); }

static int64_t point_count(const fq_grid *grid) {
    int64_t points = 1;
    for (int64_t d = 0; d < grid->ndim; d++)
        points *= grid->shape[d];
    return points;
}

static int64_t offset_of(const fq_grid *grid, const int64_t *stride, int64_t point) {
    int64_t offset = 0;
    for (int64_t d = grid->ndim - 1; d >= 0; point /= grid->shape[d--])
        offset += point % grid->shape[d] * stride[d];
    return offset;
}

#define FOR_EACH_TYPE(DO)                                                                          \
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

/* Convert `count` values, `stride` bytes apart. */
static void convert(real *to, const char *from, fq_type type, int64_t stride, int64_t count) {
    if (type == REAL_TYPE && stride == sizeof(real)) {
        memcpy(to, from, count * sizeof(real));
        return;
    }
#define CONVERT(code, ctype)                                                                       \
    if (type == code)                                                                              \
        for (int64_t k = 0; k < count; k++) {                                                      \
            ctype value;                                                                           \
            memcpy(&value, from + k * stride, sizeof value);                                       \
            to[k] = (real)value;                                                                   \
        }
    FOR_EACH_TYPE(CONVERT)
}

/* One array's values at a point, as `rows` rows: models x members x components. */
typedef struct {
    const fq_array *array;
    const fq_grid *grid;
    int64_t rows, *row_offset;
    int64_t run;          /* Rows come in runs of this many adjacent reals. */
    int64_t length, step; /* Points come in lines of this many, this many bytes apart. */
    uintptr_t ahead;      /* From a value to the one that is prefetched with it. */

    /* The current group. */
    const char *data;
    int64_t lane[LANES]; /* Offsets from `data`. Spare lanes repeat the last live one. */
    int64_t left, turn;  /* The points from its first to the end of their line; its number. */
    bool packed;         /* The lanes' values are adjacent. */
    bool adjacent;       /* They are also reals. */
} source;

/* `folds` is that of the job, or null for an array without components. */
static source open_source(arena *a, const fq_array *array, const fq_grid *grid, int64_t models,
                          int64_t members, int64_t components, const fq_grid *folds) {
    source s = {array, grid, .rows = models * members * components, .run = 1, .length = 1};
    const int64_t fold_count = folds ? point_count(folds) : 1;
    const int64_t size[3] = {models, members, components / fold_count};
    for (int axis = 2; axis >= (fold_count > 1 ? 2 : 0) && array->type == REAL_TYPE; axis--) {
        if (size[axis] > 1 && array->inner[axis] != s.run * (int64_t)sizeof(real))
            break;
        s.run *= size[axis];
    }
    s.step = grid->ndim ? array->stride[grid->ndim - 1] : 0;
    for (int64_t d = grid->ndim - 1; d >= 0 && array->stride[d] == s.step * s.length; d--)
        s.length *= grid->shape[d];
    const int64_t lines = AHEAD_BYTES / CACHE_LINE / s.rows;
    const int64_t bytes = CACHE_LINE * least(most(lines, LEAST_LINES_AHEAD), MOST_LINES_AHEAD);
    s.ahead = s.step * (s.run >= LANES ? 2 * LANES : bytes / (int64_t)sizeof(real));

    int64_t *to = s.row_offset = take(a, s.rows, sizeof(int64_t));
    for (int64_t m = 0; to && m < models; m++)
        for (int64_t n = 0; n < members; n++)
            for (int64_t fold = 0; fold < fold_count; fold++) {
                int64_t first = m * array->inner[0] + n * array->inner[1] +
                                (folds ? offset_of(folds, array->fold_stride, fold) : 0);
                for (int64_t c = 0; c < size[2]; c++)
                    *to++ = first + c * array->inner[2];
            }
    return s;
}

OUTLINE void seek(source *s, int64_t point, int64_t live) {
    const int64_t first = offset_of(s->grid, s->array->stride, point);
    s->data = s->array->data + first;
    s->left = s->length - point % s->length;
    s->packed = true;
    for (int64_t l = 0, left = s->left, offset = 0; l < LANES; l++) {
        s->lane[l] = offset;
        s->packed &= offset == l * TYPE_BYTES[s->array->type];
        if (l + 1 < live && --left > 0)
            offset += s->step;
        else if (l + 1 < live)
            offset = offset_of(s->grid, s->array->stride, point + l + 1) - first, left = s->length;
    }
    s->adjacent = s->packed && s->array->type == REAL_TYPE;
    if (live < LANES)
        s->left = 0;
}

/* Move to the group of `live` points from `point` on, which follows the last one if any. */
INLINE void advance(source *s, int64_t point, int64_t live) {
    s->turn++;
    if (live == LANES && s->left >= 2 * LANES)
        s->left -= LANES, s->data += LANES * s->step;
    else
        seek(s, point, live);
}

/* Groups that share a cache line take turns at its rows. Transposed reads prefetch by themselves.
 */
INLINE void prefetch_rows(const source *s, int64_t first, int64_t end) {
    if (s->step == 0 || llabs(s->step) > 8)
        return;
    const int64_t sharing = CACHE_LINE / sizeof(vec);
    const uintptr_t at = (uintptr_t)s->data + s->ahead;
    const int64_t *offset = s->row_offset;
#pragma GCC unroll 4
    for (int64_t r = first + (s->turn & (sharing - 1)); r < end; r += sharing)
        prefetch(at + offset[r]);
}

OUTLINE void read_scattered(vec *to, const source *s, int64_t first, int64_t end) {
#define READ(code, ctype)                                                                          \
    if (s->array->type == code)                                                                    \
        for (int64_t r = first; r < end; r++) {                                                    \
            const char *from = s->data + s->row_offset[r];                                         \
            ctype value;                                                                           \
            real *lanes = (real *)(to + r - first);                                                \
            UNROLL                                                                                 \
            for (int l = 0; l < LANES; l++)                                                        \
                memcpy(&value, from + s->lane[l], sizeof value), lanes[l] = (real)value;           \
        }
    FOR_EACH_TYPE(READ)
}

/* Adjacent values of another type. Narrow integers go by way of int32, which has instructions. */
OUTLINE void read_packed(vec *to, const source *s, int64_t first, int64_t end) {
    typedef int32_t whole __attribute__((vector_size(LANES * 4)));
    const char *data = s->data;
    const int64_t *offset = s->row_offset + first;
#define WIDEN(code, ctype)                                                                         \
    if (s->array->type == code)                                                                    \
        for (int64_t k = 0; k < end - first; k++) {                                                \
            ctype values __attribute__((vector_size(LANES * sizeof(ctype))));                      \
            memcpy(&values, data + offset[k], sizeof values);                                      \
            to[k] = sizeof(ctype) < 4                                                              \
                        ? __builtin_convertvector(__builtin_convertvector(values, whole), vec)     \
                        : __builtin_convertvector(values, vec);                                    \
        }
    FOR_EACH_TYPE(WIDEN)
}

OUTLINE void read_transposed(vec *to, const source *s, int64_t first, int64_t end) {
    for (int64_t r = first, stop; r < end; r = stop) {
        stop = least(end, (r / s->run + 1) * s->run);
        if (stop - r < LANES) {
            read_scattered(to + r - first, s, r, stop);
            continue;
        }
        const char *from = s->data + s->row_offset[r];
        for (int64_t k = 0; k < stop - r; k += LANES) {
            const int64_t at = least(k, stop - r - LANES);
            if (k * sizeof(real) % CACHE_LINE == 0)
                for (int l = 0; l < LANES; l++)
                    prefetch((uintptr_t)from + s->ahead + s->lane[l] + at * sizeof(real));
            load_transposed(to + r - first + at, from + at * sizeof(real), s->lane);
        }
    }
}

/* Put rows [first, end) of the current group in `to`. */
INLINE void read_rows(vec *to, const source *s, int64_t first, int64_t end) {
    if (s->adjacent) {
        const char *data = s->data;
        const int64_t *offset = s->row_offset + first;
#pragma GCC unroll 4
        for (int64_t k = 0; k < end - first; k++)
            to[k] = load(data + offset[k]);
    } else if (s->packed && LANES > 1) {
        read_packed(to, s, first, end);
    } else if (s->run >= LANES && LANES > 1) {
        read_transposed(to, s, first, end);
    } else {
        read_scattered(to, s, first, end);
    }
}
