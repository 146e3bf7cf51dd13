/* Read a batch's columns from the caller's arrays.
 *
 * Values are centred and scaled as doubles, and only then rounded to `real`. So 32 bits are enough
 * for the fit, and the data's units change none of the numbers that it sees. */
#pragma once
#include "batch.h"

typedef float narrow __attribute__((vector_size(LANES * 4)));

enum { PREFETCH_ROWS = 8 };
/* In standard units. A bound this far away has no effect, and its powers cannot overflow. */
#define FARTHEST_BOUND ((real)1e7)

INLINE double value_at(const char *address, fq_type type) {
    return type == FQ_F32 ? *(const float *)address : *(const double *)address;
}

/* How many lanes of a column's vector v have a fit and a row. */
INLINE int64_t lanes_in_use(const batch *b, int64_t v) {
    return b->alone ? least(LANES, b->job->cases * b->job->sites - v * LANES) : b->fits;
}

INLINE void fetch(const batch *b, const fq_emos_column *c, int64_t v, wide *out) {
    int64_t used = lanes_in_use(b, v), lane_step = b->alone ? c->row_stride : c->fit_stride;
    int64_t row_step = b->alone ? LANES * c->row_stride : c->row_stride;
    const char *at = c->data + b->first * c->fit_stride + v * row_step;
    if (lane_step == 0) {
        *out = value_at(at, c->type) - (wide){0};
    } else if (used == LANES && c->type == FQ_F64 && lane_step == sizeof(double)) {
        memcpy(out, at, sizeof *out);
    } else if (used == LANES && c->type == FQ_F32 && lane_step == sizeof(float)) {
        narrow values;
        memcpy(&values, at, sizeof values);
        *out = __builtin_convertvector(values, wide);
    } else {
        double values[LANES] = {0};
        for (int l = 0; l < used; l++)
            values[l] = value_at(at + l * lane_step, c->type);
        memcpy(out, values, sizeof values);
    }
    if (v + PREFETCH_ROWS < b->length) {
        __builtin_prefetch(at + PREFETCH_ROWS * row_step);
        __builtin_prefetch(at + PREFETCH_ROWS * row_step + (used - 1) * lane_step * !b->alone);
    }
}

static void total_wide(const batch *b, wide *sums) {
    if (!b->alone)
        return;
    double all = 0;
    for (int l = 0; l < LANES; l++)
        all += (*sums)[l];
    *sums = all - (wide){0};
}

/* One of the caller's arrays, and where it goes. */
typedef struct {
    const fq_emos_column *source;
    vec *column;
    standard *units;
} input;

static int list_inputs(batch *b, input *inputs) {
    const fq_emos_job *job = b->job;
    int count = 0;
    inputs[count++] = (input){&job->obs, b->obs, &b->units[0]};
    inputs[count++] = (input){&job->mean, b->sums[LOCATION].column[1], &b->units[1]};
    if (job->spread.data)
        inputs[count++] = (input){&job->spread, b->sums[LOG_SCALE].column[1], &b->units[2]};
    for (int j = 2; j < b->terms; j++)
        inputs[count++] =
            (input){&job->features[j - 2], b->sums[LOCATION].column[j], &b->units[j + 1]};
    if (job->years.data)
        inputs[count++] = (input){&job->years, b->years, &b->units[b->terms + 1]};
    return count;
}

/* Mark the rows that are finite in every input. Over those, an input's origin is its mean, and its
 * unit is its mean magnitude. */
static void survey(batch *b, const input *inputs, int count) {
    wide values[MAX_INPUTS], rows = {0};
    for (int k = 0; k < count; k++)
        inputs[k].units->origin = inputs[k].units->unit = (wide){0};
    for (int64_t v = 0; v < b->length; v++) {
        wide zero_if_finite = {0};
        for (int k = 0; k < count; k++) {
            fetch(b, inputs[k].source, v, &values[k]);
            zero_if_finite += values[k] - values[k];
        }
        mask present = is_number(__builtin_convertvector(zero_if_finite, vec)) &
                       below(lane_numbers(), splat((real)lanes_in_use(b, v)));
        b->present[v] = keep(present, splat(1));
        rows += __builtin_convertvector(b->present[v], wide);
        wide_mask kept = __builtin_convertvector(present, wide_mask);
        for (int k = 0; k < count; k++) {
            wide_mask value = (wide_mask)values[k] & kept;
            inputs[k].units->origin += (wide)value;
            inputs[k].units->unit += (wide)(value & INT64_MAX);
        }
    }
    total_wide(b, &rows);
    b->count = __builtin_convertvector(rows, vec);
    for (int l = 0; l < b->fits; l++)
        b->job->rows_used[b->first + l] = (int64_t)rows[l];
    for (int k = 0; k < count; k++) {
        standard *s = inputs[k].units;
        total_wide(b, &s->origin), total_wide(b, &s->unit);
        for (int l = 0; l < LANES; l++) {
            bool sized = s->unit[l] > rows[l] * DBL_MIN;
            s->origin[l] = sized ? s->origin[l] / rows[l] : 0;
            s->unit[l] = sized ? s->unit[l] / rows[l] : 1;
        }
    }
}

static void gather(batch *b) {
    input inputs[MAX_INPUTS];
    int count = list_inputs(b, inputs);
    survey(b, inputs, count);
    b->units[2].origin = (wide){0}; /* The spread stays positive, for its logarithm. */
    for (const input *in = inputs; in < inputs + count; in++) {
        wide origin = in->units->origin, inverse = 1 / in->units->unit, values;
        for (int64_t v = 0; v < b->length; v++) {
            fetch(b, in->source, v, &values);
            vec rounded = __builtin_convertvector((values - origin) * inverse, vec);
            in->column[v] = keep(positive(b->present[v]), rounded);
        }
    }
    /* By the same arithmetic as the observations, so that those on a bound stay on it. */
    wide origin = b->units[0].origin, inverse = 1 / b->units[0].unit;
    b->limits = (bounds){isfinite(b->job->lower), isfinite(b->job->upper),
                         __builtin_convertvector((b->job->lower - origin) * inverse, vec),
                         __builtin_convertvector((b->job->upper - origin) * inverse, vec)};
}

/* Fill the weight column for a version of the fits. */
static void weigh(batch *b, int64_t version) {
    const fq_emos_job *job = b->job;
    const double *weights = version ? job->weights + (version - 1) * job->cases : NULL;
    memcpy(b->weight, b->present, b->length * sizeof(vec));
    for (int64_t c = 0; weights && c < job->cases; c++)
        for (int64_t row = c * job->sites; row < (c + 1) * job->sites; row++)
            if (b->alone)
                ((real *)b->weight)[row] *= (real)weights[c];
            else
                b->weight[row] *= (real)weights[c];
    b->total_weight = b->count * mean_product(b, b->weight, b->present);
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
