/* The series and callbacks that a job takes from its caller, and two closed forms for normals. */
#include "check.h"

static const double PI = 3.14159265358979323846;

/* E |X| for a normal X. */
double mean_distance(double mean, double variance) {
    double z = mean / sqrt(2 * variance);
    return mean * erf(z) + sqrt(2 * variance / PI) * exp(-z * z);
}

/* -E log p(Y), for p = N(mu, sigma^2) and Y ~ N(nu, tau^2). */
double normal_cross_entropy(double mu, double sigma, double nu, double tau) {
    double variance = sigma * sigma;
    return (log(2 * PI * variance) + (tau * tau + (mu - nu) * (mu - nu)) / variance) / 2;
}

/* The series of csrc/kernels/energy.h for an exponent of 1, where libm gives the answer. */
const fq_fit *energy_fits(void) {
    enum { NODES = 256 };
    static fq_fit fits[FQ_FITS];
    if (fits[0].terms)
        return fits;
    fits[0].terms = 14, fits[1].terms = 44, fits[2].terms = FQ_FIT_TERMS, fits[3].terms = 2;
    double means = sqrt(2 / PI), widths = -means;
    for (int n = 0; n < fits[0].terms; n++)
        fits[0].coefficient[n] = means *= (0.5 - n) / ((2 * n + 1) * (n + 1));
    for (int n = 0; n < fits[1].terms; n++)
        fits[1].coefficient[n] = widths *=
            (0.5 - 2 * n) / (2 * n + 1) * (-0.5 - 2 * n) / (2 * n + 2);
    for (int node = 0; node < NODES; node++) {
        double angle = PI * (node + 0.5) / NODES, z2 = 8 / pow(tan(angle / 2), 2);
        double value = mean_distance(sqrt(z2), 1) / sqrt(z2 + 8);
        for (int n = 0; n < fits[2].terms; n++)
            fits[2].coefficient[n] += value * cos(n * angle) * (n ? 2 : 1) / NODES;
    }
    fits[3].coefficient[0] = 1 / sqrt(PI);
    return fits;
}

/* k(x, y) sums |x - y| + x + y, so that taking away the rows' own values leaves the 1-norm. */
double kernel_sum(const double *x, const double *own, const double *weight, int64_t i,
                  int64_t first, int64_t last, int64_t components) {
    double total = 0;
    for (int64_t j = first; j < last; j++) {
        double k = 0;
        for (int64_t c = 0; c < components; c++) {
            double a = x[i * components + c], b = x[j * components + c];
            k += fabs(a - b) + a + b;
        }
        total += weight[j] * (k - own[i] / 2 - own[j] / 2);
    }
    return total;
}

void kernel_values(const double *x, const double *y, double *out, int64_t count) {
    for (int64_t k = 0; k < count; k++)
        out[k] = fabs(x[k] - y[k]) + x[k] + y[k];
}

/* In place of a quadrature, the mean cross-entropy of the terms: exact for single normals. */
double cross_entropy(const double *mu, const double *sigma, const double *weight, int64_t p,
                     int64_t p_end, int64_t q, int64_t q_end) {
    double total = 0;
    for (int64_t i = p; i < p_end; i++)
        for (int64_t j = q; j < q_end; j++)
            total += weight[i] * weight[j] * normal_cross_entropy(mu[i], sigma[i], mu[j], sigma[j]);
    return total;
}
