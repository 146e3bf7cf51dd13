/* Copy tiles of points from arrays of any layout and type into vectors, one point a lane. */
#pragma once
#include <stdlib.h>
#include "../fastuq.h"
#include "../simd/transpose.h"
#ifdef FQ_GUARD_SCRATCH
#include <sanitizer/asan_interface.h>
#endif

enum { TILE_POINTS = 256, TILE_BYTES = 96 << 10, TALL_TILE_BYTES = 4 << 20 };
enum { CACHE_LINE = 64, ROW_BYTES = 512, ROWS_AHEAD = 6 };

/* Hands out pieces of one allocation. A first pass with a null `base` only adds up their sizes. */
typedef struct {
    char *base;
    int64_t used;
} arena;

static void *take(arena *a, int64_t count, int64_t size) {
    void *piece = a->base ? a->base + a->used : NULL;
    a->used += round_up(count * size, CACHE_LINE);
#ifdef FQ_GUARD_SCRATCH /* Let AddressSanitizer see an overrun from one piece into the next. */
    a->used += CACHE_LINE;
    if (piece)
        __asan_poison_memory_region((char *)piece + count * size, CACHE_LINE);
#endif
    return piece;
}

static bool open_arena(arena *a) {
    *a = (arena){aligned_alloc(CACHE_LINE, a->used), 0};
    return a->base != NULL;
}

static int64_t point_count(const fq_grid *grid) {
    int64_t points = 1;
    for (int64_t d = 0; d < grid->ndim; d++)
        points *= grid->shape[d];
    return points;
}

/* Groups of LANES points in a tile, if each takes `vectors` vectors. */
static int64_t groups_in_tile(int64_t vectors, int64_t points) {
    const int64_t bytes = vectors * (int64_t)sizeof(vec);
    /* Rows shorter than a few cache lines read slowly, so a tall tile may outgrow the cache. */
    int64_t tall = least(ROW_BYTES / sizeof(vec), TALL_TILE_BYTES / bytes);
    int64_t fit = most(most(TILE_BYTES / bytes, tall), 1);
    return least(fit, round_up(least(points, TILE_POINTS), LANES) / LANES);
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

/* Convert `count` values, `stride` bytes apart, to every `gap`-th place of `to`. */
static void convert(real *to, int64_t gap, const char *from, fq_type type, int64_t stride,
                    int64_t count) {
    if (type == REAL_TYPE && gap == 1 && stride == sizeof(real)) {
        memcpy(to, from, count * sizeof(real));
        return;
    }
#define CONVERT(code, ctype)                                                                       \
    if (type == code)                                                                              \
        for (int64_t k = 0; k < count; k++) {                                                      \
            ctype value;                                                                           \
            memcpy(&value, from + k * stride, sizeof value);                                       \
            to[k * gap] = (real)value;                                                             \
        }
    FOR_EACH_TYPE(CONVERT)
}

/* Byte offsets of `count` consecutive points. Returns whether they are adjacent reals. */
static bool locate(int64_t *offset, const fq_grid *grid, const fq_array *array, int64_t start,
                   int64_t count) {
    int64_t axis = grid->ndim - 1, step = axis < 0 ? 0 : array->stride[axis], length = 1;
    for (; axis >= 0 && array->stride[axis] == step * length; axis--)
        length *= grid->shape[axis]; /* These axes act as one. */
    bool adjacent = step == sizeof(real) && start % length + count <= length;
    for (int64_t done = 0; done < count;) {
        int64_t rest = (start + done) / length, within = (start + done) % length;
        int64_t first = within * step, run = least(length - within, count - done);
        for (int64_t d = axis; d >= 0; rest /= grid->shape[d--])
            first += rest % grid->shape[d] * array->stride[d];
        for (int64_t k = 0; k < run; k++, first += step)
            offset[done + k] = first;
        done += run;
    }
    return adjacent;
}

/* One array's values at a point, as `rows` rows: models x members x components. */
typedef struct {
    const fq_array *array;
    int64_t rows, slot; /* They go to vectors slot, slot + 1, ... of each group. */
    int64_t *row_offset;
    int64_t run, run_step; /* Rows come in runs of this many, this many bytes apart. */
    /* Where the next tile probably starts, and its step from point to point; for prefetching. */
    uintptr_t ahead;
    int64_t ahead_step;
} source;

static source open_source(arena *a, const fq_array *array, int64_t slot, int64_t models,
                          int64_t members, int64_t components) {
    source s = {.array = array, .rows = models * members * components, .slot = slot, .run = 1};
    const int64_t size[3] = {models, members, components};
    for (int axis = 2; axis >= 0; axis--) {
        if (s.run == 1)
            s.run_step = array->inner[axis];
        if (size[axis] > 1 && array->inner[axis] != s.run * s.run_step)
            break;
        s.run *= size[axis];
    }
    int64_t *to = s.row_offset = take(a, s.rows, sizeof(int64_t));
    for (int64_t m = 0; to && m < models; m++)
        for (int64_t n = 0; n < members; n++)
            for (int64_t c = 0; c < components; c++)
                *to++ = m * array->inner[0] + n * array->inner[1] + c * array->inner[2];
    return s;
}

/* Fill one group from `live` points. Spare lanes repeat the last of them. */
static void gather_group(vec *to, const source *s, const int64_t *offset, int64_t live) {
    const char *data = s->array->data;
    bool native = s->array->type == REAL_TYPE, adjacent = native, shared = true;
    int64_t lane[LANES];
    for (int l = 0; l < LANES; l++) {
        lane[l] = offset[least(l, live - 1)];
        adjacent &= lane[l] == offset[0] + l * (int64_t)sizeof(real);
        shared &= lane[l] == offset[0];
    }
    if (adjacent) {
        for (int64_t r = 0; r < s->rows; r++)
            to[r] = load(data + lane[0] + s->row_offset[r]);
    } else if (native && s->run >= LANES && s->run_step == sizeof(real)) {
        for (int64_t first = 0; first < s->rows; first += s->run)
            for (int64_t k = 0; k < s->run; k += LANES) {
                int64_t r = first + least(k, s->run - LANES);
                load_transposed(to + r, data + s->row_offset[r], lane);
            }
    } else {
        for (int l = 0; l < (shared ? 1 : LANES); l++)
            for (int64_t r = 0; r < s->rows; r += s->run)
                convert((real *)(to + r) + l, LANES, data + lane[l] + s->row_offset[r],
                        s->array->type, s->run_step, s->run);
        for (int64_t r = 0; shared && r < s->rows; r++)
            to[r] = splat(to[r][0]);
    }
}

/* Prefetching a whole tile of so many rows would push the current one out of the cache. */
INLINE bool is_tall(const source *s) {
    return s->rows * TILE_POINTS * (int64_t)sizeof(real) > 2 * TILE_BYTES;
}

/* Fill the groups of a tile, which lie `pitch` vectors apart, from `count` points. */
static void gather(vec *tile, int64_t pitch, source *s, const fq_grid *grid, int64_t start,
                   int64_t count) {
    int64_t offset[TILE_POINTS], done = 0;
    const char *data = s->array->data;
    tile += s->slot;
    if (locate(offset, grid, s->array, start, count) && s->array->type == REAL_TYPE) {
        /* Row by row: reading all members' streams at once would thrash the cache. */
        done = count / LANES * LANES;
        for (int64_t r = 0; r < s->rows; r++) {
            const char *from = data + offset[0] + s->row_offset[r];
            vec *to = tile + r;
            if (is_tall(s) && r + ROWS_AHEAD < s->rows)
                for (int64_t byte = 0; byte <= done * (int64_t)sizeof(real); byte += CACHE_LINE)
                    __builtin_prefetch((const void *)((uintptr_t)data + offset[0] +
                                                      s->row_offset[r + ROWS_AHEAD] + byte));
#pragma GCC unroll 4
            for (int64_t k = 0; k < done; k += LANES, to += pitch)
                *to = load(from + k * sizeof(real));
        }
    }
    for (; done < count; done += LANES)
        gather_group(tile + done / LANES * pitch, s, offset + done, least(LANES, count - done));
    s->ahead_step = count > 1 ? offset[1] - offset[0] : 0;
    s->ahead = (uintptr_t)data + offset[count - 1] + s->ahead_step;
}

/* Prefetch group `index` of the next tile: there are too many streams for the hardware to follow.
 */
INLINE void prefetch(const source *s, int64_t index) {
    if (is_tall(s) && s->ahead_step == sizeof(real))
        return;
    uintptr_t at = s->ahead + index * LANES * s->ahead_step;
    if (s->ahead_step == sizeof(real)) {
        const int64_t sharing = CACHE_LINE / sizeof(vec); /* Groups a line; each takes its share. */
        for (int64_t r = index % sharing; r < s->rows; r += sharing)
            __builtin_prefetch((const void *)(at + s->row_offset[r]), 0, 2);
    } else if (s->ahead_step == s->run * (int64_t)sizeof(real) && s->rows < 1024) {
        for (int64_t r = 0; r < s->rows; r += s->run)
            for (int64_t byte = 0; byte < LANES * s->ahead_step; byte += CACHE_LINE)
                __builtin_prefetch((const void *)(at + s->row_offset[r] + byte), 0, 2);
    }
}
