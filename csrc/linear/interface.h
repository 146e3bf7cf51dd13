/* The fit of EPICSCORE's linear score model, which fastuq/_engine/linear_model.py defines. */
#pragma once
#include "../fastuq.h"

/* All arrays are contiguous. A calibration has terms = width + 1 coefficients of each kind. */
typedef struct {
    int64_t count, width, rows;
    const double *features; /* [count][width][rows] */
    const double *scores;   /* [count][rows] */
    int64_t rounds, fewest_rows;
    double least_scale, constant_below;
    double *center, *spread, *mean, *scale; /* [count][terms] */
    double *root;                           /* [count][terms (terms + 1) / 2] */
} fq_linear_job;

/* Returns 0 or FQ_NO_MEMORY. No calibration's result depends on another's. */
int64_t fq_fit_linear(int isa, const fq_linear_job *job);
