/* The divergence of two normals under k(x, y) = |x - y|^beta.
 *
 * With p = beta / 2, v = sigma^2 + tau^2, z^2 = (mu - nu)^2 / v and
 * r = (sigma^2 - tau^2) / v, it is
 *     c v^p (1F1(-p; 1/2; -z^2 / 2) - ((1 + r)^p + (1 - r)^p) / 2).
 * fastuq/_engine/hypergeometric.py makes the three series below for each beta. Together they cover
 * all z and r. docs/reference/accuracy.md has the errors measured against mpmath, which stay below
 * 1e-6 in float32 and 1e-13 in float64 for 1F1 - 1. */
#pragma once
#include "../simd/elementary.h"

enum {
    MEANS_FIT,    /* c (1F1 - 1) / z^2, a power series in z^2 <= 1 */
    WIDTHS_FIT,   /* c (1 - ((1 + r)^p + (1 - r)^p) / 2) / r^2, a power series in r^2 <= 1/2 */
    FAR_FIT,      /* c 1F1 / (z^2 + FAR_SHIFT)^p, by Chebyshev in 2 z^2 / (z^2 + FAR_SHIFT) - 1 */
    UNIT_ENTROPY, /* One number: the entropy of a standard normal. */
    FAR_SHIFT = 8,
};

/* The usual lengths of the series. */
enum {
    MEANS_TERMS = BY_PRECISION(6, 14),
    WIDTHS_TERMS = BY_PRECISION(8, 18),
    FAR_TERMS = BY_PRECISION(16, 48)
};

INLINE vec power_series(const vec *c, int64_t terms, vec x) {
    vec square = x * x, even = ZERO, odd = ZERO;
    UNROLL_BY(8)
    for (int64_t k = terms - 2; k >= 0; k -= 2)
        even = vfma(even, square, c[k]), odd = vfma(odd, square, c[k + 1]);
    return vfma(odd, x, even);
}

/* Clenshaw's recurrence, on the even and the odd terms at once. */
INLINE vec chebyshev_series(const vec *c, int64_t terms, vec x) {
    vec twice = vfma(4 * x, x, splat(-2)), even[2] = {ZERO, ZERO}, odd[2] = {ZERO, ZERO};
    UNROLL_BY(8)
    for (int64_t k = terms - 2; k >= 0; k -= 2) {
        vec e = vfma(twice, even[0], c[k] - even[1]), o = vfma(twice, odd[0], c[k + 1] - odd[1]);
        even[1] = even[0], even[0] = e, odd[1] = odd[0], odd[0] = o;
    }
    return vfma(x, odd[0] - odd[1], vfma(twice * (real)-0.5, even[1], even[0]));
}

/* Close normals take the two sums of positive terms. For the others little can cancel. */
typedef struct {
    mask close;
    vec z2, r2, t; /* The arguments of the three series. */
    vec wide;      /* v (z^2 + FAR_SHIFT) */
    vec base;      /* The series that serve are multiplied by this to the power p. */
} energy_pair;

INLINE energy_pair energy_arguments(vec difference, vec sigma, vec tau) {
    vec square = difference * difference, v = vfma(sigma, sigma, tau * tau);
    vec wide = vfma(v, splat(FAR_SHIFT), square), inverse = 1 / vmax(v, splat(TINY));
    vec r = (sigma - tau) * (sigma + tau) * inverse, z2 = square * inverse, r2 = r * r;
    mask close = below(z2, splat(1)) & below(r2, splat((real)0.5));
    vec t = 2 * square / vmax(wide, splat(TINY)) - 1;
    return (energy_pair){close, z2, r2, t, wide, choose(close, v, wide)};
}

INLINE vec energy_near_shape(energy_pair pair, const vec *means, int64_t means_terms,
                             const vec *widths, int64_t widths_terms) {
    return pair.z2 * power_series(means, means_terms, pair.z2) +
           pair.r2 * power_series(widths, widths_terms, pair.r2);
}

/* `power` is base^p, `far` the Chebyshev series at t, and `entropies` the sum of both normals'. */
INLINE vec energy_divergence(energy_pair pair, vec power, vec near, vec far, vec entropies) {
    return vfma(power, choose(pair.close, near, far), -keep(~pair.close, entropies));
}
