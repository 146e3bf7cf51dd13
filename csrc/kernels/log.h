/* The log rule, for normals. With P the forecast, D(P, Q) = KL(Q || P). */
#pragma once
#include "../formulas/normals.h"
#include "squared_error.h"

/* x - 1 - log x at x = (tau / sigma)^2. With s = (x - 1) / (x + 1) it is
 * 2 s^2 / (1 - s) - 2 (atanh(s) - s), whose Taylor series serves for |s| < 0.1. The first term
 * left out is below 1e-16 of the result. */
INLINE vec width_mismatch(vec sigma, vec tau) {
    static const real ATANH[] = {1 / 3., 1 / 5., 1 / 7., 1 / 9., 1 / 11., 1 / 13., 1 / 15.};
    vec ratio = tau / sigma, change = (tau - sigma) / sigma * (ratio + 1),
        s = change / (change + 2);
    vec close = s * (change - 2 * s * s * POLYNOMIAL(s * s, ATANH));
    vec apart = change - 2 * LN2 * vlog2(vmax(ratio, splat(TINY)));
    return choose(below(vabs(s), splat((real)0.1)), close, apart);
}

/* Alone: the sum of log sigma. For a score: the sum of z^2 / 2. For a divergence: KL(row i || row
 * j), and in a decomposition its mean over both directions. */
static vec log_statistic(const group *g, const vec *x, const vec *sigma, const vec *y,
                         const vec *tau, int64_t n) {
    accumulator total = EMPTY_SUM;
    for (int64_t k = 0; k < n; k++) {
        vec term, z = (x[k] - y[k]) / sigma[k];
        if (x == y) {
            term = LN2 * vlog2(sigma[k]);
        } else if (g->job->verb == FQ_SCORE) {
            term = z * z / 2;
        } else if (g->job->verb == FQ_DIVERGENCE) {
            z = (x[k] - y[k]) / tau[k];
            term = (z * z + width_mismatch(tau[k], sigma[k])) / 2;
        } else {
            term = log_divergence(x[k] - y[k], sigma[k], tau[k]);
        }
        accumulate(&total, term);
    }
    return total.sum;
}

/* Row 0 is the observation. The terms' densities are added relative to the largest. */
static vec log_score(group *g) {
    vec *loss = g->own, best = splat(HUGE_REAL);
    for (int64_t r = 1; r < g->rows; r++) {
        loss[r] = statistic(g, r, r) + statistic(g, r, 0) + g->used_count * HALF_LOG_2PI;
        if (g->rows == 2)
            return loss[r];
        loss[r] = choose(positive(g->v[r]), loss[r] - LN2 * vlog2(g->v[r]), splat(INFINITY));
        best = vmin(loss[r], best);
    }
    accumulator density = EMPTY_SUM;
    for (int64_t r = 1; r < g->rows; r++)
        accumulate(&density, exp2_sum(vmax((best - loss[r]) * LOG2_E, splat(-1100)), ZERO));
    return choose(positive(density.sum), best - LN2 * vlog2(density.sum), splat(INFINITY));
}

/* Half the pairwise epistemic part in linear time: with m the mean of sigma^2, a quarter of the
 * mean over j of (var mu + (mu_j - mean mu)^2 + (sigma_j^2 - m)^2 / m) / sigma_j^2. */
static vec log_pairs_linear(group *g) {
    const int64_t count = g->rows;
    rescale(g, 2);
    g->unit = splat(1);
    moments mu = moments_of(g->x, 1, g->w, count), sigma = moments_of(g->sigma, 1, g->w, count);
    vec mean = sigma.anchor + sigma.shift, root = vsqrt(vfma(mean, mean, sigma.variance));
    accumulator total = EMPTY_SUM;
    for (int64_t j = 0; j < count; j++) {
        vec d = (g->x[j] - mu.anchor) - mu.shift, s = g->sigma[j];
        vec widths = (((s - sigma.anchor) - sigma.shift) * (s + mean) - sigma.variance) / root;
        vec term = g->w[j] * (mu.variance + d * d + widths * widths) / s / s;
        accumulate(&total, keep(positive(g->w[j]), term));
    }
    return total.sum / 4;
}

/* Mixtures need the caller's quadrature, which takes one point in float64. */
static void log_by_quadrature(group *g) {
#if LANES == 1 && FQ_BITS == 64
    const fq_cross_entropy cross = g->job->cross_entropy;
    const double *mu = (double *)g->x, *sigma = (double *)g->sigma, *v = (double *)g->v;
    const model *models = g->models;
    double pairs = 0, aleatoric = 0;
    if (any(g->void_result | g->invalid))
        return;
    for (int64_t m = 0; m < g->model_count; m++) {
        const model *p = &models[m];
        if (p->end - p->first > 1 && g->w[m][0] > 0)
            g->entropy[m][0] = cross(mu, sigma, v, p->first, p->end, p->first, p->end);
        aleatoric += g->w[m][0] * g->entropy[m][0];
    }
    if (g->job->bma)
        pairs = cross(mu, sigma, (double *)g->u, 0, g->rows, 0, g->rows) - aleatoric;
    const bool one_way = g->job->verb == FQ_DIVERGENCE;
    for (int64_t i = 0; !g->job->bma && i < (one_way ? 1 : g->model_count); i++)
        for (int64_t j = 0; j < g->model_count && !cancelled(g); j++) {
            const model *p = &models[i], *q = &models[j];
            double weight = g->w[i][0] * g->w[j][0] / (one_way ? 1 : 2);
            if (i != j && weight > 0)
                pairs += weight * (cross(mu, sigma, v, p->first, p->end, q->first, q->end) -
                                   g->entropy[j][0]);
        }
    g->pairs[0] = pairs < 0 ? 0 : pairs; /* Only the quadrature's error can make it negative. */
#else
    g->pairs = splat(NAN);
#endif
}

static void log_measure(group *g) {
    if (g->job->verb == FQ_SCORE) {
        g->pairs = log_score(g);
        return;
    }
    const bool vectors = g->components > 1;
    if (!g->job->cross_entropy && (vectors || g->job->verb == FQ_DIVERGENCE))
        add_pairs(g, 0, g->model_count, statistic_sum);
    for (int64_t m = 0; m < g->model_count; m++) {
        int64_t r = g->models[m].first;
        g->entropy[m] = statistic(g, r, r) + g->used_count * (HALF_LOG_2PI + (real)0.5);
    }
    if (g->job->cross_entropy)
        log_by_quadrature(g);
    else if (!vectors && g->job->verb == FQ_DECOMPOSE)
        g->pairs = log_pairs_linear(g);
}

static const family LOG = {.name = "log",
                           .measure = log_measure,
                           .normal_statistic = log_statistic,
                           .needs_density = true};
