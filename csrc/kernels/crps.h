/* k(x, y) = |x - y|: the CRPS, and for vectors the energy score with exponent 1. */
#pragma once
#include "../driver/pairs.h"
#include "../simd/sort.h"

/* The sum over pairs of |x_i - x_j| among the first n of `size` sorted values; the rest are
 * infinite. The gap after the k-th value lies between k (n - k) pairs, so no term is negative. */
INLINE vec sum_gaps(const vec *x, int64_t size, vec n) {
    accumulator total = EMPTY_SUM;
    for (int64_t k = 1; k < size;) {
        vec block[2] = {ZERO, ZERO}, before = splat((real)k);
        for (int64_t stop = least(k + BLOCK, size); k < stop; k++, before += 1) {
            vec after = n - before, gap = keep(positive(after), x[k] - x[k - 1]);
            vec sum = vfma(gap, before * after, block[0]);
            block[0] = block[1], block[1] = sum;
        }
        accumulate(&total, block[0] + block[1]);
    }
    return total.sum;
}

/* The same. With nothing missing, the k-th values from both ends bound n - 1 - 2k pairs' worth. */
INLINE vec sum_distances(const vec *x, int64_t size, vec n) {
    if (any(below(n, splat((real)size))))
        return sum_gaps(x, size, n);
    accumulator total = EMPTY_SUM;
    for (int64_t k = 0; k < size / 2;) {
        vec block = ZERO, pairs = splat((real)(size - 1 - 2 * k));
        for (int64_t stop = least(k + BLOCK, size / 2); k < stop; k++, pairs -= 2)
            block += pairs * (x[size - 1 - k] - x[k]);
        accumulate(&total, block);
    }
    return total.sum;
}

/* The sum over pairs i < j of weight_i weight_j |x_i - x_j|. */
static vec sum_weighted(group *g, const vec *x, const vec *weight, int64_t size) {
    vec *key = g->work, *tag = g->work + g->rows + 4;
    memcpy(key, x, size * sizeof(vec)), memcpy(tag, weight, size * sizeof(vec));
    sort_tagged(key, tag, size);
    /* `reach` is the weighted distance from the k-th value to those below it. */
    accumulator before = EMPTY_SUM, reach = EMPTY_SUM, total = EMPTY_SUM;
    for (int64_t k = 1; k < size;) {
        vec more_before = ZERO, more_reach = ZERO, block = ZERO;
        for (int64_t stop = least(k + BLOCK / 2, size); k < stop; k++) {
            more_before += tag[k - 1];
            more_reach = vfma(before.sum + more_before, key[k] - key[k - 1], more_reach);
            block = vfma(tag[k], reach.sum + more_reach, block);
        }
        accumulate(&before, more_before), accumulate(&reach, more_reach);
        accumulate(&total, block);
    }
    return total.sum;
}

/* Sort the values of positive weight into `key`, ahead of infinities, and count them. */
INLINE vec sort_present(vec *key, const vec *x, const vec *weight, int64_t size) {
    mask count = NONE;
    for (int64_t k = 0; k < size; k++) {
        mask present = positive(weight[k]);
        key[k] = choose(present, x[k], splat(INFINITY)), count -= present;
    }
    sort(key, size);
    return to_real(count);
}

INLINE vec crps_distance(group *g, int64_t i, int64_t j) { return vabs(g->x[i] - g->x[j]); }
DEFINE_ROW_SUM(crps_distance)

/* What add_pairs does, by sorting: across models is the pooled sum less the sums within them. */
static void crps_samples(group *g) {
    const int64_t count = g->sample_models;
    /* If one model has nearly all the weight, `unbiased` would magnify that difference's rounding.
     */
    if (g->sample_rows <= 8 || (g->job->unbiased && any(below(splat(100), g->model_bias)))) {
        add_pairs(g, 0, count, crps_distance_sum);
        return;
    }
    const int64_t last = g->models[count - 1].first;
    const bool lone_last = count == 2 && g->sample_rows - last == 1;
    accumulator inside = EMPTY_SUM;
    /* While all samples have the one `weight`, the pooled sort needs no tags. */
    bool alike = true;
    vec weight = ZERO, pooled = ZERO;
    for (int64_t m = 0; m < count; m++) {
        const int64_t first = g->models[m].first, size = g->models[m].end - first;
        vec within;
        if (g->models[m].part->weight.data) {
            within = sum_weighted(g, g->x + first, g->v + first, size), alike = false;
        } else {
            vec n = sort_present(g->work + first, g->x + first, g->v + first, size);
            vec each = 1 / vmax(n, splat(1)), own = g->w[m] * each;
            within = sum_distances(g->work + first, size, n) * each * each;
            alike &= !any(positive(n) & positive(pooled) & ~equal(own, weight));
            weight = choose(positive(n), own, weight), pooled += n;
        }
        g->entropy[m] = vfma(within, g->bias[m], within);
        accumulate(&inside, within * g->w[m] * g->w[m]);
    }
    if (lone_last) {
        g->pairs = g->u[last] * crps_distance_sum(g, last, g->u, 0, last);
    } else if (count > 1 && alike) {
        sort(g->work, g->sample_rows);
        g->pairs = sum_distances(g->work, g->sample_rows, pooled) * weight * weight - inside.sum;
    } else if (count > 1) {
        g->pairs = sum_weighted(g, g->x, g->u, g->sample_rows) - inside.sum;
    }
}

/* With s^2 = sigma^2 + tau^2 and z = |mu - nu| / s, the divergence of two normals is
 *     s sqrt(2 / pi) (1F1(-1/2; 1/2; -z^2 / 2) - 1)
 *         + (sigma - tau)^2 / (sqrt(pi) (sqrt(2) s + sigma + tau)).
 * The first term is s z^2 CRPS_SHAPE(z^2) up to CRPS_Z_LIMIT. Beyond, it grows as s z, which is
 * within 4e-7 (float32) or 3e-15 (float64) of it. */
INLINE vec crps_normals(group *g, int64_t i, int64_t j) {
    vec sigma = g->sigma[i], tau = g->sigma[j], distance = vabs(g->x[i] - g->x[j]);
    vec variance = vfma(sigma, sigma, vfma(tau, tau, splat(TINY))), s = vsqrt(variance);
    vec square = vmin(distance * distance / variance, splat(CRPS_Z_LIMIT * CRPS_Z_LIMIT));
    vec shape = POLYNOMIAL(square, CRPS_SHAPE) / POLYNOMIAL(square, CRPS_SHAPE_BELOW);
    vec beyond = vmax(vfma(s, splat(-CRPS_Z_LIMIT), distance), ZERO);
    vec widths = (sigma - tau) * (sigma - tau) / vfma(s, splat(SQRT2), sigma + tau);
    return vfma(s * square, shape, vfma(widths, splat(RSQRT_PI), beyond));
}
DEFINE_ROW_SUM(crps_normals)

INLINE vec crps_vectors(group *g, int64_t i, int64_t j) { return vsqrt(statistic(g, i, j)); }
DEFINE_ROW_SUM(crps_vectors)

static void crps_measure(group *g) {
    if (g->sigma || g->components > 1)
        rescale(g, 1);
    if (g->components > 1) {
        add_pairs(g, 0, g->model_count, crps_vectors_sum);
    } else {
        crps_samples(g);
        for (int64_t r = g->sample_rows; r < g->rows; r++)
            g->own[r] = g->sigma[r] * RSQRT_PI;
        add_pairs(g, g->sample_models, g->model_count, crps_normals_sum);
    }
    settle(g);
}

/* The sum of |x - centre|. With `gaps`, the numbers are counted and NaN is made infinite. */
INLINE vec sum_absolute(vec *x, int64_t size, vec centre, bool gaps, mask *count) {
    accumulator total = EMPTY_SUM;
    vec farthest = ZERO;
    for (int64_t k = 0; k < size;) {
        vec block[2] = {ZERO, ZERO};
#pragma GCC unroll 2
        for (int64_t stop = least(k + BLOCK, size); k < stop; k++) {
            vec d = vabs(x[k] - centre);
            if (gaps) {
                mask present = is_number(x[k]);
                d = keep(present, d), *count -= present;
                x[k] = vmin(x[k], splat(INFINITY));
            }
            vec sum = block[0] + d;
            block[0] = block[1], block[1] = sum;
        }
        farthest = vmax(block[0] + block[1], farthest);
        accumulate(&total, block[0] + block[1]);
    }
    return choose(is_infinite(farthest), farthest, total.sum);
}

/* The commonest call of all: one pass before an in-place sort, and one after. */
static vec crps_shortcut(group *g) {
    const int64_t size = g->models[0].end;
    const bool scoring = g->job->verb == FQ_SCORE;
    const real fair = (real)g->models[0].part->fair;
    vec *x = g->x, y = scoring ? x[size] : ZERO, centre = keep(is_finite(y), y);
    /* Hope for no gaps, unless the last group had some. Either way gives the same sum. */
    vec n = splat((real)size), distance = splat(NAN);
    if (!any(g->missing))
        distance = sum_absolute(x, size, centre, false, NULL);
    g->missing = ~is_number(y);
    if (any(~is_finite(distance))) {
        mask count = NONE;
        distance = sum_absolute(x, size, centre, true, &count);
        n = to_real(count), g->missing |= positive(to_real((integer)size - count));
    }
    sort(x, size);
    vec entropy = sum_distances(x, size, n) / (n * n);
    if (fair > 0)
        entropy = vfma(entropy, fair / (n - 1), entropy);

    mask too_few = fair > 0 ? equal(n, splat(1)) : NONE;
    g->too_few = -too_few, g->occupied = positive(n);
    g->invalid = is_infinite(distance) | is_infinite(y);
    g->void_result = too_few | ~g->occupied | ~is_number(y);
    return scoring ? distance / n - entropy : entropy;
}

static const family CRPS = {.name = "crps", .measure = crps_measure, .shortcut = crps_shortcut};
