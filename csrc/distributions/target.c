/* The loops over points. Compiled once for each instruction set and precision. */
#include "target.h"
#include "closed_forms.h"

/* The lanes from `start`, or as many as the array has left, followed by ones. */
INLINE vec read_lanes(const fq_bounded *job, const void *array, int64_t start) {
    if (start + LANES <= job->count)
        return load((const real *)array + start);
    vec v = splat(1);
    memcpy(&v, (const real *)array + start, (size_t)(job->count - start) * sizeof(real));
    return v;
}

/* Clipping drops a NaN, so `poison`, which is 0 or NaN, brings it back. */
INLINE void write_lanes(const fq_bounded *job, real *array, int64_t start, vec v, vec poison) {
    v += poison;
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
                 .scale = read_lanes(job, job->scale, start)};
    d.mode = clipped(&d, d.mu);
    return d;
}

INLINE void crps_of(const fq_bounded job, bool logistic, const void *obs, real *out) {
    bool whole = job.lower == -INFINITY && job.upper == INFINITY;
    for (int64_t start = 0; start < job.count; start += LANES) {
        bounded d = read_bounded(&job, logistic, start);
        vec y = obs ? read_lanes(&job, obs, start) : ZERO, result;
        if (whole && obs)
            result = whole_crps(&d, y);
        else if (job.truncated)
            result = truncated_measure(&d, y, obs != NULL);
        else
            result = obs ? censored_crps(&d, y) : censored_entropy(&d);
        write_lanes(&job, out, start, result, d.mu - d.mu);
    }
}

static void crps(const fq_bounded *job, const void *obs, void *out) {
    if (job->standard == FQ_STANDARD_LOGISTIC)
        crps_of(*job, true, obs, out);
    else
        crps_of(*job, false, obs, out);
}

static void moments(const fq_bounded *job, const double *nodes, const double *weights, int order,
                    void *out) {
    for (int64_t start = 0; start < job->count; start += LANES) {
        bounded d = read_bounded(job, job->standard == FQ_STANDARD_LOGISTIC, start);
        vec found[4];
        truncated_moments(&d, nodes, weights, order, found);
        for (int k = 0; k < 4; k++)
            write_lanes(job, (real *)out + k * job->count, start, found[k], d.mu - d.mu);
    }
}

const fq_distributions_target FQ_EXPORT(distributions) = {crps, moments};
