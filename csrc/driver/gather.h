/* Read groups of points from arrays of any layout and type into vectors, one point a lane.
 *
 * An ensemble is too many streams for the hardware's prefetcher, so whoever reads rows also
 * prefetches them for a later group. The processor tracks only a few dozen misses at once, so a
 * kernel with many rows does best to read a few, work on them, and then read more. */
#pragma once
#include "../fastuq.h"
#include "../simd/convert.h"
#include "../simd/transpose.h"
#include "arena.h"

/* A source prefetches about AHEAD_BYTES in all, and from 2 to 16 cache lines along a row. */
enum { AHEAD_BYTES = 24 << 10, LEAST_LINES_AHEAD = 2, MOST_LINES_AHEAD = 16 };
/* A line of points is short if all its rows fit in this part of the second-level cache. */
enum { SHORT_LINE_BYTES = 160 << 10 };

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

/* One array's values at a point, as `rows` rows: models x members x components. */
typedef struct {
    const fq_array *array;
    const fq_grid *grid;
    int64_t rows, *row_offset;
    int64_t run;          /* Rows come in runs of this many adjacent values. */
    int64_t length, step; /* Points come in lines of this many, this many bytes apart. */
    uintptr_t ahead;      /* From a value to the one that is prefetched with it. */
    /* [row]: places that together cover a group, less `ahead`. Null if no such places do. */
    const int64_t *cover;
    int64_t cover_stride; /* From the place for one member to that for the next. */

    /* The current group. */
    const char *data;
    int64_t lane[LANES]; /* Offsets from `data`. Spare lanes repeat the last live one. */
    int64_t left, turn;  /* The points from its first to the end of their line; its number. */
    bool uniform;        /* The lanes share one value. */
    bool packed;         /* The lanes' values are adjacent. */
    bool adjacent;       /* They are also reals. */
} source;

/* `folds` is that of the job, or null for an array without components. */
static source open_source(arena *a, const fq_array *array, const fq_grid *grid, int64_t models,
                          int64_t members, int64_t components, const fq_grid *folds) {
    source s = {array, grid, .rows = models * members * components, .run = 1, .length = 1};
    const int64_t fold_count = folds ? point_count(folds) : 1;
    const int64_t size[3] = {models, members, components / fold_count};
    for (int axis = 2; axis >= (fold_count > 1 ? 2 : 0); axis--) {
        if (size[axis] > 1 && array->inner[axis] != s.run * TYPE_BYTES[array->type])
            break;
        s.run *= size[axis];
    }
    s.step = grid->ndim ? array->stride[grid->ndim - 1] : 0;
    int64_t outer = grid->ndim - 1; /* Becomes the axis that leads from one line to the next. */
    for (; outer >= 0 && array->stride[outer] == s.step * s.length; outer--)
        s.length *= grid->shape[outer];
    const int64_t lines = AHEAD_BYTES / CACHE_LINE / s.rows;
    const int64_t bytes = CACHE_LINE * least(most(lines, LEAST_LINES_AHEAD), MOST_LINES_AHEAD);
    s.ahead = s.step * (s.run >= LANES ? 2 * LANES : bytes / TYPE_BYTES[array->type]);
    /* What lies beyond the end of a short line, as in a crop, is never read. The next line is. */
    const int64_t line_bytes = llabs(s.step) * s.length;
    if (outer >= 0 && array->stride[outer] && line_bytes && line_bytes * s.rows <= SHORT_LINE_BYTES)
        s.ahead = array->stride[outer] * (1 + llabs((int64_t)s.ahead) / line_bytes);

    int64_t *to = s.row_offset = take(a, s.rows, sizeof(int64_t));
    for (int64_t m = 0; to && m < models; m++)
        for (int64_t n = 0; n < members; n++)
            for (int64_t fold = 0; fold < fold_count; fold++) {
                int64_t first = m * array->inner[0] + n * array->inner[1] +
                                (folds ? offset_of(folds, array->fold_stride, fold) : 0);
                for (int64_t c = 0; c < size[2]; c++)
                    *to++ = first + c * array->inner[2];
            }

    const int64_t size_of = TYPE_BYTES[array->type];
    if (s.step != 0 && llabs(s.step) <= 8) {
        s.cover = s.row_offset, s.cover_stride = array->inner[1];
    } else if (s.run == s.rows && s.step == s.rows * size_of) { /* A group is one stretch. */
        s.cover = to = take(a, s.rows, sizeof(int64_t));
        s.cover_stride = LANES * size_of;
        for (int64_t r = 0; to && r < s.rows; r++)
            to[r] = r * s.cover_stride;
    }
    return s;
}

OUTLINE void seek(source *s, int64_t point, int64_t live) {
    const int64_t first = offset_of(s->grid, s->array->stride, point);
    s->data = s->array->data + first;
    s->left = s->length - point % s->length;
    s->uniform = s->packed = true;
    for (int64_t l = 0, left = s->left, offset = 0; l < LANES; l++) {
        s->lane[l] = offset;
        s->uniform &= offset == 0;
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

/* The current group's members where they lie, for a source of one model and one component. */
INLINE row_places rows_here(const source *s) {
    return (row_places){(uintptr_t)s->data, s->array->inner[1]};
}

/* What a sort of one model's members, from `row` on, should prefetch in place of prefetch_rows. */
INLINE row_places rows_ahead(const source *s, int64_t row) {
    const uintptr_t here = (uintptr_t)s->data;
    return s->cover ? (row_places){here + s->ahead + s->cover[row], s->cover_stride}
                    : (row_places){here, 0};
}

/* Groups that share a cache line take turns at its rows. Without a cover, transposed reads
 * prefetch.
 */
INLINE void prefetch_rows(const source *s, int64_t first, int64_t end) {
    if (!s->cover)
        return;
    const int64_t sharing = CACHE_LINE / sizeof(vec);
    const uintptr_t at = (uintptr_t)s->data + s->ahead;
    const int64_t *offset = s->cover;
#pragma GCC unroll 4
    for (int64_t r = first + (s->turn & (sharing - 1)); r < end; r += sharing)
        prefetch(at + offset[r]);
}

OUTLINE void read_scattered(vec *to, const source *s, int64_t first, int64_t end) {
#define READ(code, ctype)                                                                          \
    if (s->array->type == code)                                                                    \
        for (int64_t r = first; r < end; r++) {                                                    \
            const char *from = s->data + s->row_offset[r];                                         \
            real *lanes = (real *)(to + r - first);                                                \
            if (s->uniform) {                                                                      \
                to[r - first] = splat((real)load_one(from, code));                                 \
                continue;                                                                          \
            }                                                                                      \
            UNROLL                                                                                 \
            for (int l = 0; l < LANES; l++)                                                        \
                lanes[l] = (real)load_one(from + s->lane[l], code);                                \
        }
    FOR_EACH_TYPE(READ)
}

/* LANES adjacent values of any type from each of `count` offsets. */
OUTLINE void read_packed(vec *to, fq_type type, const char *data, const int64_t *offset,
                         int64_t count) {
#define WIDEN(code, ctype)                                                                         \
    if (type == code)                                                                              \
        for (int64_t k = 0; k < count; k++)                                                        \
            to[k] = load_adjacent(data + offset[k], code);
    FOR_EACH_TYPE(WIDEN)
}

/* `count` rows, at least one tile of them, that are adjacent reals in each lane. */
INLINE void transpose_reals(vec *to, const char *from, const int64_t *lane, int64_t count) {
    for (int64_t k = 0; k < count; k += TILE) {
        const int64_t at = least(k, count - TILE);
        load_tile(to + at, from + at * sizeof(real), lane);
    }
}

/* The same for at least LANES rows of another type, which are converted a square at a time. */
INLINE void transpose_converted(vec *to, const char *from, const source *s, int64_t count) {
    const fq_type type = s->array->type;
    int64_t in_square[LANES];
    UNROLL
    for (int l = 0; l < LANES; l++)
        in_square[l] = l * sizeof(vec);
    for (int64_t k = 0; k < count; k += LANES) {
        const int64_t at = least(k, count - LANES);
        vec square[LANES];
        read_packed(square, type, from + at * TYPE_BYTES[type], s->lane, LANES);
        transpose_reals(to + at, (const char *)square, in_square, LANES);
    }
}

INLINE int64_t shortest_transposed(const source *s) {
    return s->array->type == REAL_TYPE ? TILE : LANES;
}

OUTLINE void read_transposed(vec *to, const source *s, int64_t first, int64_t end) {
    for (int64_t r = first, stop = first - first % s->run; r < end; r = stop) {
        stop = least(end, stop + s->run);
        if (stop - r < shortest_transposed(s)) {
            read_scattered(to + r - first, s, r, stop);
            continue;
        }
        const char *from = s->data + s->row_offset[r];
        const int64_t unfetched = s->cover ? 0 : (stop - r) * TYPE_BYTES[s->array->type];
        for (int64_t at = 0; at < unfetched; at += CACHE_LINE)
            for (int l = 0; l < LANES; l++)
                prefetch((uintptr_t)from + s->ahead + s->lane[l] + at);
        if (s->array->type == REAL_TYPE)
            transpose_reals(to + r - first, from, s->lane, stop - r);
        else
            transpose_converted(to + r - first, from, s, stop - r);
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
        read_packed(to, s->array->type, s->data, s->row_offset + first, end - first);
    } else if (s->run >= shortest_transposed(s) && !s->uniform) {
        read_transposed(to, s, first, end);
    } else {
        read_scattered(to, s, first, end);
    }
}
