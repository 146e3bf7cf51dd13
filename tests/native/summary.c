/* fq_summarise against each statistic's definition. */
#include "check.h"

enum { THRESHOLDS = 2, LEVELS = 3 };
static const double LEVEL[LEVELS] = {0, 0.3, 1};

/* The rows of all the results, one after another. BINS starts those of alpha, and then beta's. */
enum {
    COUNT,
    OVERLAP,
    MEAN,
    ERROR,
    VARIANCE,
    SPREAD,
    SCORE,
    BELOW,
    EQUAL,
    CHANCES,
    QUANTILES = CHANCES + THRESHOLDS,
    ROWS = QUANTILES + LEVELS,
    LEAST = ROWS, /* These two are no results, but make up the range in the status. */
    GREATEST
};

typedef struct {
    fq_summary job;
    table value, weight, obs, thresholds[THRESHOLDS];
} summary_case;

static void expect_order(double *x, int64_t n, double *want) {
    qsort(x, n, sizeof *x, ascending);
    for (int which = 0; which < LEVELS; which++) {
        const double place = LEVEL[which] * (n - 1), low = x[(int)floor(place)];
        want[QUANTILES + which] = low + (place - floor(place)) * (x[(int)ceil(place)] - low);
    }
}

/* From the n members x, whose weights w sum to 1. */
static void expect_sums(const summary_case *it, int64_t point, const double *x, const double *w,
                        int64_t n, double *want) {
    const double y = *entry(&it->obs, point, 0, 0, 0), fair = it->job.fair;
    double mean = 0, overlap = 0, plain = 0, distance = 0, pairs = 0, lower = 0, same = 0;
    for (int64_t i = 0; i < n; i++)
        mean += w[i] * x[i], overlap += w[i] * w[i], distance += w[i] * fabs(x[i] - y);
    for (int64_t i = 0; i < n; i++) {
        plain += w[i] * (x[i] - mean) * (x[i] - mean);
        lower += w[i] * (x[i] < y), same += w[i] * (x[i] == y);
        for (int64_t j = 0; j < i; j++)
            pairs += w[i] * w[j] * fabs(x[i] - x[j]);
    }
    const double bias = n > 1 ? overlap / (1 - overlap) : 0;
    want[OVERLAP] = overlap, want[MEAN] = mean;
    want[VARIANCE] = plain * (1 + bias), want[SPREAD] = sqrt(plain * (1 + fair * bias));
    for (int t = 0; t < THRESHOLDS; t++) {
        want[CHANCES + t] = 0;
        for (int64_t i = 0; i < n; i++)
            want[CHANCES + t] += w[i] * (x[i] > *entry(&it->thresholds[t], point, 0, 0, 0));
    }
    if (!isfinite(y))
        return;
    want[ERROR] = mean - y, want[BELOW] = n * lower, want[EQUAL] = n * same;
    want[SCORE] = n == 1 && fair > 0 ? NAN : distance - pairs * (1 + fair * bias);
}

static double *expect(const summary_case *it, int64_t point) {
    const fq_summary *job = &it->job;
    double *want = allocate(GREATEST + 1, sizeof *want), total = 0;
    double *x = allocate(job->members, sizeof *x), *w = allocate(job->members, sizeof *w);
    int64_t n = 0;
    bool infinite = false;
    want[LEAST] = INFINITY, want[GREATEST] = -INFINITY;
    for (int64_t k = 0; k < job->members; k++) {
        const double value = *entry(&it->value, point, 0, k, 0);
        x[n] = job->roots ? sqrt(fmax(value, 0)) : value;
        w[n] = it->weight.values ? *entry(&it->weight, point, 0, k, 0) : 1;
        infinite |= isinf(value);
        want[LEAST] = fmin(want[LEAST], value), want[GREATEST] = fmax(want[GREATEST], value);
        if (!isnan(value) && w[n] > 0)
            total += w[n++];
    }
    for (int64_t k = 0; k < n; k++)
        w[k] /= total;
    for (int64_t row = 0; row < ROWS; row++)
        want[row] = row == COUNT ? n : NAN;
    if (n > 0 && !infinite) {
        expect_sums(it, point, x, w, n, want);
        expect_order(x, n, want);
    }
    free(x), free(w);
    return want;
}

static bool is_right_status(int isa, const fq_summary *job, double *const *want, int64_t start,
                            int64_t stop) {
    const fq_summary_status status = fq_summarise(isa, job, start, stop);
    double low = INFINITY, high = -INFINITY;
    for (int64_t point = start; point < stop; point++) {
        const double *own = want[point % PERIOD];
        low = own[LEAST] < low ? own[LEAST] : low;
        high = own[GREATEST] > high ? own[GREATEST] : high;
    }
    return !status.flags && (!job->finds_range || (status.least == low && status.greatest == high));
}

/* Ask for a random choice of the results, in two ranges. */
static bool agrees(int isa, fq_summary job, double *const *want, int64_t points) {
    double *chances = NULL;
    double **results[] = {&job.count,    &job.overlap, &job.mean,     &job.error,
                          &job.variance, &job.spread,  &job.crps,     &job.below,
                          &job.equal,    &chances,     &job.quantiles};
    const int64_t first_row[] = {COUNT, OVERLAP, MEAN,  ERROR,   VARIANCE,  SPREAD,
                                 SCORE, BELOW,   EQUAL, CHANCES, QUANTILES, ROWS};
    for (int r = 0; r < LENGTH(results); r++)
        if (below(3) && !(job.weight.data && first_row[r] >= QUANTILES))
            *results[r] = allocate((first_row[r + 1] - first_row[r]) * points, sizeof(double));
    job.chances = chances, job.chance_bits = 64, job.downward = (uint8_t[THRESHOLDS]){0};
    if (!job.weight.data)
        job.passing = allocate(THRESHOLDS * points, sizeof(uint16_t));
    const int64_t split = below(points);
    bool right = is_right_status(isa, &job, want, 0, split) &&
                 is_right_status(isa, &job, want, split, points);
    const double tolerance = job.bits == 32 ? 1e-5 : 1e-12;
    for (int r = 0; r < LENGTH(results); r++) {
        for (int64_t k = 0; *results[r] && k < (first_row[r + 1] - first_row[r]) * points; k++) {
            const double got = (*results[r])[k];
            const double expected = want[k % points % PERIOD][first_row[r] + k / points];
            right &= isnan(expected) ? isnan(got) : fabs(got - expected) <= tolerance;
        }
        free(*results[r]);
    }
    for (int64_t k = 0; job.passing && k < THRESHOLDS * points; k++) {
        const double *own = want[k % points % PERIOD],
                     count = own[COUNT] * own[CHANCES + k / points];
        right &= isnan(count) || job.passing[k] == round(count);
    }
    free(job.passing);
    return right;
}

static void check_case(tally *total, int64_t points, int64_t members, int bits, layout how) {
    const fq_type type = bits == 32 ? FQ_F32 : below(TYPES);
    summary_case it = {.value = draw_table(VALUES, type, 1, members, 1)};
    fq_summary *job = &it.job;
    fq_array thresholds[THRESHOLDS];
    *job = (fq_summary){.bits = bits, .grid = grid_of(points), .members = members};
    job->fair = below(3) / 2.0, job->roots = below(5) == 0, job->finds_range = below(2);
    job->level_count = LEVELS, job->levels = LEVEL;
    job->threshold_count = THRESHOLDS, job->thresholds = thresholds;
    it.obs = draw_table(VALUES, type, 1, 1, 1);
    if (bits == 64 && below(3) == 0)
        it.weight = draw_table(WEIGHTS, FQ_F32, 1, members, 1);
    if (is_float(type) && below(2)) {
        scatter(&it.value, NAN, 0.2), scatter(&it.value, -INFINITY, 0.1 / members);
        scatter(&it.obs, NAN, 0.1), scatter(&it.obs, INFINITY, 0.1);
    }
    job->value = store(&it.value, &job->grid, type, how);
    job->obs = store(&it.obs, &job->grid, type, how);
    job->weight = store(&it.weight, &job->grid, FQ_F32, below(LAYOUTS));
    for (int t = 0; t < THRESHOLDS; t++) {
        it.thresholds[t] = draw_table(WIDTHS, FQ_F32, 1, 1, 1);
        thresholds[t] = store(&it.thresholds[t], &job->grid, FQ_F32, below(LAYOUTS));
    }
    double *want[PERIOD];
    for (int64_t point = 0; point < PERIOD; point++)
        want[point] = expect(&it, point);
    total->cases++;
    for (int isa = 0; fq_isa_name(isa); isa++)
        if (runnable(isa) && !agrees(isa, *job, want, points)) {
            printf("wrong summary in case %d: %s, %d bits, layout %d, %ld points, %ld members\n",
                   total->cases, fq_isa_name(isa), bits, how, (long)points, (long)members);
            total->failures++;
        }
    for (int64_t point = 0; point < PERIOD; point++)
        free(want[point]);
    release(&it.value), release(&it.weight), release(&it.obs);
    for (int t = 0; t < THRESHOLDS; t++)
        release(&it.thresholds[t]);
}

void check_summary(tally *total) {
    static const int POINTS[] = {1, 2, 7, 16, 17, 33, 48};
    for (int members = 1; members <= 131; members += members < 70 ? 1 : 15)
        for (layout how = 0; how < LAYOUTS; how++)
            check_case(total, POINTS[below(LENGTH(POINTS))], members, below(2) ? 32 : 64, how);
}
