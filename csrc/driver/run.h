/* Run a job over a range of points: plan, gather, prepare, measure, write. */
#pragma once
#include "../target.h"
#include "stream.h"

enum {
    STREAM_FROM = 64, /* Fewer components are never streamed. */
    SPREAD_FROM = 64, /* Fewer rows are never spread over lanes. */
};

/* What follows from the job alone, and so is the same for every range of its points. */
static group describe(const fq_job *job, bool *streamed) {
    group g = {.job = job, .components = job->components};
    for (const family *const *f = FAMILIES; *f; f++)
        if (strcmp((*f)->name, job->family) == 0)
            g.family = *f;
    for (const fq_part *part = job->parts; part < job->parts + job->part_count; part++) {
        g.model_count += part->models, g.rows += part->models * part->members;
        if (!part->sigma.data)
            g.sample_models = g.model_count, g.sample_rows = g.rows;
    }
    bool few = 2 * point_count(&job->grid) <= LANES;
    bool large = g.rows * g.components * (int64_t)sizeof(vec) > 1 << 20;
    bool in_line = job->parts[0].value.inner[2] == sizeof(real) && g.components >= 4 * STREAM_FROM;
    bool whole = !g.family || g.family->needs_components;
    *streamed = !whole && g.components >= STREAM_FROM && (few || large || in_line);
    g.one_point = *streamed || (few && (whole ? g.components : g.rows) >= SPREAD_FROM);
    return g;
}

static bool accepts(const fq_job *job) {
    bool streamed;
    group g = describe(job, &streamed);
    int64_t vectors =
        g.rows * ((streamed ? 0 : g.components) * (g.rows > g.sample_rows ? 2 : 1) + 6);
    const bool few = 2 * point_count(&job->grid) <= LANES;
    return !(job->kernel_values && few) && !job->kernel_sum && !job->cross_entropy &&
           vectors * (int64_t)sizeof(vec) <= FQ_SCRATCH_LIMIT;
}

static int64_t granularity(const fq_job *job) {
    bool streamed;
    return describe(job, &streamed).one_point ? 1 : LANES;
}

/* An input array, and where a group's rows of it go. */
typedef struct {
    source from;
    vec *to; /* Null if the family's shortcut reads them. */
} input;

typedef struct {
    input *inputs;
    int64_t count;
    bool has_weights, shortcut;
} reading;

static bool has_shortcut(const group *g) {
    const fq_job *job = g->job;
    bool fits = g->family->shortcut && g->components == 1 && g->rows == g->sample_rows;
    for (int64_t p = 0; p < job->part_count; p++)
        fits &= !job->parts[p].weight.data;
    /* For the pooled sum to serve, see crps_samples. */
    bool pools = g->rows > FEW_SAMPLES && !(job->unbiased && job->parts[0].model_weight.data);
    return fits && (job->verb == FQ_ENTROPY || pools);
}

static const source *add_input(reading *all, arena *a, const fq_job *job, const fq_array *array,
                               vec *to, int64_t models, int64_t members, int64_t components) {
    if (!array->data || components == 0)
        return NULL;
    const fq_grid *folds = components > 1 ? &job->folds : NULL;
    input it = {open_source(a, array, &job->grid, models, members, components, folds), to};
    if (!all->inputs)
        return NULL;
    all->inputs[all->count] = it;
    return &all->inputs[all->count++].from;
}

INLINE vec *past(vec *array, int64_t count) { return array ? array + count : NULL; }

static void lay_out(group *g, reading *all, arena *a) {
    const fq_job *job = g->job;
    const bool normals = g->rows > g->sample_rows;
    const int64_t held = g->stream ? 0 : g->components;
    *all = (reading){.shortcut = has_shortcut(g), .has_weights = job->parts[0].model_weight.data};
    all->inputs = take(a, 4 * job->part_count + 1, sizeof(input));
    g->x = take(a, g->rows * held + 4, sizeof(vec)); /* A shortcut may sort it in place. */
    g->sigma = normals ? take(a, g->rows * held, sizeof(vec)) : NULL;
    g->v = take(a, g->rows, sizeof(vec));
    g->w = take(a, g->model_count, sizeof(vec));

    model *models = take(a, g->model_count, sizeof(model));
    int64_t m = 0, r = 0;
    for (const fq_part *part = job->parts; part < job->parts + job->part_count; part++) {
        const int64_t count = part->models, members = part->members, first = r;
        vec *x = all->shortcut ? NULL : past(g->x, r * held);
        const source *values = add_input(all, a, job, &part->value, x, count, members, held);
        add_input(all, a, job, &part->sigma, past(g->sigma, r * held), count, members, held);
        add_input(all, a, job, &part->weight, past(g->v, r), count, members, 1);
        add_input(all, a, job, &part->model_weight, past(g->w, m), count, 1, 1);
        all->has_weights |= part->weight.data != NULL;
        for (int64_t k = 0; k < count; k++, m++, r += members)
            if (models)
                models[m] = (model){r, r + members, part, values, first};
    }
    add_input(all, a, job, &job->gamma, &g->gamma, 1, 1, 1);

    g->models = models;
    g->u = take(a, g->rows, sizeof(vec));
    g->own = take(a, g->rows, sizeof(vec));
    g->own_statistic = take(a, g->rows, sizeof(vec));
    g->count = take(a, g->model_count, sizeof(vec));
    g->bias = take(a, g->model_count, sizeof(vec));
    g->entropy = take(a, g->model_count, sizeof(vec));
    g->used = take(a, held, sizeof(mask));
    g->work = take(a, 2 * (g->rows + 4) + 4 * g->model_count, sizeof(vec));
    for (int f = 0; job->fits && f < FQ_FITS; f++) {
        g->series[f] = take(a, job->fits[f].terms, sizeof(vec));
        for (int64_t k = 0; g->series[f] && k < job->fits[f].terms; k++)
            g->series[f][k] = splat((real)job->fits[f].coefficient[k]);
    }
    if (a->base)
        memset(g->entropy, 0, g->model_count * sizeof(vec));
    if (g->stream)
        open_stream(g->stream, a, g, normals);
}

INLINE void read_group(group *g, const reading *all, int64_t point, int64_t live) {
    for (input *it = all->inputs; it < all->inputs + all->count; it++) {
        advance(&it->from, point, live);
        if (it->to)
            read_rows(it->to, &it->from, 0, it->from.rows),
                prefetch_rows(&it->from, 0, it->from.rows);
    }
    for (int64_t k = 0; g->sigma && !g->stream && k < g->sample_rows * g->components; k++)
        g->sigma[k] = ZERO;
}

INLINE void measure_group(group *g, const reading *all, int64_t point, vec result[3]) {
    g->pairs = ZERO, g->unit = splat(1);
    if (g->stream)
        screen_streamed(g, point), weigh(g);
    else if (!all->shortcut)
        prepare(g, all->has_weights);
    (all->shortcut ? g->family->shortcut : g->family->measure)(g);
    if (g->job->verb != FQ_DECOMPOSE) {
        result[0] = (g->job->verb == FQ_ENTROPY ? g->entropy[0] : g->pairs) * g->unit * g->unit;
        return;
    }
    accumulator aleatoric = EMPTY_SUM;
    for (int64_t m = 0; m < g->model_count; m++)
        accumulate(&aleatoric, g->w[m] * g->entropy[m]);
    vec epistemic = g->job->bma ? g->pairs : 2 * g->pairs;
    if (g->job->unbiased)
        epistemic = vfma(epistemic, g->model_bias, epistemic);
    result[1] = aleatoric.sum * g->unit * g->unit;
    result[2] = epistemic * g->unit * g->unit;
    result[0] = result[1] + result[2];
}

/* Spare lanes repeat a live point, so only counts need to leave them out. */
INLINE void report(const group *g, const vec result[3], int64_t point, int64_t live,
                   fq_status *status) {
    const fq_job *job = g->job;
    mask spoilt = g->invalid | (job->propagate ? g->missing : NONE), undefined = NONE;
    for (int which = 0; which < (job->verb == FQ_DECOMPOSE ? 3 : 1); which++) {
        mask blank = spoilt | g->void_result;
        if (job->verb == FQ_DECOMPOSE && which != 1)
            blank |= g->lone_model;
        undefined |= ~blank & ~is_finite(result[which]);
        write_result(job, which, point, live, choose(blank, splat(NAN), result[which]));
    }
    status->flags |=
        any(g->missing) * FQ_MISSING | any(g->invalid) * FQ_INVALID | any(undefined) * FQ_UNDEFINED;
    for (int64_t l = 0; any(positive(to_real(g->too_few))) && l < live; l++)
        status->too_few += spoilt[l] ? 0 : g->too_few[l];
    for (int64_t l = 0; job->occupied && l < live; l++)
        job->occupied[point + l] = (g->occupied[l] | g->invalid[l]) != 0;
}

static fq_status measure(const fq_job *job, int64_t start, int64_t stop) {
    bool streamed;
    group g = describe(job, &streamed);
    if (!g.family)
        return (fq_status){FQ_UNSUPPORTED, 0};
    stream components;
    g.stream = streamed ? &components : NULL;
    g.power = split_exponent(job->exponent), g.half_power = split_exponent(job->exponent / 2);
    arena a = {0};
    reading all;
    lay_out(&g, &all, &a);
    if (!open_arena(&a))
        return (fq_status){FQ_NO_MEMORY, 0};
    lay_out(&g, &all, &a);

    fq_status status = {0};
    const int64_t step = g.one_point ? 1 : LANES;
    for (int64_t point = start; point < stop && !cancelled(&g); point += step) {
        const int64_t live = least(step, stop - point);
        vec result[3] = {ZERO, ZERO, ZERO};
        read_group(&g, &all, point, live);
        measure_group(&g, &all, point, result);
        report(&g, result, point, live, &status);
    }
    free(a.base);
    return status;
}
