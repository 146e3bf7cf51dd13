/* The Gaussian kernel's sums over pairs of scalar samples, in time linear in the samples.
 *
 * In units of gamma, let all samples lie within P - MARGIN of each other. By Poisson summation,
 *     1 - exp(-d^2) = sum over k >= 1 of a_k (1 - cos(2 pi k d / P)),
 *     a_k = 2 sqrt(pi) / P exp(-(pi k / P)^2),
 * and a mean of cosines over pairs is the squared modulus of a mean of waves over samples. MARGIN
 * and CUTOFF keep the periodic images and the dropped terms each below 1e-7 (float32) or 1e-15
 * (float64) of the kernel, however small d is. */
#pragma once
#include "../driver/group.h"

#define MARGIN BY_PRECISION(4.6f, 6.4)
#define CUTOFF BY_PRECISION(4.2f, 6.1) /* The last pi k / P. */

/* Rounding grows with the number of waves, which sets the most. A pass over samples does STRIDE. */
enum { MOST_WAVES = BY_PRECISION(36, 96), STRIDE = 3 };

/* A complex number as 1 - fall + i rise, which keeps small angles to full relative precision. */
typedef struct {
    vec fall, rise;
} wave;

INLINE wave wave_of(vec turns) {
    const vec t = turns - ((turns + ROUNDER) - ROUNDER), square = t * t;
    const vec sine = t * POLYNOMIAL(square, SINE_SERIES);
    const vec cosine = vfma(square, splat(-4), splat(1)) * POLYNOMIAL(square, COSINE_SERIES);
    return (wave){(sine + sine) * sine, (sine + sine) * cosine};
}

/* a b. It is linear, so for `a` times a weight, pass b times that weight as `scaled`. */
INLINE wave product(wave a, vec b_real, vec b_rise, wave scaled) {
    return (wave){vfma(a.fall, b_real, vfma(a.rise, b_rise, scaled.fall)),
                  vfma(a.rise, b_real, vfma(-a.fall, b_rise, scaled.rise))};
}
INLINE wave times(wave a, wave b) { return product(a, 1 - b.fall, b.rise, b); }

typedef struct {
    accumulator fall, rise;
} wave_sum;

/* The weighted mean of a model's samples, moved to their bulk if a few lie far out. Each mean
 * wave's modulus is then found without cancelling. */
static vec bulk_of(const vec *x, const vec *v, int64_t size, vec start, vec gamma) {
    vec centre = start;
    for (int pass = 0; pass < 2; pass++) {
        const vec reach = pass ? 4 * gamma : splat(INFINITY);
        vec shift[2] = {ZERO, ZERO};
        for (int64_t r = 0; r < size; r++) {
            vec sum = vfma(v[r], vmin(vmax(x[r] - centre, -reach), reach), shift[0]);
            shift[0] = shift[1], shift[1] = sum;
        }
        centre += shift[0] + shift[1];
    }
    return centre;
}

/* Add waves 1 to `count` of at most BLOCK samples to `total`. */
static void add_waves(wave_sum *total, int64_t count, const vec *x, const vec *v, int64_t size,
                      vec centre, vec frequency) {
    struct {
        wave current, scaled;
        vec real, rise;
    } state[BLOCK];
    for (int64_t r = 0; r < size; r++) {
        const wave first = wave_of(keep(positive(v[r]), (x[r] - centre) * frequency));
        state[r].current.fall = state[r].scaled.fall = v[r] * first.fall;
        state[r].current.rise = state[r].scaled.rise = v[r] * first.rise;
        state[r].real = 1 - first.fall, state[r].rise = first.rise;
    }
    for (int64_t k = 0; k < count; k += STRIDE) {
        wave sum[STRIDE] = {{ZERO, ZERO}};
        for (int64_t r = 0; r < size; r++) {
            wave it = state[r].current;
            UNROLL
            for (int j = 0; j < STRIDE; j++) {
                sum[j].fall += it.fall, sum[j].rise += it.rise;
                it = product(it, state[r].real, state[r].rise, state[r].scaled);
            }
            state[r].current = it;
        }
        UNROLL
        for (int j = 0; j < STRIDE; j++)
            accumulate(&total[k + j].fall, sum[j].fall),
                accumulate(&total[k + j].rise, sum[j].rise);
    }
}

typedef struct {
    int64_t count; /* Of waves; 0 if too many are needed. */
    vec frequency, amplitude[MOST_WAVES];
} spectrum;

/* For models [0, models). It also finds each one's lowest sample. */
static void choose_spectrum(const group *g, int64_t models, vec *lowest, spectrum *s) {
    vec low = splat(HUGE_REAL), high = -low;
    for (int64_t m = 0; m < models; m++) {
        vec own = splat(HUGE_REAL);
        for (int64_t r = g->models[m].first, end = g->models[m].end; r < end; r++) {
            const vec x = choose(positive(g->v[r]), g->x[r], splat(NAN));
            own = vmin(x, own), high = vmax(x, high);
        }
        low = vmin(own, low), lowest[m] = keep(positive(g->count[m]), own);
    }
    const vec period = vmax(high - low, ZERO) / g->gamma + MARGIN;
    s->count = STRIDE;
    while (s->count <= MOST_WAVES && any(~below(period, splat((real)s->count * (PI / CUTOFF)))))
        s->count += STRIDE;
    s->frequency = 1 / (period * g->gamma);
    if (s->count > MOST_WAVES || any(~below(splat(TINY), s->frequency) | is_infinite(s->frequency)))
        s->count = 0;
    const vec step = PI / period;
    for (int64_t k = 0; k < s->count; k++) {
        const vec u = step * (real)(k + 1), limit = splat(CUTOFF + 1);
        const vec height = exp2_sum(-LOG2_E * u * vmin(u, limit), ZERO);
        s->amplitude[k] = keep(below(u, limit), height) * (2 * RSQRT_PI) * step;
    }
}

/* Whether waves are the cheaper way, by rough counts of cycles. */
static bool waves_pay(const group *g, int64_t models, int64_t count) {
    const double rows = (double)g->models[models - 1].end;
    const double pair = BY_PRECISION(9.0, 12.0) / (g->one_point ? LANES : 1);
    const double each_model = models > 1 ? 20.0 * count + 100 : 20.0 * count;
    return rows * (2.5 * count + 25) + models * each_model < pair * rows * (rows - 1) / 2;
}

/* What add_pairs does for models [0, models). Returns false, having done nothing, if pairs are
 * cheaper or the samples lie too many gammas apart. */
static bool add_pairs_by_waves(group *g, int64_t models) {
    if (models == 0 || !waves_pay(g, models, 3 * STRIDE))
        return false;
    spectrum s;
    vec *centre = g->work, *share = g->work + models, weight = splat(TINY);
    choose_spectrum(g, models, centre, &s);
    if (s.count == 0 || !waves_pay(g, models, s.count))
        return false;

    for (int64_t m = 0; m < models; m++) {
        const int64_t first = g->models[m].first, size = g->models[m].end - first;
        centre[m] = bulk_of(g->x + first, g->v + first, size, centre[m], g->gamma);
        weight += g->w[m];
    }
    for (int64_t m = 0; m < models; m++)
        share[m] = g->w[m] / weight;
    const vec common = bulk_of(centre, share, models, centre[0], g->gamma);

    wave_sum own[MOST_WAVES], earlier[MOST_WAVES]; /* The latter: of the models so far, weighted. */
    accumulator across = {g->pairs, ZERO}, weight_so_far = EMPTY_SUM;
    memset(earlier, 0, s.count * sizeof(wave_sum));
    for (int64_t m = 0; m < models; m++) {
        memset(own, 0, s.count * sizeof(wave_sum));
        for (int64_t r = g->models[m].first, end = g->models[m].end; r < end; r += BLOCK)
            add_waves(own, s.count, g->x + r, g->v + r, least(BLOCK, end - r), centre[m],
                      s.frequency);
        vec within = ZERO, apart = ZERO;
        for (int64_t k = s.count - 1; k >= 0; k--) {
            const vec fall = own[k].fall.sum, rise = own[k].rise.sum;
            within = vfma(s.amplitude[k] / 2, fall * (2 - fall) - rise * rise, within);
        }
        g->entropy[m] = vfma(within, g->bias[m], within);
        if (models == 1)
            break;
        const wave step = wave_of((centre[m] - common) * s.frequency);
        wave shift = step;
        for (int64_t k = 0; k < s.count; k++, shift = times(shift, step)) {
            const wave it = times((wave){own[k].fall.sum, own[k].rise.sum}, shift);
            const vec fall = earlier[k].fall.sum, rise = earlier[k].rise.sum;
            apart +=
                s.amplitude[k] * (it.fall * (weight_so_far.sum - fall) + fall - it.rise * rise);
            accumulate(&earlier[k].fall, g->w[m] * it.fall);
            accumulate(&earlier[k].rise, g->w[m] * it.rise);
        }
        accumulate(&across, g->w[m] * apart), accumulate(&weight_so_far, g->w[m]);
    }
    g->pairs = across.sum;
    return true;
}
