/* Closed forms of normal and logistic distributions, whole, censored or truncated. */
#pragma once
#include <stdint.h>

enum fq_standard { FQ_STANDARD_NORMAL, FQ_STANDARD_LOGISTIC };

/* `count` distributions. The arrays are contiguous, and hold floats of `bits` bits. */
typedef struct {
    int bits;      /* 32 or 64. */
    int standard;  /* An fq_standard. */
    int truncated; /* Whether the tails are cut off. Otherwise they become point masses. */
    int64_t count;
    const void *mu, *scale; /* A scale of 0 is a point mass. */
    double lower, upper;    /* lower <= upper, and less if truncated. Either may be infinite. */
    int squared; /* Whether the CRPS is of the square. That needs censoring, lower >= 0 and 64 bits.
                  */
} fq_bounded;

/* The CRPS at `obs`, or the entropy under the CRPS if `obs` is NULL. The result is not finite where
 * an input is not, where a scale is negative, and where the bounds are so close that the closed
 * form would cancel. Returns whether all results are finite. */
int fq_bounded_crps(int isa, const fq_bounded *job, const void *obs, void *out);

/* Thresholds that all the distributions share, and where their probabilities go. */
typedef struct {
    int64_t count;
    const double *thresholds;
    const uint8_t *downward; /* Whether the values below the threshold are meant. */
    int bits;                /* Those of `out`. */
    int64_t stride;          /* The values from one threshold's row of `out` to the next. */
    void *out;
} fq_tails;

/* The probability beyond each threshold, of the whole distributions: the bounds are not used. The
 * arithmetic has 64 bits, so that small probabilities are accurate relative to themselves. The
 * result is NaN where a parameter is, and unspecified for a point mass on the threshold. */
void fq_tail_probabilities(int isa, const fq_bounded *job, const fq_tails *tails);

/* E (X - m)^k for k = 1 to 4, in four rows of `count`, where m is mu clipped to the bounds. X is
 * truncated, or censored at one bound at most. `nodes` and `weights` are a Gauss-Legendre rule of
 * `order` points on [0, 1]. */
void fq_bounded_moments(int isa, const fq_bounded *job, const double *nodes, const double *weights,
                        int order, void *out);
