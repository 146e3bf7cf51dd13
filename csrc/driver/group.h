/* A group is LANES points, one a lane; a family is the code of one rule.
 *
 * Every verb is a case of one problem. There are models P_m with weights w_m, each a weighted set
 * of rows: samples, or normal terms. The family gives each model's entropy and the sum over i < j
 * of w_i w_j D(P_i, P_j). An observation is a model of one sample. For a score or a divergence
 * there are two models, of weight 1. */
#pragma once
#include "../fastuq.h"
#include "../simd/elementary.h"
#include "gather.h"

typedef struct {
    int64_t first, end; /* Its rows. */
    const fq_part *part;
    const source *values; /* Its part's, whose row 0 is row `part_first`. */
    int64_t part_first;
} model;

typedef struct group group;

/* A sum over n vectors of components of two rows. For a row with itself, see family. */
typedef vec component_sum(const group *g, const vec *x, const vec *sigma, const vec *y,
                          const vec *tau, int64_t n);

typedef struct {
    const char *name;
    /* Set g->entropy and g->pairs. */
    void (*measure)(group *g);
    /* With normal vectors: the one statistic of a pair of rows that `measure` needs, and of a row
     * alone when both are the same row. Between samples it is always the squared distance. */
    component_sum *normal_statistic;
    /* Optional: read the values, prepare and measure, for scalar samples without member weights. */
    void (*shortcut)(group *g);
    bool needs_density;    /* A sigma of 0 is invalid. */
    bool needs_components; /* `measure` reads the components itself, so they cannot be streamed. */
} family;

struct group {
    const fq_job *job;
    const family *family;
    const model *models;
    int64_t model_count, sample_models, rows, sample_rows, components;
    exponent power, half_power; /* The job's exponent, and half of it. */
    vec *series[FQ_FITS];       /* The coefficients of the job's fits. */

    /* [row * components + c]. Once prepared they are finite, and a missing value is 0. `sigma` is
     * null if all rows are samples. */
    vec *x, *sigma;
    vec *v, *u; /* [row]: the weight within its model, and that times the model's. 0 if missing. */
    vec *w;     /* [model] */
    vec *count; /* [model]: its members of positive weight. */
    vec *bias;  /* [model]: the fair estimator multiplies the sum within a model by 1 + bias. */
    vec model_bias; /* The same for `unbiased` and the sum across models. */
    mask *used;     /* [c]: false under a mask. */
    vec used_count, gamma;

    vec *entropy; /* [model] */
    vec pairs;
    vec unit; /* The results are yet to be multiplied by this, twice. */

    vec *own, *own_statistic; /* [row]: its entropy alone, and its statistic. */
    vec *work;                /* Scratch of 2 (rows + 4) + 4 models vectors. */

    /* With few points, all lanes hold the same one and loops may spread its work over them. */
    bool one_point;
    struct stream *stream; /* Set if the components are too many to hold: see stream.h. */

    bool ordinary; /* The last group had no gaps and no given weights: see prepare. */
    mask missing, invalid, occupied; /* What the inputs hold, in each lane. */
    mask too_few;                    /* Counts, not a mask. */
    mask void_result, lone_model;
};

/* Up to this many samples in all, visiting their pairs is cheaper than pooling them. */
enum { FEW_SAMPLES = 8 };

/* Whether the samples are one model and then a single one, such as an observation. */
INLINE bool has_lone_last(const group *g) {
    return g->sample_models == 2 && g->models[1].end - g->models[1].first == 1;
}

INLINE bool is_cancelled(const fq_job *job) {
    return __atomic_load_n(&job->cancelled, __ATOMIC_RELAXED);
}
INLINE bool cancelled(const group *g) { return is_cancelled(g->job); }

INLINE void write_result(const fq_job *job, int which, int64_t point, int64_t live, vec value) {
    if (job->out_type == REAL_TYPE && live == LANES) {
        real *to = (real *)job->out[which] + point;
        memcpy(to, &value, sizeof value), prefetch_results(to, sizeof value);
    } else {
        for (int64_t l = 0; l < live; l++)
            if (job->out_type == FQ_F32)
                ((float *)job->out[which])[point + l] = (float)value[l];
            else
                ((double *)job->out[which])[point + l] = value[l];
    }
}

/* Multiply all values by a power of two so that squares neither overflow nor underflow, for a rule
 * of the given degree. Streamed components come scaled, with the inverse factor in g->unit. */
static void rescale(group *g, double degree) {
    int64_t count = g->stream ? 0 : g->rows * g->components;
    vec magnitude = ZERO, spread = ZERO;
    for (int64_t k = 0; k < count; k++) {
        magnitude = vmax(vabs(g->x[k]), magnitude);
        if (g->sigma)
            spread = vmax(g->sigma[k], spread);
    }
    vec scale = scale_for(vmax(magnitude, spread));
    for (int64_t k = 0; k < count; k++) {
        g->x[k] *= scale;
        if (g->sigma)
            g->sigma[k] *= scale;
    }
    vec inverse = g->stream ? g->unit : 1 / scale;
    g->unit = degree == 2 ? inverse : degree == 1 ? vsqrt(inverse) : vpow(inverse, g->half_power);
}
