/* Read a batch's columns from the caller's arrays.
 *
 * Values are centred and scaled as doubles, and only then rounded to `real`. So 32 bits are enough
 * for the fit, and the data's units change none of the numbers that it sees. */
#pragma once
#include "batch.h"

/* A vector's lanes as doubles fill one or two registers, its parts. Compilers handle those far
 * better than one `wide`. */
enum { PARTS = FQ_BITS == 32 && LANES > 1 ? 2 : 1, PART_LANES = LANES / PARTS };
typedef double part __attribute__((vector_size(PART_LANES * 8)));
typedef uint64_t part_bits __attribute__((vector_size(PART_LANES * 8)));
typedef float part_as_floats __attribute__((vector_size(PART_LANES * 4)));
typedef real part_as_reals __attribute__((vector_size(PART_LANES * sizeof(real))));

enum { PREFETCH_ROWS = 8 };
/* In standard units. A bound this far away has no effect, and its powers cannot overflow. */
#define FARTHEST_BOUND ((real)1e7)

/* How many lanes of a column's vector v have a fit and a row. */
INLINE int64_t lanes_in_use(const batch *b, int64_t v) {
    return b->alone ? least(LANES, b->job->cases * b->job->sites - v * LANES) : b->fits;
}

/* One of the caller's arrays, and where it goes. The steps are in bytes. */
typedef struct {
    const char *data;
    fq_type type;
    int64_t lane_step, vector_step;
    vec *column;
    standard *units;
} input;

static input input_of(const batch *b, const fq_emos_column *c, vec *column, standard *units) {
    const char *data = c->data + b->first * c->fit_stride;
    return b->alone ? (input){data, c->type, c->row_stride, LANES * c->row_stride, column, units}
                    : (input){data, c->type, c->fit_stride, c->row_stride, column, units};
}

INLINE double value_at(const char *address, fq_type type) {
    return type == FQ_F32 ? *(const float *)address : *(const double *)address;
}

/* Part p of an input's vector v, in which `used` lanes are in use. The others repeat the last.
 * `type` is a constant. */
INLINE part fetch_as(fq_type type, const input *in, int64_t v, int p, int64_t used) {
    const char *at = in->data + v * in->vector_step;
    int64_t first = p * PART_LANES, step = in->lane_step;
    part values = {0};
    if (used == LANES && step == (type == FQ_F32 ? 4 : 8)) {
        __builtin_prefetch(at + first * step + PREFETCH_ROWS * in->vector_step);
        part_as_floats floats;
        if (type == FQ_F64)
            return memcpy(&values, at + first * step, sizeof values), values;
        memcpy(&floats, at + first * step, sizeof floats);
        return __builtin_convertvector(floats, part);
    }
    if (step == 0)
        return value_at(at, type) - values;
    UNROLL
    for (int l = 0; l < PART_LANES; l++)
        values[l] = value_at(at + least(first + l, used - 1) * step, type);
    return values;
}

INLINE part fetch(const input *in, int64_t v, int p, int64_t used) {
    return in->type == FQ_F32 ? fetch_as(FQ_F32, in, v, p, used) : fetch_as(FQ_F64, in, v, p, used);
}

INLINE void store_part(vec *to, int p, part values) {
    part_as_reals rounded = __builtin_convertvector(values, part_as_reals);
    memcpy((real *)to + p * PART_LANES, &rounded, sizeof rounded);
}

static void total_wide(const batch *b, wide *sums) {
    if (!b->alone)
        return;
    double all = 0;
    for (int l = 0; l < LANES; l++)
        all += (*sums)[l];
    *sums = all - (wide){0};
}

static int list_inputs(batch *b, input *inputs) {
    const fq_emos_job *job = b->job;
    vec **location = b->sums[LOCATION].column;
    int count = 0;
    inputs[count++] = input_of(b, &job->obs, b->obs, &b->units[0]);
    inputs[count++] = input_of(b, &job->mean, location[1], &b->units[1]);
    if (job->spread.data)
        inputs[count++] = input_of(b, &job->spread, b->sums[LOG_SCALE].column[1], &b->units[2]);
    for (int j = 2; j < b->terms; j++)
        inputs[count++] = input_of(b, &job->features[j - 2], location[j], &b->units[j + 1]);
    if (job->years.data)
        inputs[count++] = input_of(b, &job->years, b->years, &b->units[b->terms + 1]);
    return count;
}

/* Mark the rows that are finite in every input. Over those, an input's origin is its mean, and its
 * unit is its mean magnitude. */
static void survey(batch *b, const input *inputs, int count) {
    part values[MAX_INPUTS], sums[MAX_INPUTS][PARTS], magnitudes[MAX_INPUTS][PARTS];
    part counts[PARTS] = {{0}}, one = 1 - (part){0};
    memset(sums, 0, count * sizeof *sums), memset(magnitudes, 0, count * sizeof *magnitudes);
    for (int64_t v = 0; v < b->length; v++) {
        int64_t used = lanes_in_use(b, v);
        UNROLL
        for (int p = 0; p < PARTS; p++) {
            part zero_or_nan = {0};
            for (int k = 0; k < count; k++) {
                part x = values[k] = fetch(&inputs[k], v, p, used);
                zero_or_nan += x - x;
            }
            /* Only NaN has the exponent's top bit set. */
            part_bits kept = ((part_bits)zero_or_nan >> 62 & 1) - 1;
            for (int64_t l = most(used - p * PART_LANES, 0); l < PART_LANES; l++)
                kept[l] = 0;
            part present = (part)((part_bits)one & kept);
            store_part(b->present + v, p, present);
            counts[p] += present;
            for (int k = 0; k < count; k++) {
                part_bits x = (part_bits)values[k] & kept;
                sums[k][p] += (part)x, magnitudes[k][p] += (part)(x & INT64_MAX);
            }
        }
    }
    wide rows;
    memcpy(&rows, counts, sizeof rows);
    total_wide(b, &rows);
    b->count = __builtin_convertvector(rows, vec);
    for (int l = 0; l < b->fits; l++)
        b->job->rows_used[b->first + l] = (int64_t)rows[l];
    for (int k = 0; k < count; k++) {
        standard *s = inputs[k].units;
        memcpy(&s->origin, sums[k], sizeof(wide)), memcpy(&s->unit, magnitudes[k], sizeof(wide));
        total_wide(b, &s->origin), total_wide(b, &s->unit);
        for (int l = 0; l < LANES; l++) {
            bool sized = s->unit[l] > rows[l] * DBL_MIN;
            s->origin[l] = sized ? s->origin[l] / rows[l] : 0;
            s->unit[l] = sized ? s->unit[l] / rows[l] : 1;
        }
    }
}

static void standardise(const batch *b, input in) {
    wide inverse = 1 / in.units->unit;
    part origins[PARTS], inverses[PARTS];
    memcpy(origins, &in.units->origin, sizeof origins), memcpy(inverses, &inverse, sizeof inverses);
    for (int64_t v = 0; v < b->length; v++) {
        int64_t used = lanes_in_use(b, v);
        UNROLL
        for (int p = 0; p < PARTS; p++)
            store_part(in.column + v, p, (fetch(&in, v, p, used) - origins[p]) * inverses[p]);
    }
    for (int64_t v = 0; v < b->length; v++)
        in.column[v] = keep(positive(b->present[v]), in.column[v]);
}

static void gather(batch *b) {
    input inputs[MAX_INPUTS];
    int count = list_inputs(b, inputs);
    survey(b, inputs, count);
    b->units[2].origin = (wide){0}; /* The spread stays positive, for its logarithm. */
    for (int k = 0; k < count; k++)
        standardise(b, inputs[k]);
    /* By the same arithmetic as the observations, so that those on a bound stay on it. */
    wide origin = b->units[0].origin, inverse = 1 / b->units[0].unit;
    b->limits = (bounds){isfinite(b->job->lower), isfinite(b->job->upper),
                         __builtin_convertvector((b->job->lower - origin) * inverse, vec),
                         __builtin_convertvector((b->job->upper - origin) * inverse, vec)};
}

/* Fill the weight column for a version of the fits, with a mean of 1 over each fit's rows. */
static void weigh(batch *b, int64_t version) {
    const fq_emos_job *job = b->job;
    memcpy(b->weight, b->present, b->length * sizeof(vec));
    if (version == 0)
        return;
    const double *weights = job->weights + (version - 1) * job->cases;
    for (int64_t c = 0; c < job->cases; c++)
        for (int64_t row = c * job->sites; row < (c + 1) * job->sites; row++)
            if (b->alone)
                ((real *)b->weight)[row] *= (real)weights[c];
            else
                b->weight[row] *= (real)weights[c];
    multiply(b, b->weight, 1 / vmax(mean_product(b, b->weight, b->present), splat(TINY)));
    vec square = mean_product(b, b->weight, b->weight);
    for (int l = 0; l < b->fits; l++)
        job->weight_variance[(b->first + l) * job->versions + version] = square[l] - 1;
}

/* Fill the offset column of a fit that is alone, in the observations' standard units. */
static void place_offsets(batch *b, int64_t version) {
    const fq_emos_job *job = b->job;
    const double *offsets = job->offsets + (b->first * job->versions + version) * job->sites;
    const real *present = (real *)b->present;
    real *column = (real *)b->offset;
    double inverse = 1 / b->units[0].unit[0];
    b->offset[b->length - 1] = ZERO;
    for (int64_t c = 0, row = 0; c < job->cases; c++)
        for (int64_t site = 0; site < job->sites; site++, row++)
            column[row] = present[row] * (real)(offsets[site] * inverse);
}
