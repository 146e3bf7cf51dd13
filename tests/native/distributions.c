/* The closed forms of csrc/distributions against values by quadrature, at every count of points. */
#include "../../csrc/distributions/interface.h"
#include "check.h"

static const struct {
    int standard, truncated;
    double mu, scale, lower, upper, obs, crps;
} KNOWN[] = {
    {FQ_STANDARD_LOGISTIC, 0, 0.3, 1.2, -INFINITY, INFINITY, 1, 0.5642212131},
    {FQ_STANDARD_LOGISTIC, 0, 0.3, 1.2, 0, INFINITY, 0, 0.3165155028},
    {FQ_STANDARD_NORMAL, 0, 0.3, 1.2, 0, INFINITY, 1, 0.3597511503},
    {FQ_STANDARD_NORMAL, 1, 0, 1, -1, 2, 0.5, 0.2372870408},
    {FQ_STANDARD_NORMAL, 1, -40, 1, 0, INFINITY, 0.05, 0.0192836924},
};

static void *filled(int64_t count, int bits, double value) {
    void *array = allocate(count, (size_t)bits / 8);
    for (int64_t i = 0; i < count; i++) {
        if (bits == 32)
            ((float *)array)[i] = (float)value;
        else
            ((double *)array)[i] = value;
    }
    return array;
}

static bool holds(int isa, int bits, int k, int64_t count) {
    void *mu = filled(count, bits, KNOWN[k].mu), *scale = filled(count, bits, KNOWN[k].scale);
    void *obs = filled(count, bits, KNOWN[k].obs), *out = filled(4 * count, bits, 0);
    void *crps = filled(count, bits, 0);
    fq_bounded job = {bits,  KNOWN[k].standard, KNOWN[k].truncated, count, mu,
                      scale, KNOWN[k].lower,    KNOWN[k].upper,     0};
    bool good = fq_bounded_crps(isa, &job, obs, crps);
    fq_bounded_moments(isa, &job, (double[]){0.5}, (double[]){1}, 1, out);
    for (int64_t i = 0; i < count; i++) {
        good &= fabs(read_real(crps, bits == 32, i) - KNOWN[k].crps) < (bits == 32 ? 1e-5 : 1e-10);
        good &= read_real(out, bits == 32, 3 * count + i) > 0;
    }
    free(mu), free(scale), free(obs), free(out), free(crps);
    return good;
}

/* The square of a logistic that is censored at 0. */
static bool square_holds(int isa, int64_t count) {
    void *mu = filled(count, 64, 0.3), *scale = filled(count, 64, 1.2);
    double *obs = filled(count, 64, 1), *crps = filled(count, 64, 0);
    fq_bounded job = {64, FQ_STANDARD_LOGISTIC, 0, count, mu, scale, 0, INFINITY, 1};
    bool good = fq_bounded_crps(isa, &job, obs, crps);
    for (int64_t i = 0; i < count; i++)
        good &= fabs(crps[i] - 0.6862893123) < 1e-10;
    free(mu), free(scale), free(obs), free(crps);
    return good;
}

/* Both tails of a normal, one scale above its mean. */
static bool tails_hold(int isa, int bits, int64_t count) {
    void *mu = filled(count, bits, 1), *scale = filled(count, bits, 2);
    void *out = filled(2 * count, bits, 0);
    fq_bounded job = {bits, FQ_STANDARD_NORMAL, 0, count, mu, scale, -INFINITY, INFINITY, 0};
    fq_tails tails = {2, (double[]){3, 3}, (uint8_t[]){0, 1}, bits, count, out};
    fq_tail_probabilities(isa, &job, &tails);
    bool good = true;
    for (int64_t i = 0; i < 2 * count; i++)
        good &= fabs(read_real(out, bits == 32, i) - (i < count ? 0.1586553 : 0.8413447)) < 1e-6;
    free(mu), free(scale), free(out);
    return good;
}

void check_distributions(tally *total) {
    for (int isa = 0; fq_isa_name(isa); isa++)
        for (int64_t count = 1; count < 50 && runnable(isa); count += 7, total->cases++)
            if (!tails_hold(isa, 32, count) || !tails_hold(isa, 64, count)) {
                total->failures++;
                printf("tail probabilities, %s, %d points\n", fq_isa_name(isa), (int)count);
            }
    for (int isa = 0; fq_isa_name(isa); isa++)
        for (int64_t count = 1; count < 50 && runnable(isa); count += 7, total->cases++)
            if (!square_holds(isa, count)) {
                total->failures++;
                printf("squared distribution, %s, %d points\n", fq_isa_name(isa), (int)count);
            }
    for (int isa = 0; fq_isa_name(isa); isa++)
        for (int bits = 32; bits <= 64 && runnable(isa); bits += 32)
            for (int k = 0; k < LENGTH(KNOWN); k++)
                for (int64_t count = 1; count < 150; count += 7, total->cases++)
                    if (!holds(isa, bits, k, count)) {
                        total->failures++;
                        printf("distribution %d, %s, %d bits, %d points\n", k, fq_isa_name(isa),
                               bits, (int)count);
                    }
}
