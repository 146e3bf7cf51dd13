/* The four verbs at one point, from their definitions, by double loops. */
#include "check.h"

/* Weighted normal terms. A sample is a term whose sigma is 0. */
typedef struct {
    int64_t count;
    double *weight, *mu, *sigma; /* [term], and [term][component in use] */
    double share, entropy;
    bool defined;
} model;

typedef struct {
    const problem *problem;
    int64_t point, components; /* Only those in use: the forecast has a value there. */
    bool *used;
    double gamma;
    answer *answer;
} context;

static double square(double x) { return x * x; }

static double value_or(const table *t, double absent, int64_t point, int64_t m, int64_t k,
                       int64_t c) {
    return t->values ? *entry(t, point, m, k, c) : absent;
}

static void survey(context *at) {
    const fq_job *job = &at->problem->job;
    for (int64_t c = 0; c < job->components; c++) {
        at->used[c] = false;
        for (int64_t p = 0; p < job->part_count; p++)
            for (int64_t m = 0; m < job->parts[p].models; m++)
                for (int64_t k = 0; k < job->parts[p].members; k++) {
                    const part_tables *t = &at->problem->tables[p];
                    double x = *entry(&t->value, at->point, m, k, c);
                    bool missing = isnan(x + value_or(&t->sigma, 0, at->point, m, k, c));
                    at->answer->flags |= missing * FQ_MISSING | (isinf(x) ? FQ_INVALID : 0);
                    at->used[c] |= !missing && !job->parts[p].is_truth;
                }
        at->components += at->used[c];
    }
}

static double variogram(const double *x, const double *y, int64_t n, double p) {
    double total = 0;
    for (int64_t a = 0; a < n; a++)
        for (int64_t b = 0; b < a; b++)
            total += 2 * square(pow(fabs(x[a] - x[b]), p) - pow(fabs(y[a] - y[b]), p));
    return total;
}

/* The rule's mean over draws from term i of p and term j of q. */
static double pair(const context *at, const model *p, int64_t i, const model *q, int64_t j) {
    const int64_t n = at->components;
    const double *x = p->mu + i * n, *y = q->mu + j * n, exponent = at->problem->job.exponent;
    const double *s = p->sigma + i * n, *t = q->sigma + j * n, gamma2 = square(at->gamma);
    const family rule = at->problem->family;
    if (rule == VARIOGRAM)
        return variogram(x, y, n, exponent);
    double sum = 0;
    for (int64_t c = 0; c < n; c++) {
        double d = x[c] - y[c], v = square(s[c]) + square(t[c]);
        if (rule == LOG)
            sum += normal_cross_entropy(x[c], s[c], y[c], t[c]);
        else if (rule == USER)
            sum += fabs(d);
        else if (rule == GAUSSIAN)
            sum += (v > 0 ? log1p(2 * v / gamma2) / 2 : 0) + d * d / (gamma2 + 2 * v);
        else if (rule != SQUARED_ERROR && v > 0)
            return mean_distance(d, v);
        else
            sum += d * d + v;
    }
    if (rule == CRPS || rule == ENERGY)
        return rule == CRPS ? sqrt(sum) : pow(sum, exponent / 2);
    return rule == GAUSSIAN ? -expm1(-sum) : sum;
}

static double cross(const context *at, const model *p, const model *q) {
    double total = 0;
    for (int64_t i = 0; i < p->count; i++)
        for (int64_t j = 0; j < q->count; j++)
            total += p->weight[i] * q->weight[j] * pair(at, p, i, q, j);
    at->answer->scale = fmax(at->answer->scale, fabs(total));
    return total;
}

/* Add a member, unless it has no weight or lacks a component in use. */
static void add_member(const context *at, model *to, const part_tables *t, int64_t m, int64_t k) {
    const fq_job *job = &at->problem->job;
    int64_t slot = to->count * at->components;
    bool whole = at->components > 0;
    for (int64_t c = 0; c < job->components; c++)
        if (at->used[c]) {
            double x = *entry(&t->value, at->point, m, k, c);
            to->mu[slot] = fmin(fmax(x, job->lower), job->upper);
            to->sigma[slot] = value_or(&t->sigma, 0, at->point, m, k, c);
            whole &= !isnan(x + to->sigma[slot++]);
        }
    to->weight[to->count] = value_or(&t->weight, 1, at->point, m, k, 0);
    to->count += whole && to->weight[to->count] > 0;
}

static model read_model(const context *at, int64_t p, int64_t m) {
    const fq_part *part = &at->problem->parts[p];
    const part_tables *t = &at->problem->tables[p];
    model it = {.weight = allocate(part->members * (1 + 2 * at->components), sizeof(double))};
    it.mu = it.weight + part->members, it.sigma = it.mu + part->members * at->components;
    it.share = value_or(&t->model_weight, 1, at->point, m, 0, 0);
    for (int64_t k = 0; k < part->members; k++)
        add_member(at, &it, t, m, k);
    double total = 0, squares = 0;
    for (int64_t k = 0; k < it.count; k++)
        total += it.weight[k];
    for (int64_t k = 0; k < it.count; k++)
        squares += square(it.weight[k] /= total);
    it.defined = it.count > (part->fair > 0);
    at->answer->too_few += part->fair > 0 && it.count == 1;
    if (it.defined && at->problem->family == LOG)
        it.entropy = at->problem->job.verb == FQ_SCORE ? 0 : cross(at, &it, &it);
    else if (it.defined)
        it.entropy = cross(at, &it, &it) / 2;
    if (it.defined && part->fair > 0)
        it.entropy *= 1 - part->fair + part->fair / (1 - squares);
    return it;
}

static double divergence(const context *at, const model *p, const model *q) {
    return cross(at, p, q) - q->entropy - (at->problem->family == LOG ? 0 : p->entropy);
}

static double log_score(const context *at, const model *p, const model *obs) {
    double best = INFINITY, density = 0;
    for (int64_t i = 0; i < p->count; i++)
        best = fmin(best, pair(at, p, i, obs, 0));
    for (int64_t i = 0; i < p->count; i++)
        density += p->weight[i] * exp(best - pair(at, p, i, obs, 0));
    at->answer->scale = fabs(best);
    return best - log(density);
}

static void decompose(const context *at, model *models, int64_t count, double field[3]) {
    const fq_job *job = &at->problem->job;
    double total = 0, squares = 0, aleatoric = 0, epistemic = 0;
    int64_t asked = 0, left = 0;
    for (model *p = models; p < models + count; p++) {
        asked += p->share > 0;
        total += p->share *= p->defined;
        left += p->share > 0;
    }
    if (left == 0)
        return;
    for (model *p = models; p < models + count; p++) {
        squares += square(p->share /= total);
        aleatoric += p->share * p->entropy;
    }
    field[1] = aleatoric;
    if (left == 1 && (job->unbiased || asked > 1))
        return;
    for (model *p = models; p < models + count; p++)
        for (model *q = models; q < models + count; q++)
            if (p != q && p->share * q->share > 0)
                epistemic += p->share * q->share * divergence(at, p, q);
    if (job->cross_entropy) /* It is bilinear, so both estimators agree. */
        epistemic = fmax(epistemic, 0);
    else if (job->bma)
        epistemic /= 2;
    field[2] = job->unbiased ? epistemic / (1 - squares) : epistemic;
    field[0] = field[1] + field[2];
}

static void apply_verb(const context *at, model *models, int64_t count, double field[3]) {
    const fq_job *job = &at->problem->job;
    if (job->verb == FQ_DECOMPOSE)
        decompose(at, models, count, field);
    else if (!models[0].defined || !models[count - 1].defined)
        return;
    else if (job->verb == FQ_ENTROPY)
        field[0] = models[0].entropy;
    else if (job->verb == FQ_SCORE && at->problem->family == LOG)
        field[0] = log_score(at, &models[1], &models[0]);
    else
        field[0] = divergence(at, &models[0], &models[1]);
    if (job->verb == FQ_DIVERGENCE && job->cross_entropy && field[0] < 0)
        field[0] = 0;
}

answer solve(const problem *given, int64_t point) {
    const fq_job *job = &given->job;
    answer result = {.field = {NAN, NAN, NAN}};
    context at = {given, point, 0, allocate(job->components, sizeof(bool)), 0, &result};
    at.gamma = value_or(&given->gamma, 1, point, 0, 0, 0);
    survey(&at);
    result.occupied = at.components > 0 || result.flags & FQ_INVALID;
    if (!(result.flags & (FQ_INVALID | job->propagate * FQ_MISSING))) {
        model *models = allocate(given->parts[0].models + given->parts[1].models, sizeof(model));
        int64_t count = 0;
        for (int64_t p = 0; p < job->part_count; p++)
            for (int64_t m = 0; m < job->parts[p].models; m++)
                models[count++] = read_model(&at, p, m);
        apply_verb(&at, models, count, result.field);
        while (count > 0)
            free(models[--count].weight);
        free(models);
    }
    free(at.used);
    return result;
}
