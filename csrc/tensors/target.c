/* The kernels on a CPU. A group of points is copied into vectors, one point a lane, and its results
 * are copied out again. Compiled once for each instruction set and precision. */
#include "target.h"
#include "../driver/gather.h"

enum { MOST_TILE = FQ_VECTOR_BYTES == 64 ? 8 : 4, SCAN = 1 };

/* One tensor's rows at the current group of points. */
typedef struct {
    vec *rows;
    int64_t step[3]; /* From one model, member and component to the next. */
} staged;

typedef struct {
    fq_tensor_form form;
    int tile;
    const staged *tensors;
} places;

#define form(p) (&(p)->at->form)
#define tile_size(p) ((p)->at->tile)

#include "run.h"

INLINE vec *row_in(const staged *it, int model, int member, int component) {
    return it->rows + model * it->step[0] + member * it->step[1] + component * it->step[2];
}

INLINE vec fetch(const point *p, fq_slot slot, int model, int member, int component) {
    return *row_in(&p->at->tensors[slot], model, member, component);
}

INLINE void store(const point *p, fq_slot slot, int model, int member, int component, vec value) {
    *row_in(&p->at->tensors[slot], model, member, component) = value;
}

typedef void group_kernel(const point *given);

OUTLINE void run_any(const point *given) {
    const places at = {given->at->form, 1, given->at->tensors};
    point p = *given;
    p.at = &at;
    run_point(p);
}

/* The CRPS of samples is so short that it needs a build of its own, without the branches. */
INLINE void run_crps_as(const point *given, fq_step step) {
    places at = {given->at->form, MOST_TILE, given->at->tensors};
    at.form.step = step, at.form.kind = FQ_KIND_SAMPLES, at.form.rule = FQ_RULE_CRPS;
    at.form.propagate = true;
    at.form.type[FQ_SLOT_SCALE] = at.form.type[FQ_SLOT_SCALE_GRADIENT] = FQ_ABSENT;
    at.form.type[FQ_SLOT_WEIGHT] = at.form.type[FQ_SLOT_WEIGHT_GRADIENT] = FQ_ABSENT;
    point p = *given;
    p.at = &at;
    run_point(p);
}
OUTLINE void score_crps(const point *given) { run_crps_as(given, FQ_STEP_SCORE); }
OUTLINE void differentiate_crps(const point *given) { run_crps_as(given, FQ_STEP_GRADIENT); }

static group_kernel *kernel_for(const fq_tensor_form *f) {
    if (f->kind != FQ_KIND_SAMPLES || f->rule != FQ_RULE_CRPS || !f->propagate ||
        f->type[FQ_SLOT_WEIGHT] != FQ_ABSENT)
        return run_any;
    return f->step == FQ_STEP_SCORE      ? score_crps
           : f->step == FQ_STEP_GRADIENT ? differentiate_crps
                                         : run_any;
}

INLINE void store_as(char *to, fq_type type, real value) {
    const double wide = value;
    const float single = (float)value;
    const uint16_t half = type == FQ_F16    ? to_half(single)
                          : type == FQ_BF16 ? to_bfloat(single)
                                            : 0;
    const void *from = type == FQ_F64   ? (const void *)&wide
                       : type == FQ_F32 ? (const void *)&single
                                        : &half;
    memcpy(to, from, TYPE_BYTES[type]);
}

/* The reverse of read_rows. `type` is a constant. */
INLINE void write_rows_as(fq_type type, const source *s, const vec *rows, int64_t live) {
    char *data = (char *)s->data;
    if (s->packed && live == LANES) {
        for (int64_t r = 0; r < s->rows; r++) {
            char *to = data + s->row_offset[r];
            prefetch_results(to, 1);
            if (type == REAL_TYPE)
                memcpy(to, rows + r, sizeof(vec));
            for (int l = 0; type != REAL_TYPE && l < LANES; l++)
                store_as(to + l * TYPE_BYTES[type], type, rows[r][l]);
        }
        return;
    }
    for (int64_t l = 0; l < live; l++)
        for (int64_t r = 0; r < s->rows; r++)
            store_as(data + s->lane[l] + s->row_offset[r], type, rows[r][l]);
}

OUTLINE void write_rows(const source *s, const vec *rows, int64_t live) {
    if (s->array->type == FQ_F64)
        write_rows_as(FQ_F64, s, rows, live);
    else if (s->array->type == FQ_F32)
        write_rows_as(FQ_F32, s, rows, live);
    else if (s->array->type == FQ_F16)
        write_rows_as(FQ_F16, s, rows, live);
    else
        write_rows_as(FQ_BF16, s, rows, live);
}

/* A job's tensors as gather.h reads them. */
typedef struct {
    fq_grid grid;
    fq_array arrays[FQ_SLOTS];
    source sources[FQ_SLOTS];
    staged tensors[FQ_SLOTS];
    vec *series;
} staging;

static void lay_out(staging *s, const fq_tensor_job *job, arena *a) {
    s->grid.ndim = job->form.ndim;
    memcpy(s->grid.shape, job->shape, sizeof job->shape);
    for (int slot = 0; slot < FQ_SLOTS; slot++) {
        if (job->form.type[slot] == FQ_ABSENT)
            continue;
        const fq_tensor *tensor = &job->tensors[slot];
        const int *size = tensor->size;
        fq_array *array = &s->arrays[slot];
        array->data = tensor->data, array->type = (fq_type)job->form.type[slot];
        memcpy(array->inner, tensor->inner, sizeof tensor->inner);
        memcpy(array->stride, tensor->stride, sizeof tensor->stride);
        s->sources[slot] = open_source(a, array, &s->grid, size[0], size[1], size[2], NULL);
        s->tensors[slot] = (staged){
            take(a, s->sources[slot].rows, sizeof(vec)),
            {size[0] > 1 ? (int64_t)size[1] * size[2] : 0, size[1] > 1 ? size[2] : 0, size[2] > 1}};
    }
    const int terms = LENGTH(job->series[0]), count = LENGTH(job->series) * terms;
    s->series = take(a, count, sizeof(vec));
    for (int k = 0; s->series && k < count; k++)
        s->series[k] = splat((real)job->series[k / terms][k % terms]);
}

static int run(const fq_tensor_job *job, int64_t start, int64_t stop) {
    staging s;
    arena a = {0};
    lay_out(&s, job, &a);
    if (!open_arena(&a))
        return FQ_NO_MEMORY;
    lay_out(&s, job, &a);
    const places at = {job->form, 1, s.tensors};
    const point p = open_point(job, &at, s.series);
    group_kernel *const work = kernel_for(&job->form);
    for (int64_t first = start; first < stop; first += LANES) {
        const int64_t live = least(LANES, stop - first);
        for (int slot = 0; slot < FQ_SLOTS; slot++) {
            source *from = &s.sources[slot];
            if (!has(&p, slot))
                continue;
            advance(from, first, live);
            if (slot < FQ_SLOT_RESULT) {
                read_rows(s.tensors[slot].rows, from, 0, from->rows);
                prefetch_rows(from, 0, from->rows);
            }
        }
        work(&p);
        for (int slot = FQ_SLOT_RESULT; slot < FQ_SLOTS; slot++)
            if (has(&p, slot))
                write_rows(&s.sources[slot], s.tensors[slot].rows, live);
    }
    free(a.base);
    return 0;
}

const fq_tensors_target FQ_EXPORT(tensors) = {run};
