/* The loops over points. Compiled once for each instruction set and precision. */
#include "target.h"
#include "moments.h"
#include "squares.h"

/* The lanes from `start`, or as many as the array has left, followed by zeros. */
INLINE vec read_lanes(const fq_bounded *job, const void *array, int64_t start) {
    if (start + LANES <= job->count)
        return load((const real *)array + start);
    vec v = ZERO;
    memcpy(&v, (const real *)array + start, (size_t)(job->count - start) * sizeof(real));
    return v;
}

/* NaN for a negative scale and for a mu that is not finite, which clipping would hide. */
INLINE vec if_valid(const bounded *d, vec result) {
    return (vec)((mask)result | below(d->scale, ZERO) | ~is_finite(d->mu));
}

INLINE void write_lanes(const fq_bounded *job, real *array, int64_t start, vec v) {
    if (start + LANES <= job->count)
        memcpy(array + start, &v, sizeof v);
    else
        memcpy(array + start, &v, (size_t)(job->count - start) * sizeof(real));
}

INLINE bounded read_bounded(const fq_bounded *job, bool logistic, int64_t start) {
    bounded d = {.logistic = logistic,
                 .lower = (real)job->lower,
                 .upper = (real)job->upper,
                 .mu = read_lanes(job, job->mu, start),
                 .scale = read_lanes(job, job->scale, start),
                 .leniency = 1};
    d.mode = clipped(&d, d.mu);
    return d;
}

/* The plain logistic's CRPS is so short that it would wait on its own chain of steps. So a run of
 * vectors goes through each step in turn. Returns 0 if all results are finite, and else NaN. */
enum { RUN = 8 };
INLINE vec logistic_run(const fq_bounded *job, const real *obs, int64_t start, real *out) {
    const real *mu = (const real *)job->mu + start, *scale = (const real *)job->scale + start;
    vec step[RUN], poison = ZERO;
    obs += start, out += start;
    UNROLL
    for (int k = 0, at = 0; k < RUN; k++, at += LANES)
        step[k] = logistic_exponent(load(mu + at), load(scale + at), load(obs + at));
    UNROLL
    for (int k = 0; k < RUN; k++)
        step[k] = logistic_argument(step[k]);
    UNROLL
    for (int k = 0, at = 0; k < RUN; k++, at += LANES) {
        vec result = logistic_crps(load(mu + at), load(scale + at), load(obs + at), step[k]);
        result = choose(below(load(scale + at), ZERO), splat(NAN), result);
        memcpy(out + at, &result, sizeof result);
        poison = vfma(result, ZERO, poison);
    }
    return poison;
}

INLINE int crps_of(const fq_bounded job, bool logistic, const void *obs, real *out) {
    bool whole = logistic && obs && job.lower == -INFINITY && job.upper == INFINITY;
    int64_t start = 0;
    vec poison = ZERO;
    for (; whole && start + RUN * LANES <= job.count; start += RUN * LANES)
        poison += logistic_run(&job, obs, start, out);
    for (; start < job.count; start += LANES) {
        bounded d = read_bounded(&job, logistic, start);
        vec y = obs ? read_lanes(&job, obs, start) : ZERO, result;
        if (whole)
            result = logistic_crps(d.mu, d.scale, y,
                                   logistic_argument(logistic_exponent(d.mu, d.scale, y)));
        else if (FQ_BITS == 64 && job.squared)
            result = obs ? squared_score(&d, y) : squared_entropy(&d);
        else if (job.truncated)
            result = truncated_measure(&d, y, obs != NULL);
        else
            result = obs ? censored_score(&d, y) : censored_entropy(&d);
        result = if_valid(&d, result);
        write_lanes(&job, out, start, result);
        poison = vfma(result, ZERO, poison);
    }
    return !any(~is_number(poison));
}

static int crps(const fq_bounded *job, const void *obs, void *out) {
    if (job->standard == FQ_STANDARD_LOGISTIC)
        return crps_of(*job, true, obs, out);
    return crps_of(*job, false, obs, out);
}

static void moments(const fq_bounded *job, const double *nodes, const double *weights, int order,
                    void *out) {
    const logistic_series series = logistic_excess_series();
    for (int64_t start = 0; start < job->count; start += LANES) {
        bounded d = read_bounded(job, job->standard == FQ_STANDARD_LOGISTIC, start);
        vec found[POWERS];
        if (job->truncated)
            truncated_moments(&d, nodes, weights, order, found);
        else
            censored_moments(&d, &series, found);
        for (int k = 0; k < POWERS; k++)
            write_lanes(job, (real *)out + k * job->count, start, if_valid(&d, found[k]));
    }
}

typedef float floats __attribute__((vector_size(LANES * sizeof(float))));

/* `live` values of `bits` bits from `start`, followed by zeros. */
INLINE vec read_either(const void *array, int bits, int64_t start, int64_t live) {
    floats narrow = {0};
    vec wide = ZERO;
    if (bits == 32) {
        memcpy(&narrow, (const float *)array + start, (size_t)live * sizeof(float));
        return __builtin_convertvector(narrow, vec);
    }
    memcpy(&wide, (const real *)array + start, (size_t)live * sizeof(real));
    return wide;
}

INLINE void write_either(void *array, int bits, int64_t start, int64_t live, vec wide) {
    const floats narrow = __builtin_convertvector(wide, floats);
    if (bits == 32)
        memcpy((float *)array + start, &narrow, (size_t)live * sizeof(float));
    else
        memcpy((real *)array + start, &wide, (size_t)live * sizeof(real));
}

INLINE void tails_of_lanes(const fq_bounded *job, const fq_tails *tails, bool logistic,
                           int64_t start, int64_t live) {
    const vec mu = read_either(job->mu, job->bits, start, live);
    const vec scale = read_either(job->scale, job->bits, start, live);
    const mask missing = ~(is_number(mu) & is_number(scale));
    for (int64_t t = 0; t < tails->count; t++) {
        const vec above_mu = (real)tails->thresholds[t] - mu;
        const vec outward = tails->downward[t] ? -above_mu : above_mu;
        const vec tail = plain_tail(logistic, standardised(outward, scale)).mass;
        const vec chance = choose(below(outward, ZERO), 1 - tail, tail);
        write_either(tails->out, tails->bits, t * tails->stride + start, live,
                     (vec)((mask)chance | missing));
    }
}

INLINE void tails_of(const fq_bounded job, const fq_tails tails, bool logistic) {
    int64_t start = 0;
    for (; start + LANES <= job.count; start += LANES)
        tails_of_lanes(&job, &tails, logistic, start, LANES);
    if (start < job.count)
        tails_of_lanes(&job, &tails, logistic, start, job.count - start);
}

/* Only the builds of 64 bits are called. */
static void tail_probabilities(const fq_bounded *job, const fq_tails *tails) {
    if (FQ_BITS == 64 && job->standard == FQ_STANDARD_LOGISTIC)
        tails_of(*job, *tails, true);
    else if (FQ_BITS == 64)
        tails_of(*job, *tails, false);
}

const fq_distributions_target FQ_EXPORT(distributions) = {crps, moments, tail_probabilities};
