/* Fits of every shape, with arrays of exactly their size. The data come from a known model, whose
 * slope each fit must find. tests/postprocess checks the optimum itself. */
#include "check.h"
#include "../../csrc/emos/interface.h"

#define SLOPE 2.0

/* Values on (fits, rows), stored by fit or by row in either type. */
static fq_emos_column column_of(const double *values, int64_t fits, int64_t rows) {
    bool single = below(2), by_row = below(2);
    int64_t size = single ? sizeof(float) : sizeof(double);
    char *data = allocate(fits * rows, size);
    fq_emos_column c = {data, single ? FQ_F32 : FQ_F64, by_row ? size : rows * size,
                        by_row ? fits * size : size};
    for (int64_t k = 0; k < fits * rows; k++) {
        char *at = data + k / rows * c.fit_stride + k % rows * c.row_stride;
        if (single)
            *(float *)at = (float)values[k];
        else
            *(double *)at = values[k];
    }
    return c;
}

static double *drawn(int64_t count, double low, double high) {
    double *values = allocate(count, sizeof(double));
    for (int64_t k = 0; k < count; k++)
        values[k] = low + (high - low) * uniform();
    return values;
}

static fq_emos_column noise_column(int64_t fits, int64_t rows) {
    double *values = drawn(fits * rows, 1, 3);
    fq_emos_column c = column_of(values, fits, rows);
    free(values);
    return c;
}

/* The bits of `variant` choose the objective, and the rest is drawn. */
static bool finds_the_slope(int isa, int variant, int64_t fits, int64_t sites) {
    fq_emos_job job = {.family = variant & 1, .loss = variant >> 1 & 1, .truncated = variant >= 8};
    job.lower = variant >= 4 ? 0 : -INFINITY, job.upper = variant >= 4 && below(2) ? 20 : INFINITY;
    job.bits = job.truncated || below(4) == 0 ? 64 : 32;
    job.cases = 67, job.sites = sites, job.versions = 1 + below(2), job.feature_count = below(4);
    job.year = 1, job.floor_share = 0.02;
    int64_t rows = job.cases * sites, terms = 2 + job.feature_count, all = fits * job.versions;

    double *mean = drawn(fits * rows, job.truncated ? 0.5 : -1, 8),
           *obs = drawn(fits * rows, -1, 1);
    for (int64_t k = 0; k < fits * rows; k++)
        obs[k] = below(30) ? fmax(obs[k] + SLOPE * mean[k], job.lower) : NAN;
    job.obs = column_of(obs, fits, rows), job.mean = column_of(mean, fits, rows);
    if (below(4))
        job.spread = noise_column(fits, rows);
    if (job.feature_count >= 2 && below(2))
        job.years = noise_column(fits, rows);
    fq_emos_column *features = allocate(job.feature_count, sizeof *features);
    for (int k = 0; k < job.feature_count; k++)
        features[k] = noise_column(fits, rows);
    job.features = features, job.weights = drawn((job.versions - 1) * job.cases, 0.5, 1.5);
    if (sites == 3) {
        job.offsets = drawn(all * sites, -0.1, 0.1);
        job.site_sums = calloc(all * sites, sizeof(fq_emos_site));
    }
    job.coefficients = allocate(all * 2 * terms, sizeof(double));
    job.floor = allocate(fits, sizeof(double)), job.range = allocate(fits, sizeof(double));
    job.rows_used = allocate(fits, sizeof(int64_t)), job.outcome = allocate(all, 1);
    job.redundant = calloc(fits, sizeof(uint64_t));
    job.weight_variance = calloc(all, sizeof(double));

    bool right = fq_emos_fit(isa, &job, 0, fits) == 0;
    for (int64_t k = 0; k < all; k++)
        right = right && fabs(job.coefficients[k * 2 * terms + 1] - SLOPE) < 0.25;

    for (int k = 0; k < job.feature_count; k++)
        free((void *)features[k].data);
    const void *owned[] = {
        mean,      obs,           job.obs.data, job.mean.data, job.spread.data,    job.years.data,
        features,  job.weights,   job.offsets,  job.site_sums, job.coefficients,   job.floor,
        job.range, job.rows_used, job.outcome,  job.redundant, job.weight_variance};
    for (int k = 0; k < LENGTH(owned); k++)
        free((void *)owned[k]);
    return right;
}

void check_emos(tally *total) {
    /* Fits and sites: a full vector and a part, one with offsets, and one with many rows. */
    static const int64_t SHAPES[][2] = {{17, 1}, {2, 3}, {1, 31}};
    for (int isa = 0; fq_isa_name(isa); isa++)
        for (int variant = 0; runnable(isa) && variant < 12; variant++) {
            const int64_t *shape = SHAPES[(variant + isa) % LENGTH(SHAPES)];
            total->cases++;
            if (!finds_the_slope(isa, variant, shape[0], shape[1])) {
                total->failures++;
                printf("emos: variant %d is wrong on %s\n", variant, fq_isa_name(isa));
            }
        }
}
