/* E (X - mode)^k for k = 1 to 4, of one vector of bounded distributions. */
#pragma once
#include "closed_forms.h"

enum { POWERS = 4, ALTERNATING_TERMS = 22 };

/* [k][j]: the coefficient of e^(j + 1) in a polynomial for the logistic's E max(Z - x, 0)^(k + 1).
 */
typedef struct {
    real of_power[POWERS][ALTERNATING_TERMS];
} logistic_series;

/* With e = exp(-x), that moment is k! (e - e^2 / 2^k + e^3 / 3^k - ...). The weights of Cohen,
 * Rodriguez Villegas and Zagier (2000) bring n terms within 2 / 5.8^n of it, relative, for e <= 1.
 */
static logistic_series logistic_excess_series(void) {
    const int n = ALTERNATING_TERMS;
    double term[ALTERNATING_TERMS + 1] = {1}, total = 1, rest = 0;
    for (int j = 0; j < n; j++) {
        term[j + 1] = term[j] * (n + j) * (n - j) / ((j + 0.5) * (j + 1));
        total += term[j + 1];
    }
    logistic_series series;
    for (int j = n - 1; j >= 0; j--) {
        rest += term[j + 1];
        double coefficient = (j % 2 ? -rest : rest) / total;
        for (int k = 0; k < POWERS; k++)
            series.of_power[k][j] = (real)(coefficient *= (k + 1.0) / (j + 1));
    }
    return series;
}

/* E max(Z - x, 0)^k for x >= 0. The normal's recurrence loses a factor of about x^6 / 24 of the
 * relative accuracy, which is 1e-10 at x = 10, where the tail holds 1e-23. */
INLINE void excess_moments(bool logistic, const logistic_series *series, vec x, vec out[POWERS]) {
    if (logistic) {
        const vec e = exp_minus(x);
        for (int k = 0; k < POWERS; k++)
            out[k] = e * POLYNOMIAL(e, series->of_power[k]);
        return;
    }
    const tail_sums tail = plain_tail(false, x);
    out[0] = tail.integral;
    for (int k = 1; k < POWERS; k++)
        out[k] = vmax((real)k * (k > 1 ? out[k - 2] : tail.mass) - x * out[k - 1], ZERO);
}

/* Censored at no more than one bound. Where mu lies beyond it, only a tail is left. Elsewhere
 * the whole distribution's moments lack what censoring takes from the tail beyond the bound. */
INLINE void censored_moments(const bounded *d, const logistic_series *series, vec moments[POWERS]) {
    const bool has_lower = isfinite(d->lower);
    const vec x = standardised((has_lower ? d->lower : d->upper) - d->mu, d->scale);
    vec t[POWERS];
    excess_moments(d->logistic, series, x, t);
    const real second = d->logistic ? PI * PI / 3 : 1;
    const real fourth = d->logistic ? 7 * PI * PI * PI * PI / 15 : 3;
    const vec inside[POWERS] = {t[0], second - (t[1] + 2 * x * t[0]),
                                t[2] + 3 * x * (t[1] + x * t[0]),
                                fourth - (t[3] + x * (4 * t[2] + x * (6 * t[1] + 4 * x * t[0])))};
    const vec step = has_lower ? d->scale : -d->scale;
    vec unit = splat(1);
    for (int k = 0; k < POWERS; k++)
        unit *= step, moments[k] = unit * choose(equal(d->mode, d->mu), inside[k], t[k]);
}

/* Truncated. The closed forms cancel, so this integrates the density, on panels over which it falls
 * by fixed factors. */
INLINE void truncated_moments(const bounded *d, const double *nodes, const double *weights,
                              int order, vec moments[POWERS]) {
    static const real DROPS[] = {2, 6, 14, 28, 50};
    vec from = standardised(d->mode - d->mu, d->scale), sums[5] = {ZERO};
    for (int sign = -1; sign <= 1; sign += 2) {
        vec room = standardised((sign < 0 ? d->lower : d->upper) - d->mode, d->scale), start = ZERO;
        for (int panel = 0; panel < LENGTH(DROPS) && any(below(start, room)); panel++) {
            vec stop = vmin(reach(d->logistic, from, DROPS[panel]), room), width = stop - start;
            for (int k = 0; k < order; k++) {
                vec t = start + width * (real)nodes[k];
                vec term = width * (real)weights[k] * density_at(d->logistic, from, t);
                UNROLL
                for (int power = 0; power < 5; power++, term *= (real)sign * t)
                    sums[power] += term;
            }
            start = stop;
        }
    }
    vec unit = splat(1);
    for (int power = 1; power < 5; power++)
        unit *= d->scale, moments[power - 1] = sums[power] / sums[0] * unit;
}
