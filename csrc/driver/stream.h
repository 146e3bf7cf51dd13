/* Long vectors, such as a whole field: one point at a time, with the lanes across components.
 * Slabs of components pass through the cache, adding to a float64 table of each pair's statistic.
 */
#pragma once
#include "prepare.h"

enum { SLAB = BLOCK, TABLE_ENTRIES = 2 << 20 };

typedef struct stream {
    const char **x_row, **sigma_row; /* Where each row's components start. */
    vec *x, *sigma;                  /* [row][PITCH] */
    mask *gap;                       /* [row] */
    uintptr_t *ahead;                /* [row]: where its next slab probably starts. */
    double *table;                   /* [row - first][other row], for `height` rows. */
    int64_t first, height;
    double scale; /* Samples are multiplied by it: see rescale. */
} stream;

enum { PITCH = SLAB + 1, SPARE_ROWS = 2 }; /* Rows a power of two apart would share cache sets. */

static void open_stream(stream *s, arena *a, const group *g, bool normals) {
    int64_t vectors = (g->rows + SPARE_ROWS) * PITCH;
    s->height = least(g->rows, most(TABLE_ENTRIES / g->rows, 1));
    s->x_row = take(a, g->rows, sizeof(char *));
    s->sigma_row = take(a, g->rows, sizeof(char *));
    s->x = take(a, vectors, sizeof(vec));
    s->sigma = normals ? take(a, vectors, sizeof(vec)) : NULL;
    s->ahead = take(a, g->rows, sizeof(uintptr_t));
    s->gap = take(a, g->rows, sizeof(mask));
    s->table = take(a, s->height * g->rows, sizeof(double));
    if (s->x)
        memset(s->x, 0, vectors * sizeof(vec));
    if (s->sigma)
        memset(s->sigma, 0, vectors * sizeof(vec));
}

static void find_rows(const group *g, const char **row, bool sigmas, int64_t point) {
    for (int64_t p = 0; p < g->job->part_count; p++) {
        const fq_part *part = &g->job->parts[p];
        const fq_array *array = sigmas ? &part->sigma : &part->value;
        const int64_t offset = offset_of(&g->job->grid, array->stride, point);
        for (int64_t m = 0; m < part->models; m++)
            for (int64_t n = 0; n < part->members; n++)
                *row++ = array->data
                             ? array->data + offset + m * array->inner[0] + n * array->inner[1]
                             : NULL;
    }
}

/* Read `count` components from c on, and return the address after them. Spare lanes of the last
 * vector are 1, which is valid for every array. */
INLINE uintptr_t read_row(const group *g, vec *to, const fq_array *array, const char *row,
                          int64_t c, int64_t count) {
    const fq_grid *folds = &g->job->folds;
    const int64_t share = g->components / point_count(folds), step = array->inner[2];
    uintptr_t end = 0;
    to[(count - 1) / LANES] = splat(1);
    for (int64_t done = 0, fold = c / share, k = c % share; done < count; fold++, k = 0) {
        const int64_t n = least(share - k, count - done);
        const char *from = row + offset_of(folds, array->fold_stride, fold) + k * step;
        convert((real *)to + done, from, array->type, step, n);
        done += n, end = (uintptr_t)from + n * step;
    }
    return end;
}

/* Raise `largest` to the magnitude of n vectors, and return the lanes where all are finite. */
INLINE mask inspect(const vec *x, int64_t n, vec *largest) {
    mask finite = ~NONE;
    vec found = *largest;
#pragma GCC unroll 4
    for (int64_t k = 0; k < n; k++)
        finite &= is_finite(x[k]), found = vmax(vabs(x[k]), found);
    *largest = found;
    return finite;
}

/* Clean a slab of `count` components, and return its magnitude. */
static vec clean_slab(group *g, int64_t count, findings *found, double *used_count) {
    stream *s = g->stream;
    const int64_t n = round_up(count, LANES) / LANES;
    mask used[SLAB], counted = NONE;
    for (int64_t k = 0; k < n; k++) {
        mask live = below(lane_numbers(), splat((real)(count - k * LANES)));
        counted -= used[k] = live & in_forecast(g, s->x, s->sigma, PITCH, k);
    }
    *used_count += lane_sum(to_real(counted));
    findings here = *found;
    vec magnitude = ZERO;
    for (int64_t r = 0; r < g->rows; r++) {
        vec *x = s->x + r * PITCH;
        mask gap = NONE;
        if (r < g->sample_rows)
            for (int64_t k = 0; k < n; k++)
                gap |= clean(g, x, NULL, k, false, used[k], &here);
        else
            for (int64_t k = 0; k < n; k++)
                gap |= clean(g, x, s->sigma + r * PITCH, k, true, used[k], &here);
        clip(g->job, x, n);
        inspect(x, n, &magnitude);
        s->gap[r] |= gap;
    }
    *found = here;
    return magnitude;
}

/* Read and clean `count` components from c on. Returns their largest magnitude. */
static real read_slab(group *g, int64_t c, int64_t count, findings *found, double *used_count) {
    stream *s = g->stream;
    mask fine = everywhere(!s->sigma && count % LANES == 0 && !clips(g->job));
    vec magnitude = ZERO;
    for (int64_t m = 0; m < g->model_count; m++)
        for (int64_t r = g->models[m].first; r < g->models[m].end; r++) {
            const fq_part *part = g->models[m].part;
            s->ahead[r] = read_row(g, s->x + r * PITCH, &part->value, s->x_row[r], c, count);
            if (r >= g->sample_rows)
                read_row(g, s->sigma + r * PITCH, &part->sigma, s->sigma_row[r], c, count);
            if (!any(~fine))
                fine = inspect(s->x + r * PITCH, count / LANES, &magnitude);
        }
    if (any(~fine))
        magnitude = clean_slab(g, count, found, used_count);
    else
        *used_count += (double)count;
    for (int l = 1; l < LANES; l++)
        magnitude = vmax(splat(magnitude[l]), magnitude);
    return magnitude[0];
}

/* Add squared distances by direct differences, which unlike a Gram matrix do not cancel. Blocks of
 * 3 x 3 rows stay in registers, and each prefetches its share of the next slab. */
static void add_distances(const group *g, int64_t n, int64_t end, double factor) {
    const stream *s = g->stream;
    enum { ROW_LINES = SLAB * sizeof(vec) / CACHE_LINE };
    const int64_t lines = g->rows * ROW_LINES, share = 18 * ROW_LINES / (g->rows + 3) + 1;
    int64_t line = 0;
    for (int64_t i = s->first; i < end; i += 3)
        for (int64_t j = 0; j < least(i + 2, end); j += 3) {
            for (int64_t stop = least(line + share, lines); line < stop; line++)
                prefetch(s->ahead[line / ROW_LINES] + line % ROW_LINES * CACHE_LINE);
            const vec *a = s->x + i * PITCH, *b = s->x + j * PITCH;
            vec sum[9] = {ZERO, ZERO, ZERO, ZERO, ZERO, ZERO, ZERO, ZERO, ZERO};
            for (int64_t k = 0; k < n; k++) {
                UNROLL
                for (int pair = 0; pair < 9; pair++) {
                    vec d = a[pair / 3 * PITCH + k] - b[pair % 3 * PITCH + k];
                    sum[pair] = vfma(d, d, sum[pair]);
                }
            }
            real total[9];
            lane_sums(total, sum, 9);
            for (int64_t p = 0; p < least(3, end - i); p++)
                for (int64_t q = 0; q < least(3, end - j); q++)
                    s->table[(i + p - s->first) * g->rows + j + q] += total[3 * p + q] * factor;
        }
}

static void add_normal_statistics(const group *g, int64_t n, int64_t end) {
    const stream *s = g->stream;
    for (int64_t i = s->first; i < end; i++)
        for (int64_t j = 0; j <= i; j++)
            s->table[(i - s->first) * g->rows + j] +=
                lane_sum(g->family->normal_statistic(g, s->x + i * PITCH, s->sigma + i * PITCH,
                                                     s->x + j * PITCH, s->sigma + j * PITCH, n));
}

/* Tabulate rows from `first` on against the rows before them, and do what screen does. */
static void tabulate(group *g, int64_t first, vec *whole) {
    stream *s = g->stream;
    int64_t end = least(first + s->height, g->rows);
    findings found = {NONE, NONE};
    double used_count = 0;
    real magnitude = 0;
    s->first = first;
    memset(s->table, 0, s->height * g->rows * sizeof(double));
    memset(s->gap, 0, g->rows * sizeof(mask));
    for (int64_t c = 0; c < g->components && !cancelled(g); c += SLAB * LANES) {
        int64_t count = least(SLAB * LANES, g->components - c), n = round_up(count, LANES) / LANES;
        real largest = read_slab(g, c, count, &found, &used_count);
        magnitude = largest > magnitude ? largest : magnitude;
        if (s->sigma) {
            add_normal_statistics(g, n, end);
            continue;
        }
        /* In float32, squares of differences are safe unscaled only at moderate magnitudes. */
        bool extreme = FQ_BITS == 32 && largest > 0 && (largest < 0x1p-16f || largest > 0x1p40f);
        real scale = extreme ? scale_for(splat(largest))[0] : 1;
        for (int64_t r = 0; extreme && r < g->rows; r++)
            for (int64_t k = 0; k < n; k++)
                s->x[r * PITCH + k] *= scale;
        add_distances(g, n, end, 1 / ((double)scale * scale));
    }
    s->scale = s->sigma || FQ_BITS == 64 ? 1 : scale_for(splat(magnitude))[0] * 0x1p-16;
    if (!whole)
        return;
    g->missing = everywhere(any(found.missing)), g->invalid = everywhere(any(found.invalid));
    g->occupied = everywhere(used_count > 0), g->used_count = splat((real)used_count);
    for (int64_t r = 0; r < g->rows; r++)
        whole[r] = splat(used_count > 0 && !any(s->gap[r]));
}

static void screen_streamed(group *g, int64_t point) {
    find_rows(g, g->stream->x_row, false, point);
    find_rows(g, g->stream->sigma_row, true, point);
    tabulate(g, 0, g->u);
    g->unit = splat((real)(1 / g->stream->scale));
}

/* The statistic of rows j <= i. Ask for i in rising order. */
OUTLINE vec streamed_statistic(group *g, int64_t i, int64_t j) {
    stream *s = g->stream;
    if (i < s->first || i >= s->first + s->height)
        tabulate(g, i / s->height * s->height, NULL);
    return splat((real)(s->table[(i - s->first) * g->rows + j] * s->scale * s->scale));
}
