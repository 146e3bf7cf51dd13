/* The engine's whole interface. The functions are serial and reentrant, and trust their arguments:
 * fastuq/_engine validates them. The build gives cffi this file, less its preprocessor lines. */
#pragma once
#include <stdint.h>

enum { FQ_MAX_DIMS = 32, FQ_FITS = 4, FQ_FIT_TERMS = 64 };

typedef enum {
    FQ_F32,
    FQ_F64,
    FQ_I8,
    FQ_I16,
    FQ_I32,
    FQ_I64,
    FQ_U8,
    FQ_U16,
    FQ_U32,
    FQ_U64,
    FQ_F16,
    FQ_BF16
} fq_type;
typedef enum { FQ_SCORE, FQ_ENTROPY, FQ_DIVERGENCE, FQ_DECOMPOSE } fq_verb;

/* Bits of fq_status.flags. FQ_UNDEFINED: valid inputs gave a result that is not finite. */
enum { FQ_MISSING = 1, FQ_INVALID = 2, FQ_UNDEFINED = 4, FQ_NO_MEMORY = 8, FQ_UNSUPPORTED = 16 };

/* Points are numbered in C order over `shape`. */
typedef struct {
    int64_t ndim;
    int64_t shape[FQ_MAX_DIMS];
} fq_grid;

/* An array on a grid, absent if `data` is null. Strides are in bytes, and 0 where it broadcasts. */
typedef struct {
    const char *data;
    fq_type type;
    int64_t inner[3]; /* model, member, component */
    int64_t stride[FQ_MAX_DIMS], fold_stride[FQ_MAX_DIMS];
} fq_array;

/* Models of one type and size: samples, or normal mixtures if `sigma` is present. */
typedef struct {
    int64_t models, members;
    double fair;
    int is_truth; /* The observation, or a divergence's second argument. */
    fq_array value, sigma, weight, model_weight;
} fq_part;

/* A series that the caller fits for one job. */
typedef struct {
    int64_t terms; /* Even. */
    double coefficient[FQ_FIT_TERMS];
} fq_fit;

/* A kernel of two numbers: out[k] = k(x[k], y[k]). */
typedef void (*fq_kernel_values)(const double *x, const double *y, double *out, int64_t count);
/* A kernel of two vectors: the sum over first <= j < last of weight[j] (k(x_i, x_j) - own[i] / 2 -
 * own[j] / 2). */
typedef double (*fq_kernel_sum)(const double *x, const double *own, const double *weight, int64_t i,
                                int64_t first, int64_t last, int64_t components);
/* -E_Q log p, where P and Q are the mixtures of the terms [p, p_end) and [q, q_end). */
typedef double (*fq_cross_entropy)(const double *mu, const double *sigma, const double *weight,
                                   int64_t p, int64_t p_end, int64_t q, int64_t q_end);

/* One verb under one rule. Parts of samples come before parts of normals. */
typedef struct {
    fq_verb verb;
    const char *family;
    int bits; /* 32 or 64: the precision of the arithmetic. */
    fq_grid grid;
    /* Components that no one stride covers: each point of `folds` has an equal share of them. */
    fq_grid folds;
    int64_t components, part_count;
    const fq_part *parts;
    int propagate, bma, unbiased;
    double exponent, lower, upper;
    fq_array gamma;
    const fq_fit *fits; /* Null, or FQ_FITS of them. */
    fq_kernel_values kernel_values;
    fq_kernel_sum kernel_sum;
    fq_cross_entropy cross_entropy;
    fq_type out_type;
    void *out[3];      /* Contiguous. The result; or total, aleatoric and epistemic. */
    uint8_t *occupied; /* Optional: whether the forecast has any value at the point. */
    int cancelled;     /* Set through fq_cancel. */
} fq_job;

typedef struct {
    int64_t flags;
    int64_t too_few; /* (Model, point) pairs with one sample under the fair estimator. */
} fq_status;

/* Order statistics of each point's members, NaN aside. */
typedef struct {
    int bits;
    fq_grid grid;
    fq_array value;
    int64_t members, rank_count;
    const int64_t *ranks; /* [rank_count][members + 1]: the 1-based rank for each count. */
    void *selected;       /* [rank_count][points], of `bits` bits. */
    int64_t *count;       /* [points] */
    /* Optional: select from |value - reference|, exactly, into doubles. The count is -1 at the
     * points that this cannot settle: those with an infinite input, or a tie made by rounding. */
    fq_array reference;
} fq_selection;

/* The statistics of each point's members. fastuq/_engine/member_statistics.py defines them. */
typedef struct {
    int bits;
    fq_grid grid;
    int64_t members, threshold_count, level_count;
    fq_array value, weight, obs;
    const fq_array *thresholds;
    const double *levels;
    double fair;
    int roots;       /* Take the members' square roots first. */
    int finds_range; /* Set `least` and `greatest` in the status. */
    /* The results, each null if not wanted. From `quantiles` on, they have a row for each level or
     * threshold. */
    double *count, *overlap, *mean, *error, *variance, *spread, *crps, *below, *equal;
    double *quantiles;
    /* The members above each threshold or, where `downward` is set for it, those that are not: as a
     * count, which needs fewer than 65,536 members and no weights, and as a share of `chance_bits`
     * bits. */
    uint16_t *passing;
    void *chances;
    const uint8_t *downward;
    int chance_bits;
} fq_summary;

typedef struct {
    int64_t flags;
    int64_t missing, infinite, negative; /* Members. The last is counted only under `roots`. */
    double lowest;                       /* The least of the negative ones, or 0. */
    double least, greatest;              /* Of the members as they were given, NaN aside. */
} fq_summary_status;

/* Run r is the points from edges[r] up to edges[r + 1], which all belong to cells[r]. */
typedef struct {
    int64_t count;
    const int64_t *edges, *cells;
} fq_runs;

/* Events' chances, to be sorted into the `steps` + 1 bins that lie evenly from 0 to 1. */
typedef struct {
    int64_t events, points, steps;
    /* [event][point]. If `counts` is not null it has the bins' numbers, and stands for `chances`.
     */
    const uint16_t *counts;
    const double *chances;
    const uint8_t *happened;
    double *tally;       /* [cell][event][bin][happened][2]: the cases, and their weight. */
    double *chance_sums; /* [cell][event][bin][happened]: weight times chance, without `counts`. */
} fq_events;

/* Hersbach's (2000) sums. Bin k lies between the k-th smallest member and the next. */
typedef struct {
    int bits;
    fq_grid grid;
    int64_t members;
    fq_array value, obs;
    /* [cell][2][members + 2]: each bin's length below the observation, and then the cases with an
     * observation above all members; the same above, and the cases with one below all. */
    double *sums;
} fq_crps_bins;

/* Instruction sets are numbered from 0, narrowest first. The name is null past the last one. */
const char *fq_isa_name(int isa);
int fq_isa_supported(int isa);

/* Results do not depend on how the points are split, if ranges start at multiples of this. */
int64_t fq_granularity(int isa, const fq_job *job);
fq_status fq_measure(int isa, const fq_job *job, int64_t start, int64_t stop);
/* From any thread: make running calls return soon, with unspecified results. */
void fq_cancel(fq_job *job);

fq_status fq_select(int isa, const fq_selection *job, int64_t start, int64_t stop);
fq_summary_status fq_summarise(int isa, const fq_summary *job, int64_t start, int64_t stop);
/* Add each point's term, times its weight unless `weights` is null, to the sum of its cell. */
void fq_sum_cells(int isa, const fq_runs *runs, const double *terms, const double *weights,
                  double *sums);
/* These two also add to the sums, times the weights. A point without a positive one is skipped. */
void fq_sum_events(int isa, const fq_events *job, const fq_runs *runs, const double *weights);
fq_status fq_sum_crps_bins(int isa, const fq_crps_bins *job, const fq_runs *runs,
                           const double *weights);
