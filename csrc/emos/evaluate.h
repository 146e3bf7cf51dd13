/* One pass over a batch's rows: the penalised loss, its gradient and its Hessian. */
#pragma once
#include "batch.h"

/* Keeps a trial step from overflowing. The unit is the starting scale. */
#define LOG_SCALE_LIMIT ((real)20)

/* For up to BLOCK vectors of rows: each row's two sums, and then its weighted loss's derivatives
 * by them. second[0], [1] and [2] are by the location twice, by both, and by the log scale twice.
 */
typedef struct {
    int64_t from, length;
    vec sum[2][BLOCK], first[2][BLOCK], second[3][BLOCK];
} row_block;

static void add_up_sums(const batch *b, const vec *coefficients, row_block *r) {
    for (int s = 0; s < 2; s++) {
        const vec *c = coefficients + s * b->terms, *leading = b->sums[s].column[1] + r->from;
        const vec *present = b->present + r->from;
        vec *sum = r->sum[s];
        for (int v = 0; v < r->length; v++)
            sum[v] = vfma(c[1], leading[v], c[0] * present[v]);
        for (int j = 2; j < b->terms; j++) {
            const vec *column = b->sums[s].column[j] + r->from;
            for (int v = 0; v < r->length; v++)
                sum[v] = vfma(c[j], column[v], sum[v]);
        }
    }
    for (int v = 0; b->offset && v < r->length; v++)
        r->sum[LOCATION][v] += b->offset[r->from + v];
}

typedef enum { UNBOUNDED, CENSORED, TRUNCATED } bounding;

/* Fill the block's derivatives, and give its loss. The first three arguments are constants. */
INLINE vec differentiate_as(fq_emos_family family, fq_emos_loss kind, bounding bounded,
                            const batch *b, row_block *r) {
    const vec *obs = b->obs + r->from, *weights = b->weight + r->from;
    vec *log_scales = r->sum[LOG_SCALE], *inverse_scales = r->first[LOG_SCALE], all = ZERO;
    bounds limits = b->limits;
    /* A loop of its own shortens the chain of dependent steps in the next one. */
    for (int v = 0; v < r->length; v++) {
        log_scales[v] = vmin(vmax(log_scales[v], splat(-LOG_SCALE_LIMIT)), splat(LOG_SCALE_LIMIT));
        inverse_scales[v] = vexp(-log_scales[v]);
    }
    for (int v = 0; v < r->length; v++) {
        vec location = r->sum[LOCATION][v], inverse = inverse_scales[v], weight = weights[v];
        vec z = (obs[v] - location) * inverse;
        bounds at = {bounded && limits.has_lower, bounded && limits.has_upper,
                     (limits.lower - location) * inverse, (limits.upper - location) * inverse};
        jet loss;
        if (kind == FQ_EMOS_CRPS) {
            loss = times_scale(bounded == TRUNCATED ? truncated_crps(family, z, at)
                                                    : censored_crps(family, z, at));
            weight /= inverse;
        } else if (bounded == TRUNCATED) {
            loss = truncated_surprise(family, z, log_scales[v], at);
        } else {
            loss = surprise(family, z, log_scales[v]);
            if (bounded == CENSORED) {
                mask over = below(limits.lower, obs[v]), under = below(obs[v], limits.upper);
                vec sign = choose(over, splat(1), splat(-1));
                loss = choose_jet(over & under, loss, censored_surprise(family, z, sign));
            }
        }
        vec per_scale = weight * inverse;
        all = vfma(weight, loss.value, all);
        r->first[LOCATION][v] = per_scale * loss.a, r->first[LOG_SCALE][v] = weight * loss.b;
        r->second[0][v] = per_scale * inverse * loss.aa;
        r->second[1][v] = per_scale * loss.ab, r->second[2][v] = weight * loss.bb;
    }
    return all;
}

INLINE vec differentiate_by_bounds(fq_emos_family family, fq_emos_loss kind, const batch *b,
                                   row_block *r) {
    if (!b->limits.has_lower && !b->limits.has_upper)
        return differentiate_as(family, kind, UNBOUNDED, b, r);
    if (FQ_BITS == 64 && b->job->truncated)
        return differentiate_as(family, kind, TRUNCATED, b, r);
    return differentiate_as(family, kind, CENSORED, b, r);
}

INLINE vec differentiate_by_loss(fq_emos_family family, const batch *b, row_block *r) {
    return b->job->loss == FQ_EMOS_CRPS ? differentiate_by_bounds(family, FQ_EMOS_CRPS, b, r)
                                        : differentiate_by_bounds(family, FQ_EMOS_LOG, b, r);
}

/* Work out the block of rows that starts at vector `from`, and give its loss. */
OUTLINE vec differentiate(const batch *b, const vec *coefficients, int64_t from, row_block *r) {
    r->from = from, r->length = least(BLOCK, b->length - from);
    add_up_sums(b, coefficients, r);
    return b->job->family == FQ_EMOS_NORMAL ? differentiate_by_loss(FQ_EMOS_NORMAL, b, r)
                                            : differentiate_by_loss(FQ_EMOS_LOGISTIC, b, r);
}

/* Add a block to two rows and two columns of the Hessian: terms i and i + 1 of sum s, against j
 * and j + 1 of sum t. Tiles on the diagonal also add to the gradient, which is the last row. */
INLINE void add_tile(batch *b, const row_block *r, int s, int i, int t, int j, bool diagonal) {
    const vec *x0 = b->sums[s].column[i] + r->from, *x1 = b->sums[s].column[i + 1] + r->from;
    const vec *y0 = b->sums[t].column[j] + r->from, *y1 = b->sums[t].column[j + 1] + r->from;
    const vec *first = r->first[s], *second = r->second[s + t];
    vec tile[2][2] = {{ZERO, ZERO}, {ZERO, ZERO}}, slope[2] = {ZERO, ZERO};
    for (int v = 0; v < r->length; v++) {
        vec upper = second[v] * x0[v], lower = second[v] * x1[v];
        vec left = diagonal ? x0[v] : y0[v], right = diagonal ? x1[v] : y1[v];
        tile[0][0] = vfma(upper, left, tile[0][0]);
        tile[1][0] = vfma(lower, left, tile[1][0]);
        tile[1][1] = vfma(lower, right, tile[1][1]);
        if (diagonal)
            slope[0] = vfma(first[v], left, slope[0]), slope[1] = vfma(first[v], right, slope[1]);
        else
            tile[0][1] = vfma(upper, right, tile[0][1]);
    }
    int size = 2 * b->terms;
    accumulator *corner = b->partial_sums + (s * b->terms + i) * size + t * b->terms + j;
    UNROLL
    for (int down = 0; down < 2; down++) {
        UNROLL
        for (int across = 0; across < 2; across++)
            if (i + down < b->terms && j + across < b->terms)
                accumulate(corner + down * size + across, tile[down][across]);
        if (diagonal && i + down < b->terms)
            accumulate(b->partial_sums + size * size + s * b->terms + i + down, slope[down]);
    }
}

/* Complete an estimate from its coefficients. */
static void evaluate(batch *b, estimate *e) {
    int size = 2 * b->terms;
    accumulator loss = EMPTY_SUM;
    row_block r;
    memset(b->partial_sums, 0, (size + 1) * size * sizeof(accumulator));
    for (int64_t from = 0; from < b->length; from += BLOCK) {
        accumulate(&loss, differentiate(b, e->coefficients, from, &r));
        for (int i = 0; i < b->terms; i += 2) {
            for (int s = 0; s < 2; s++) {
                add_tile(b, &r, s, i, s, i, true);
                for (int j = 0; j < i; j += 2)
                    add_tile(b, &r, s, i, s, j, false);
            }
            for (int j = 0; j < b->terms; j += 2)
                add_tile(b, &r, LOG_SCALE, i, LOCATION, j, false);
        }
    }
    e->loss = total(b, loss.sum);
    for (int i = 0; i < size; i++) {
        vec moved = e->coefficients[i] - b->start[i], pull = b->precision[i] * moved;
        e->loss += pull * moved * (real)0.5;
        e->gradient[i] = total(b, b->partial_sums[size * size + i].sum) + pull;
        for (int j = 0; j <= i; j++)
            e->hessian[i * size + j] = total(b, b->partial_sums[i * size + j].sum);
        e->hessian[i * size + i] += b->precision[i];
    }
}

/* Write what each site's rows add up to at the best coefficients, for a fit that is alone. */
static void sum_by_site(const batch *b, fq_emos_site *sums) {
    int64_t sites = b->job->sites, site = 0;
    double inverse = 1 / b->units[0].unit[0];
    row_block r;
    for (int64_t from = 0; from < b->length; from += BLOCK) {
        differentiate(b, b->best.coefficients, from, &r);
        const real *weight = (real *)(b->weight + from);
        const real *slopes = (real *)r.first[LOCATION], *curvatures = (real *)r.second[0];
        for (int row = 0; row < r.length * LANES; row++, site = site + 1 < sites ? site + 1 : 0) {
            if (weight[row] == 0)
                continue;
            double slope = slopes[row] * inverse;
            sums[site].weight += weight[row], sums[site].slope += slope;
            sums[site].squared_slope += slope * slope / weight[row];
            sums[site].curvature += curvatures[row] * inverse * inverse;
        }
    }
}
