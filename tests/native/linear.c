/* One round of fq_fit_linear is a plain ridge regression, so it must solve the normal equations. */
#include "../../csrc/linear/interface.h"
#include "check.h"

enum { MOST_TERMS = 12 };

static double value_at(const fq_linear_job *job, int64_t c, int64_t column, int64_t row) {
    return column < job->width ? job->features[(c * job->width + column) * job->rows + row]
                               : job->scores[c * job->rows + row];
}

/* Standardised by the fit's own center and spread, each column must have mean 0 and variance 1. */
static bool is_solved(const fq_linear_job *job, int64_t c) {
    const int64_t terms = job->width + 1;
    const double *b = job->mean + c * terms;
    double sums[MOST_TERMS] = {0}, squares[MOST_TERMS] = {0}, slope[MOST_TERMS] = {0}, n = 0;
    for (int64_t row = 0; row < job->rows; row++) {
        double x[MOST_TERMS + 1] = {1}, residual = 0;
        for (int64_t j = 0; j < terms; j++) {
            const int64_t at = c * terms + j;
            x[j + 1] = (value_at(job, c, j, row) - job->center[at]) / job->spread[at];
            residual -= b[j] * x[j];
        }
        if (!isfinite(residual += x[terms]))
            continue;
        n++;
        for (int64_t j = 0; j < terms; j++)
            sums[j] += x[j + 1], squares[j] += x[j + 1] * x[j + 1], slope[j] += residual * x[j];
    }
    bool right = n >= job->rows / 2;
    for (int64_t j = 0; j < terms; j++)
        right &= fabs(sums[j]) + fabs(squares[j] - n) + fabs(slope[j] - b[j]) < 1e-11 * n;
    return right;
}

static void check_shape(tally *total, int64_t count, int64_t width, int64_t rows) {
    const int64_t terms = width + 1;
    double *features = allocate(count * width * rows, 8), *scores = allocate(count * rows, 8);
    for (int64_t k = 0; k < count * width * rows; k++)
        features[k] = k % (17 * width) ? 5 + uniform() : NAN;
    for (int64_t k = 0; k < count * rows; k++)
        scores[k] = k % 23 == 9 ? INFINITY : uniform();
    total->cases++;
    for (int isa = 0; fq_isa_name(isa); isa++) {
        if (!runnable(isa))
            continue;
        fq_linear_job job = {count, width, rows, features, scores, .rounds = 1, .fewest_rows = 3};
        job.center = allocate(count * terms, 8), job.spread = allocate(count * terms, 8);
        job.mean = allocate(count * terms, 8), job.scale = allocate(count * terms, 8);
        job.root = allocate(count * terms * (terms + 1) / 2, 8);
        bool right = fq_fit_linear(isa, &job) == 0;
        for (int64_t c = 0; c < count; c++)
            right &= is_solved(&job, c);
        if (!right) {
            printf("wrong linear fit: %s, %ld fits, %ld features, %ld rows\n", fq_isa_name(isa),
                   (long)count, (long)width, (long)rows);
            total->failures++;
        }
        free(job.center), free(job.spread), free(job.mean), free(job.scale), free(job.root);
    }
    free(features), free(scores);
}

void check_linear(tally *total) {
    for (int64_t width = 1; width < MOST_TERMS; width++) {
        check_shape(total, 1 + below(18), width, 30 + below(40));
        check_shape(total, 1 + below(2), width, 2800 + below(16));
    }
}
