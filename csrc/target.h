/* What target.c exports each time that it is compiled: once per instruction set and precision. */
#pragma once
#include <math.h>
#include <stdbool.h>
#include <string.h>
#include "fastuq.h"
#include "isas.h"

enum { FQ_SCRATCH_LIMIT = 12 << 20 }; /* More bytes than this, and one lane has to do. */

/* Whether the job is for kernels/crps_score.h, which visits the pairs of weighted members. */
static inline bool is_crps_score(const fq_job *job) {
    const fq_part *forecast = &job->parts[0], *obs = forecast + 1;
    return job->verb == FQ_SCORE && strcmp(job->family, "crps") == 0 && job->components == 1 &&
           obs->members == 1 && !obs->sigma.data && !obs->weight.data &&
           (!forecast->weight.data || forecast->members <= 128);
}

static inline bool fits_float(fq_type type) {
    return type == FQ_F16 || type == FQ_F32 || type == FQ_I8 || type == FQ_I16 || type == FQ_U8 ||
           type == FQ_U16;
}

/* Whether the 32-bit build can run such a job though it asks for 64: see score_narrow. */
static inline bool sorts_in_single(const fq_job *job) {
    const fq_part *forecast = &job->parts[0];
    return fits_float(forecast->value.type) && is_crps_score(job) && !forecast->weight.data &&
           forecast->members <= 1024 && job->out_type == FQ_F64 && job->lower == -INFINITY &&
           job->upper == INFINITY;
}

typedef struct {
    /* False if the job needs the one-lane target, whose scratch is the size of one point. */
    bool (*accepts)(const fq_job *job);
    int64_t (*granularity)(const fq_job *job);
    fq_status (*measure)(const fq_job *job, int64_t start, int64_t stop);
    fq_status (*select)(const fq_selection *job, int64_t start, int64_t stop);
    fq_summary_status (*summarise)(const fq_summary *job, int64_t start, int64_t stop);
    void (*sum_cells)(const fq_runs *runs, const double *terms, const double *weights,
                      double *sums);
    void (*sum_events)(const fq_events *job, const fq_runs *runs, const double *weights);
    fq_status (*sum_crps_bins)(const fq_crps_bins *job, const fq_runs *runs, const double *weights);
} fq_target;
