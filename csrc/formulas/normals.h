/* Divergences of N(mu, sigma^2) and N(nu, tau^2), as sums of terms that are not negative. Each
 * takes the `difference` mu - nu. energy_normals.h has the energy score's. */
#pragma once
#include "../simd/elementary.h"

/* With s^2 = sigma^2 + tau^2 and z = |mu - nu| / s, the divergence under the CRPS is
 *     s sqrt(2 / pi) (1F1(-1/2; 1/2; -z^2 / 2) - 1)
 *         + (sigma - tau)^2 / (sqrt(pi) (sqrt(2) s + sigma + tau)).
 * The first term is s z^2 CRPS_SHAPE(z^2) up to CRPS_Z_LIMIT. Beyond, it grows as s z, which is
 * within 4e-7 (float32) or 3e-15 (float64) of it. */
INLINE vec crps_divergence(vec difference, vec sigma, vec tau) {
    vec distance = vabs(difference);
    vec variance = vfma(sigma, sigma, vfma(tau, tau, splat(TINY))), s = vsqrt(variance);
    vec square = vmin(distance * distance / variance, splat(CRPS_Z_LIMIT * CRPS_Z_LIMIT));
    vec shape = POLYNOMIAL(square, CRPS_SHAPE) / POLYNOMIAL(square, CRPS_SHAPE_BELOW);
    vec beyond = vmax(vfma(s, splat(-CRPS_Z_LIMIT), distance), ZERO);
    vec widths = (sigma - tau) * (sigma - tau) / vfma(s, splat(SQRT2), sigma + tau);
    return vfma(s * square, shape, vfma(widths, splat(RSQRT_PI), beyond));
}

/* Ratios to gamma stop here, where the kernel is 1 to rounding, so that their squares are finite.
 */
#define RATIO_LIMIT BY_PRECISION(0x1p30f, 0x1p200)

/* The a below. `per_gamma` is 1 / gamma. */
INLINE vec gaussian_width(vec sigma, vec per_gamma) {
    vec twice = 2 * sigma * per_gamma;
    return vsqrt(vfma(twice, twice, splat(1)));
}

INLINE vec gaussian_entropy(vec sigma, vec per_gamma) {
    vec twice = 2 * sigma * per_gamma, a = gaussian_width(sigma, per_gamma);
    return twice * twice / (2 * a * (a + 1));
}

/* In units of gamma, with a^2 = 1 + 4 sigma^2, b^2 = 1 + 4 tau^2, c^2 = (a^2 + b^2) / 2,
 * m = (a + b) / 2 and e = (sigma^2 - tau^2) / m, the divergence under the Gaussian kernel is
 *     (e^2 (1 + m / (c + m)) / (a b) + 1 - exp(-(mu - nu)^2 / c^2)) / c. */
INLINE vec gaussian_divergence(vec difference, vec sigma, vec tau, vec a, vec b, vec per_gamma) {
    vec m = (a + b) / 2, c = vsqrt(vfma(a, a, b * b) / 2), inverse = 1 / c;
    vec e = ((sigma - tau) * per_gamma) * ((sigma + tau) * per_gamma);
    vec z = difference * per_gamma * inverse;
    vec widths = e / (m * a * b) * (e * (c + 2 * m) / (m * (c + m)));
    return (widths + one_minus_exp2(z * z * LOG2_E)) * inverse;
}

#define HALF_LOG_2PI ((real)0.918938533204672741780)

/* Under the log rule: the mean of the Kullback-Leibler divergences in both directions. */
INLINE vec log_divergence(vec difference, vec sigma, vec tau) {
    vec z = difference / sigma, other = difference / tau;
    vec widths = (sigma - tau) / sigma * ((sigma + tau) / tau);
    return (z * z + other * other + widths * widths) / 4;
}
