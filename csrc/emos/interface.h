/* Distributional regression: many small fits of a location and a log scale, each linear in its
 * predictors. The function is serial and reentrant, and trusts fastuq/_engine/emos.py to have
 * checked its arguments. The build gives cffi this file, less its preprocessor lines. */
#pragma once
#include "../fastuq.h"

enum {
    FQ_EMOS_MAX_FEATURES = 62,
    FQ_EMOS_LEAST_ROWS = 2, /* A fit needs this many for each of its coefficients. */
    /* Fits with more rows are done one at a time, as a vector of them would not stay in cache. */
    FQ_EMOS_MOST_SHARED_ROWS = 2048
};

typedef enum { FQ_EMOS_NORMAL, FQ_EMOS_LOGISTIC } fq_emos_family;
typedef enum { FQ_EMOS_CRPS, FQ_EMOS_LOG } fq_emos_loss;

/* How a fit ended. The numbers are stored in files. */
typedef enum {
    FQ_EMOS_CONVERGED,
    FQ_EMOS_NOT_CONVERGED, /* The coefficients are the best that were found. */
    FQ_EMOS_SHRUNK, /* Converged under a prior, as there are few cases, or few that differ. */
    FQ_EMOS_EXACT,  /* The observations are constant, or linear in the predictors. */
    FQ_EMOS_TOO_FEW /* The coefficients are NaN. */
} fq_emos_outcome;

/* A (fit, row) array of FQ_F32 or FQ_F64, absent if `data` is null. Strides are in bytes. */
typedef struct {
    const char *data;
    fq_type type;
    int64_t fit_stride, row_stride;
} fq_emos_column;

/* What one site's rows add up to at the optimum, each with its weight. `slope` and `curvature`
 * are the loss's derivatives by the location. */
typedef struct {
    double weight, slope, squared_slope, curvature;
} fq_emos_site;

typedef struct {
    fq_emos_family family;
    fq_emos_loss loss;
    int truncated;       /* Else the bounds censor. Truncation needs 64 bits. */
    double lower, upper; /* Infinite where there is none. No observation lies beyond them. */
    int bits;            /* 32 or 64: the precision of the arithmetic. */

    /* A fit's rows are its cases times its sites, in that order. A row that is not finite in
     * every column is left out. */
    int64_t cases, sites;
    fq_emos_column obs, mean, spread;
    int64_t feature_count;
    const fq_emos_column *features;
    /* Optional: the time in years. The first two features are then the season's sine and cosine,
     * which a fit uses only if it has enough rows, and they span `year` or more. */
    fq_emos_column years;
    double year;
    double floor_share; /* The least spread, as a share of the fit's mean spread. */

    /* Version 0 of a fit weighs its cases equally. The others are refits from that optimum. */
    int64_t versions;
    const double *weights; /* [versions - 1][cases], positive. Only their ratios matter. */
    const double *offsets; /* Optional: [fits][versions][sites], added to the location. */

    /* [fits][versions][2][2 + feature_count]: for the location and then the log scale, the
     * intercept, the slope on the mean or on the log spread, and those on the features. */
    double *coefficients;
    double *floor;      /* [fits]: the least spread that a forecast may use. */
    double *range;      /* [fits]: the greatest observation less the least. */
    int64_t *rows_used; /* [fits] */
    uint8_t *outcome;   /* [fits][versions] */
    /* The caller zeroes these three. */
    double *weight_variance; /* [fits][versions]: over the rows used, once their mean is 1. */
    uint64_t *redundant;     /* [fits]: bit k if feature k adds nothing to those before it. */
    fq_emos_site *site_sums; /* [fits][versions][sites], written if there are offsets. */
} fq_emos_job;

/* Do the fits from `start` to `stop`. No result depends on the range. Gives FQ_NO_MEMORY or 0. */
int64_t fq_emos_fit(int isa, const fq_emos_job *job, int64_t start, int64_t stop);
