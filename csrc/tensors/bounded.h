/* Logistic, censored and truncated forecasts, in float64. The CRPS is that of distributions/. The
 * log score and the gradients are those with which emos/ fits these forecasts. */
#pragma once
#include "../distributions/closed_forms.h"
#include "rules.h"

INLINE bool is_truncated(const point *p) { return form(p)->kind >= FQ_KIND_TRUNCATED_NORMAL; }
INLINE fq_emos_family family_of(const bounded *d) {
    return d->logistic ? FQ_EMOS_LOGISTIC : FQ_EMOS_NORMAL;
}

INLINE bounds bounds_at(const bounded *d, vec lower, vec upper) {
    return (bounds){d->lower > -INFINITY, d->upper < INFINITY, lower, upper};
}

/* x in scales from mu, for the CRPS's derivatives. They would cancel at great distances, where they
 * have long stopped changing. So x comes within 40 scales of the mode, and that within 1000 of mu.
 */
INLINE vec brought_near(const bounded *d, vec x) {
    const vec scale = vmax(d->scale, splat(TINY));
    return vmin(vmax((d->mode - d->mu) / scale, splat(-1000)), splat(1000)) +
           vmin(vmax((x - d->mode) / scale, splat(-40)), splat(40));
}

/* A score, and its derivatives. */
typedef struct {
    vec value, mu, scale, obs;
} differentiated;

INLINE differentiated bounded_crps(const point *p, const bounded *d, vec y) {
    const fq_emos_family family = family_of(d);
    const vec inside = clipped(d, y), z = brought_near(d, inside);
    const bounds b =
        bounds_at(d, brought_near(d, splat(d->lower)), brought_near(d, splat(d->upper)));
    jet loss;
    vec value, by_obs; /* The second is twice the CDF, less 1. */
    if (is_truncated(p)) {
        const interval v = interval_of(family, b);
        const vec passed = v.from_near.above - tail_above(family, v.sign * z, v.anchor).above;
        value = truncated_measure(d, y, true), loss = truncated_crps(family, z, b);
        by_obs = v.sign * (2 * passed / v.mass.value - 1);
    } else {
        value = censored_score(d, y), loss = censored_crps(family, z, b);
        by_obs = 1 - 2 * tail_above(family, z, ZERO).above;
    }
    loss = times_scale(loss);
    by_obs = choose(equal(y, inside), by_obs, sign_of_difference(y, inside));
    return (differentiated){value, loss.a, loss.b, by_obs};
}

/* An observation that equals a bound but for rounding, to float32 or in the last bits, is on it. */
INLINE vec snapped(vec y, real bound) {
    const real size = bound < 0 ? -bound : bound;
    const mask near =
        equal(y, splat((float)bound)) | ~below(splat(size * (real)0x1p-50), vabs(y - bound));
    return size < (real)1e38 ? choose(near, splat(bound), y) : y;
}

INLINE differentiated bounded_log(const point *p, const bounded *d, vec y) {
    const fq_emos_family family = family_of(d);
    y = snapped(snapped(y, d->lower), d->upper);
    const vec inverse = 1 / d->scale, z = (y - d->mu) * inverse;
    const vec offset = vlog(d->scale) + (d->logistic ? 0 : HALF_LOG_2PI);
    jet loss = surprise(family, z, offset);
    vec by_obs = -loss.a;
    if (is_truncated(p)) {
        const bounds b = bounds_at(d, (d->lower - d->mu) * inverse, (d->upper - d->mu) * inverse);
        loss = truncated_surprise(family, z, offset, b);
    } else {
        const mask low = equal(y, splat(d->lower)), on_bound = low | equal(y, splat(d->upper));
        if (any(on_bound))
            loss = choose_jet(on_bound,
                              censored_surprise(family, z, choose(low, splat(-1), splat(1))), loss);
        by_obs = keep(~on_bound, by_obs);
    }
    const mask possible = equal(y, clipped(d, y));
    const vec factor = keep(possible, inverse);
    return (differentiated){choose(possible, loss.value, splat(INFINITY)), factor * loss.a,
                            factor * loss.b, factor * by_obs};
}

INLINE void run_bounded(const point *p) {
    const int kind = form(p)->kind;
    const vec mu = fetch_one(p, FQ_SLOT_VALUE), scale = fetch_one(p, FQ_SLOT_SCALE);
    const row checked = screened(p, mu, scale, 0);
    bounded d = {kind == FQ_KIND_CENSORED_LOGISTIC || kind == FQ_KIND_TRUNCATED_LOGISTIC,
                 (real)p->job->support[0],
                 (real)p->job->support[1],
                 mu,
                 vabs(scale),
                 ZERO,
                 20};
    d.mode = clipped(&d, mu);
    mask undefined = checked.missing | checked.invalid;
    if (form(p)->step == FQ_STEP_ENTROPY) {
        const vec value =
            is_truncated(p) ? truncated_measure(&d, ZERO, false) : censored_entropy(&d);
        store(p, FQ_SLOT_RESULT, 0, 0, 0, choose(undefined, splat(NAN), value));
        return;
    }
    const row obs = observation(p);
    const differentiated it = is_log(p) ? bounded_log(p, &d, obs.x) : bounded_crps(p, &d, obs.x);
    undefined |= obs.missing | obs.invalid | ~is_number(it.value);
    if (form(p)->step == FQ_STEP_SCORE) {
        store(p, FQ_SLOT_RESULT, 0, 0, 0, choose(undefined, splat(NAN), it.value));
        return;
    }
    const chain by = chain_for(p, ~obs.missing, undefined);
    store_gradient(p, FQ_SLOT_VALUE, 0, 0, by, it.mu);
    store_gradient(p, FQ_SLOT_SCALE, 0, 0, by, it.scale);
    store_gradient(p, FQ_SLOT_OBS, 0, 0, by, it.obs);
}
