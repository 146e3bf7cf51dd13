/* Reweighted ridge regressions. Small ones are fitted side by side, one in each lane. A large one
 * has the lanes to itself and deals its rows out among them. Only `total` tells the two apart. */
#include "target.h"

#if FQ_BITS == 64
#include "../driver/arena.h"
#include "../simd/transpose.h"

enum { MOST_SMALL_VALUES = 8192, MOST_TERMS_IN_REGISTERS = 8, STEPS_IN_CACHE = 32 };
#define SIGMA_PER_ABSOLUTE 1.25331413731550025121 /* sqrt(pi / 2) */
#define BY_TERM _Pragma("GCC unroll 9")

typedef struct {
    const fq_linear_job *job;
    bool side_by_side;
    int64_t terms, steps;
    vec *design;  /* [step][terms + 1]: 1, the features and the score. All 0 where no row is. */
    vec *weights; /* [step] */
    vec rows;     /* How many complete rows each lane's calibration has. */
    vec *center, *spread, *mean, *scale; /* [terms] */
    vec *root; /* A lower triangle, by rows. A further row is room for X'Ws. */
} batch;

INLINE int64_t triangle(int64_t row) { return row * (row + 1) / 2; }

/* A calibration's whole sum, from the sums of the lanes. */
INLINE vec total(const batch *b, vec sums) {
    return b->side_by_side ? sums : splat(lane_sum(sums));
}

/* Fill a column of the design from the values of `count` calibrations, which lie `apart`. */
static void read_column(const batch *b, vec *to, const double *from, int64_t apart, int count) {
    const int64_t rows = b->job->rows, pitch = b->terms + 1;
    if (!b->side_by_side) {
        for (int64_t r = 0; r + LANES <= rows; r += LANES, to += pitch)
            *to = load(from + r);
        for (int64_t r = rows - rows % LANES; r < b->steps * LANES; r++)
            (*to)[r % LANES] = r < rows ? from[r] : NAN;
        return;
    }
    int64_t offset[LANES];
    for (int l = 0; l < LANES; l++)
        offset[l] = least(l, count - 1) * apart * sizeof(double);
    for (int64_t r = 0; r < rows; r += TILE) {
        const int64_t at = least(r, rows - TILE);
        vec tile[TILE];
        load_tile(tile, (const char *)(from + at), offset);
        UNROLL
        for (int k = 0; k < TILE; k++)
            to[(at + k) * pitch] = tile[k];
    }
}

/* Clear the rows that hold a value that is not finite, count the others, and leave one of those in
 * `center`. Subtracting it first makes the mean of a constant exact. */
INLINE void screen_rows(batch *b, int64_t terms) {
    vec rows = ZERO, *center = b->center;
    for (vec *x = b->design, *end = x + b->steps * (terms + 1); x < end; x += terms + 1) {
        vec nan_unless_finite = ZERO;
        BY_TERM
        for (int64_t j = 1; j <= terms; j++)
            nan_unless_finite = vfma(x[j], ZERO, nan_unless_finite);
        const mask complete = is_number(nan_unless_finite);
        if (any(~complete | ~positive(rows)))
            for (int64_t j = 1; j <= terms; j++) {
                x[j] = keep(complete, x[j]);
                center[j - 1] = choose(positive(rows), center[j - 1], x[j]);
            }
        rows += x[0] = keep(complete, splat(1));
    }
    for (int l = 0; !b->side_by_side && l < LANES; l++)
        for (int64_t j = 0; rows[l] > 0 && j < terms; j++)
            center[j] = splat(center[j][l]);
    b->rows = total(b, rows);
}

static void standardise(batch *b) {
    const int64_t pitch = b->terms + 1;
    vec *const end = b->design + b->steps * pitch;
    for (int64_t j = 1; j < pitch; j++) {
        const vec first = b->center[j - 1];
        vec sum = ZERO, squares = ZERO;
        for (vec *x = b->design; x < end; x += pitch)
            sum += x[j] -= first * x[0];
        const vec shift = total(b, sum) / b->rows;
        for (vec *x = b->design; x < end; x += pitch)
            x[j] -= shift * x[0], squares += x[j] * x[j];
        const vec deviation = vsqrt(total(b, squares) / b->rows), center = first + shift;
        const mask varies = below(b->job->constant_below * vabs(center), deviation);
        const vec inverse = keep(varies, 1 / deviation);
        b->center[j - 1] = center, b->spread[j - 1] = keep(varies, deviation);
        for (vec *x = b->design; x < end; x += pitch)
            x[j] *= inverse;
    }
}

/* Replace the lower triangle of X'WX with L^-1, where L L' = X'WX + I. */
static void invert_cholesky(vec *a, int64_t terms) {
    for (int64_t i = 0; i < terms; i++) {
        vec *row = a + triangle(i);
        row[i] += 1;
        for (int64_t j = 0; j <= i; j++) {
            const vec *earlier = a + triangle(j);
            vec rest = row[j];
            for (int64_t k = 0; k < j; k++)
                rest -= row[k] * earlier[k];
            /* The prior keeps every pivot at 1 or more, but for rounding. */
            row[j] = j < i ? rest * earlier[j] : 1 / vsqrt(vmax(rest, splat(1)));
        }
    }
    for (int64_t i = 0; i < terms; i++) {
        vec *row = a + triangle(i);
        for (int64_t j = 0; j < i; j++) {
            vec sum = ZERO;
            for (int64_t k = j; k < i; k++)
                sum += row[k] * a[triangle(k) + j];
            row[j] = -sum * row[i];
        }
    }
}

/* Multiply v by root' root. */
static void solve(const vec *root, vec *v, int64_t terms) {
    for (int64_t i = terms - 1; i >= 0; i--) {
        vec sum = ZERO;
        for (int64_t j = 0; j <= i; j++)
            sum += root[triangle(i) + j] * v[j];
        v[i] = sum;
    }
    for (int64_t j = 0; j < terms; j++) {
        vec sum = ZERO;
        for (int64_t i = j; i < terms; i++)
            sum += root[triangle(i) + j] * v[i];
        v[j] = sum;
    }
}

INLINE vec combined(const vec *x, const vec *coefficients, int64_t terms) {
    vec sum = coefficients[0];
    BY_TERM
    for (int64_t j = 1; j < terms; j++)
        sum = vfma(x[j], coefficients[j], sum);
    return sum;
}

/* Weigh the rows by the scale, and find `root` and `mean`. `sums` is of root's size, and all 0. */
INLINE void fit_mean(const batch *b, vec *sums, int64_t terms) {
    const vec least_scale = splat(b->job->least_scale), *design = b->design, *scale = b->scale;
    vec *weights = b->weights;
    for (int64_t first = 0, steps = b->steps; first < steps; first += STEPS_IN_CACHE) {
        /* In one loop, the products would wait for each division. */
        const int64_t end = least(first + STEPS_IN_CACHE, steps);
        for (int64_t step = first; step < end; step++) {
            const vec sigma =
                vmax(combined(design + step * (terms + 1), scale, terms), least_scale);
            weights[step] = 1 / (sigma * sigma);
        }
        for (int64_t step = first; step < end; step++) {
            const vec *x = design + step * (terms + 1);
            BY_TERM
            for (int64_t i = 0; i <= terms; i++) {
                const vec weighted = weights[step] * x[i];
                BY_TERM
                for (int64_t j = 0; j <= least(i, terms - 1); j++)
                    sums[triangle(i) + j] = vfma(weighted, x[j], sums[triangle(i) + j]);
            }
        }
    }
#pragma GCC unroll 44
    for (int64_t k = 0; k < triangle(terms) + terms; k++)
        b->root[k] = total(b, sums[k]);
    memcpy(b->mean, b->root + triangle(terms), terms * sizeof(vec));
    invert_cholesky(b->root, terms);
    solve(b->root, b->mean, terms);
}

/* Regress the absolute residuals, to find `scale`. `sums` is of its size, and all 0. */
INLINE void fit_scale(const batch *b, vec *sums, int64_t terms) {
    const vec *x = b->design, *mean = b->mean;
    for (const vec *weight = b->weights, *end = weight + b->steps; weight < end; x += terms + 1) {
        const vec weighted = *weight++ * vabs(x[terms] - combined(x, mean, terms));
        BY_TERM
        for (int64_t j = 0; j < terms; j++)
            sums[j] = vfma(weighted, x[j], sums[j]);
    }
    BY_TERM
    for (int64_t j = 0; j < terms; j++)
        b->scale[j] = SIGMA_PER_ABSOLUTE * total(b, sums[j]);
    solve(b->root, b->scale, terms);
}

/* `count` calibrations from `first` on. With `in_registers`, both it and `terms` are constants. */
INLINE void fit_batch(batch *b, int64_t first, int count, int64_t terms, bool in_registers) {
    const int64_t rows = b->job->rows, width = terms - 1;
    for (int64_t j = 0; j < width; j++)
        read_column(b, b->design + 1 + j, b->job->features + (first * width + j) * rows,
                    width * rows, count);
    read_column(b, b->design + terms, b->job->scores + first * rows, rows, count);
    for (int64_t j = 0; j < terms; j++)
        b->center[j] = ZERO, b->scale[j] = splat(j == 0);
    screen_rows(b, terms);
    standardise(b);
    for (int64_t round = 0; round < b->job->rounds; round++) {
        enum { MOST = MOST_TERMS_IN_REGISTERS };
        vec products[MOST * (MOST + 3) / 2] = {ZERO}, residuals[MOST] = {ZERO};
        if (!in_registers)
            memset(b->root, 0, (triangle(terms) + terms) * sizeof(vec));
        fit_mean(b, in_registers ? products : b->root, terms);
        if (!in_registers)
            memset(b->scale, 0, terms * sizeof(vec));
        fit_scale(b, in_registers ? residuals : b->scale, terms);
    }
}

static void fit_some(batch *b, int64_t first, int count) {
#define IF_TERMS(n)                                                                                \
    if (b->terms == n)                                                                             \
    fit_batch(b, first, count, n, true)
    IF_TERMS(2);
    IF_TERMS(3);
    IF_TERMS(4);
    IF_TERMS(5);
    IF_TERMS(6);
    IF_TERMS(7);
    IF_TERMS(8);
    if (b->terms < 2 || b->terms > MOST_TERMS_IN_REGISTERS)
        fit_batch(b, first, count, b->terms, false);
}

static void put(double *to, int64_t calibration, const vec *from, int lane, int64_t size) {
    for (int64_t k = 0; k < size; k++)
        to[calibration * size + k] = from[k][lane];
}

static void lay_out(batch *b, arena *a) {
    b->design = take(a, b->steps * (b->terms + 1), sizeof(vec));
    b->weights = take(a, b->steps, sizeof(vec));
    b->center = take(a, b->terms, sizeof(vec)), b->spread = take(a, b->terms, sizeof(vec));
    b->mean = take(a, b->terms, sizeof(vec)), b->scale = take(a, b->terms, sizeof(vec));
    b->root = take(a, triangle(b->terms) + b->terms, sizeof(vec));
}

static int64_t fit(const fq_linear_job *job) {
    if (job->rows < most(job->fewest_rows, TILE))
        return 0;
    const int64_t terms = job->width + 1;
    batch b = {job, .side_by_side = job->rows * (terms + 1) <= MOST_SMALL_VALUES, .terms = terms};
    b.steps = b.side_by_side ? job->rows : round_up(job->rows, LANES) / LANES;
    arena a = {0};
    lay_out(&b, &a);
    if (!open_arena(&a))
        return FQ_NO_MEMORY;
    lay_out(&b, &a);
    for (int64_t first = 0, count; first < job->count; first += count) {
        count = b.side_by_side ? least(LANES, job->count - first) : 1;
        fit_some(&b, first, (int)count);
        for (int lane = 0; lane < count; lane++) {
            if (b.rows[lane] < job->fewest_rows)
                continue;
            const int64_t at = first + lane;
            put(job->center, at, b.center, lane, terms),
                put(job->spread, at, b.spread, lane, terms);
            put(job->mean, at, b.mean, lane, terms), put(job->scale, at, b.scale, lane, terms);
            put(job->root, at, b.root, lane, triangle(terms));
        }
    }
    free(a.base);
    return 0;
}

const fq_linear_target FQ_EXPORT(linear) = {fit};
#else
const fq_linear_target FQ_EXPORT(linear) = {0};
#endif
