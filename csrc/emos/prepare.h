/* From gathered columns to a well-scaled problem: orthonormal predictors, a start by least
 * squares, observations in units of the starting scale, and a prior. */
#pragma once
#include "gather.h"

/* A row is telling if it is neither censored nor tied with others at an extreme. With fewer such
 * rows than this for each coefficient, the data could be separated or fitted exactly by chance, so
 * a prior holds the coefficients back. */
enum { AMPLE_ROWS = 5 };
#define STRONGEST_PRIOR ((real)4)
/* The prior of every fit, as a share of one case. It only keeps the optimum finite. */
#define WEAKEST_PRIOR ((real)1e-3)

/* A predictor adds nothing if what the earlier ones leave of it is under these shares of its own
 * deviation or magnitude. The log spread and the season have units of their own, in which a
 * smaller variation would give a slope that is wild for other days. */
#define COLLINEAR ((real)1e-4)
#define ROUNDING ((real)3e-7)
#define LEAST_LOG_SPREAD ((real)0.01)
#define LEAST_SEASON ((real)0.1)

/* Residuals under this share of the observations' deviation are rounding errors. */
#define EXACT ((real)1e-5)
/* The same for the deviation, as a share of their magnitude. */
#define CONSTANT ((real)1e-9)

/* x -= factor y */
static void subtract(const batch *b, vec *x, vec factor, const vec *y) {
    for (int64_t v = 0; v < b->length; v++)
        x[v] = vfma(-factor, y[v], x[v]);
}

/* Each fit's least and greatest value of a gathered column. */
static void find_ends(const batch *b, const vec *column, vec *least, vec *greatest) {
    vec low = ZERO, high = ZERO; /* Rows that are left out hold 0, which is the mean. */
    for (int64_t v = 0; v < b->length; v++)
        low = vmin(low, column[v]), high = vmax(high, column[v]);
    for (int l = 0; b->alone && l < LANES; l++)
        low = vmin(low, splat(low[l])), high = vmax(high, splat(high[l]));
    *least = low, *greatest = high;
}

static void take_log_spread(batch *b) {
    vec *column = b->sums[LOG_SCALE].column[1], floor = splat((real)b->job->floor_share), greatest;
    bool given = b->job->spread.data != NULL;
    for (int64_t v = 0; v < b->length; v++)
        column[v] = given ? b->present[v] * vlog(vmax(column[v], floor)) : ZERO;
    find_ends(b, column, &b->least_log_spread, &greatest);
    for (int l = 0; l < LANES; l++) {
        double mean = given ? b->units[2].unit[l] : 1;
        b->log_spread_units.origin[l] = log(mean), b->log_spread_units.unit[l] = 1;
    }
}

/* The fits whose rows span a year. */
static mask spans_year(const batch *b) {
    if (!b->years)
        return NONE;
    vec earliest, latest;
    find_ends(b, b->years, &earliest, &latest);
    vec unit = __builtin_convertvector(b->units[b->terms + 1].unit, vec);
    return ~below((latest - earliest) * unit, splat((real)b->job->year));
}

/* One step of modified Gram-Schmidt. Gives the fits in which column j is dropped: those in which
 * less than `least` of it remains. */
static mask orthonormalise(const batch *b, design *d, int j, vec least) {
    vec *column = d->column[j], *mixing = d->mixing + j * b->terms, explained = ZERO;
    for (int i = 0; i < j; i++) {
        mixing[i] = mean_product(b, column, d->column[i]);
        subtract(b, column, mixing[i], d->column[i]);
        explained += i ? mixing[i] * mixing[i] : ZERO;
    }
    vec remains = vsqrt(mean_product(b, column, column));
    mask kept = below(vmax(least, COLLINEAR * vsqrt(explained)), remains);
    mixing[j] = choose(kept, remains, splat(1));
    multiply(b, column, keep(kept, 1 / mixing[j]));
    return ~kept;
}

/* Gives each fit's number of coefficients, without those of a season that it does not use. */
static vec prepare_designs(batch *b) {
    design *location = &b->sums[LOCATION], *log_scale = &b->sums[LOG_SCALE];
    int season_terms = b->years ? 2 : 0;
    vec coefficients = splat((real)(2 * b->terms - !b->job->spread.data));
    mask seasonal = spans_year(b) & ~below(b->count, (real)FQ_EMOS_LEAST_ROWS * coefficients);
    take_log_spread(b);
    orthonormalise(b, location, 1, splat(ROUNDING));
    orthonormalise(b, log_scale, 1, splat(LEAST_LOG_SPREAD));
    for (int j = 2; j < b->terms; j++) {
        vec least = splat(ROUNDING);
        if (j < 2 + season_terms) {
            vec unit = __builtin_convertvector(location->units[j]->unit, vec);
            least = choose(seasonal, LEAST_SEASON / unit, splat(INFINITY));
        }
        memcpy(log_scale->column[j], location->column[j], b->length * sizeof(vec));
        b->redundant[j - 2] = orthonormalise(b, location, j, least);
        b->redundant[j - 2] |= orthonormalise(b, log_scale, j, least);
    }
    for (int k = 0; k < season_terms; k++)
        coefficients -= keep(b->redundant[k], splat(2));
    return coefficients;
}

/* 1 in the rows whose observation is not censored, and else 0. */
INLINE vec uncensored(const batch *b, int64_t v) {
    mask inside = below(b->limits.lower, b->obs[v]) & below(b->obs[v], b->limits.upper);
    return keep(inside | everywhere(b->job->truncated), b->present[v]);
}

/* Write the observations' range. Gives the number of rows, with those that share the least or the
 * greatest value, such as dry days, counted as one. */
static vec survey_observations(const batch *b) {
    vec least, greatest, at_least = ZERO, at_greatest = ZERO;
    find_ends(b, b->obs, &least, &greatest);
    for (int64_t v = 0; v < b->length; v++) {
        at_least += keep(equal(b->obs[v], least), b->present[v]);
        at_greatest += keep(equal(b->obs[v], greatest), b->present[v]);
    }
    for (int l = 0; l < b->fits; l++)
        b->job->range[b->first + l] = (greatest[l] - least[l]) * b->units[0].unit[l];
    return b->count + 2 - total(b, at_least) - total(b, at_greatest);
}

/* The weight of the prior: 0 where there are ample telling rows, and rising as they get few. */
static vec prior_strength(vec telling_rows, vec coefficients) {
    vec lack = vmax((real)AMPLE_ROWS * coefficients / vmax(telling_rows, splat(1)) - 1, ZERO);
    return vmin(lack * lack, splat(STRONGEST_PRIOR));
}

/* What the coefficient of the mean's column would be for a slope of 1 in the data's own units. */
static vec unit_slope(const batch *b) {
    wide ratio = b->units[1].unit / b->units[0].unit;
    return b->sums[LOCATION].mixing[b->terms + 1] * __builtin_convertvector(ratio, vec);
}

/* Set the location's start by least squares, and give the residuals. A shrunk fit starts with a
 * slope from 0 to 1 on the mean, and none on the features. */
static vec *start_location(batch *b) {
    vec *residual = b->weight; /* It is not needed yet. */
    memcpy(residual, b->obs, b->length * sizeof(vec));
    if (b->offset) {
        place_offsets(b, 0);
        subtract(b, residual, splat(1), b->offset);
    }
    for (int j = 0; j < b->terms; j++) {
        const vec *column = b->sums[LOCATION].column[j];
        vec slope = mean_product(b, residual, column);
        if (j > 0)
            slope = choose(b->shrunk, j > 1 ? ZERO : vmin(vmax(slope, ZERO), unit_slope(b)), slope);
        subtract(b, residual, b->start[j] = slope, column);
    }
    return residual;
}

/* Take `scale` as the observations' unit. */
static void rescale(batch *b, vec scale) {
    vec inverse = choose(positive(scale), 1 / scale, splat(1));
    multiply(b, b->obs, inverse);
    b->limits.lower = vmax(b->limits.lower * inverse, splat(-FARTHEST_BOUND));
    b->limits.upper = vmin(b->limits.upper * inverse, splat(FARTHEST_BOUND));
    for (int j = 0; j < b->terms; j++)
        b->start[j] *= inverse;
    b->start[b->terms] = choose(positive(scale), ZERO, splat(-INFINITY));
    b->units[0].unit /= __builtin_convertvector(inverse, wide);
}

/* Start the log scale's slopes at those of the absolute errors, relative to their mean. That is
 * exact for normally distributed predictors, and so is the intercept's correction. */
static void start_log_scale(batch *b, const vec *errors, vec mean_error) {
    vec *start = b->start + b->terms;
    for (int j = 1; j < b->terms; j++) {
        vec slope = mean_product(b, errors, b->sums[LOG_SCALE].column[j]) / mean_error;
        start[j] = keep(~(b->shrunk | b->exact), vmin(vmax(slope, splat(-0.5)), splat(0.5)));
        start[0] -= start[j] * start[j] * (real)0.5;
    }
}

/* At a strength of 1, the prior's standard deviations are 1 for the slope on the mean and 1/2 for
 * that on the log spread, both in the data's units. Per deviation of a feature they are one scale
 * for the location and 1/2 for the log scale. The location's intercept stays free, as it sets the
 * chance of an observation on a bound. */
static void set_prior(batch *b, vec strength) {
    vec *location = b->precision, *log_scale = b->precision + b->terms;
    vec slope = unit_slope(b), log_spread = b->sums[LOG_SCALE].mixing[b->terms + 1];
    location[0] = ZERO, log_scale[0] = strength;
    location[1] = strength / vmax(slope * slope, splat((real)1e-12));
    log_scale[1] = 4 * strength / (log_spread * log_spread);
    for (int j = 2; j < b->terms; j++)
        location[j] = strength, log_scale[j] = 4 * strength;
    for (int k = 0; k < 2 * b->terms; k++)
        b->precision[k] += WEAKEST_PRIOR;
}

static void prepare(batch *b) {
    vec coefficients = prepare_designs(b), inside = ZERO;
    vec deviation = vsqrt(mean_product(b, b->obs, b->obs));
    b->constant = below(deviation, splat(CONSTANT));
    for (int64_t v = 0; v < b->length; v++) {
        b->obs[v] = keep(~b->constant, b->obs[v]);
        inside += uncensored(b, v);
    }
    inside = total(b, inside);
    vec strength = prior_strength(vmin(inside, survey_observations(b)), coefficients);
    b->too_few = below(b->count, (real)FQ_EMOS_LEAST_ROWS * coefficients);
    b->shrunk = positive(strength);

    /* Where most rows are censored, only the others show how large the scale is. */
    vec *errors = start_location(b);
    vec of_all = ZERO, of_inside = ZERO;
    for (int64_t v = 0; v < b->length; v++) {
        errors[v] = vabs(errors[v]);
        of_all += errors[v], of_inside += uncensored(b, v) * errors[v];
    }
    vec mean_error = total(b, of_all) / vmax(b->count, splat(1));
    vec error = vmax(mean_error, total(b, of_inside) / vmax(inside, splat(1)));
    b->exact = b->constant | below(error, EXACT * deviation);
    rescale(b, error / mean_deviation(b->job->family));
    start_log_scale(b, errors, mean_error);
    set_prior(b, strength);
}
