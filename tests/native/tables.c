/* Random inputs, and their copies in each type and memory layout. */
#include "check.h"

enum { ROW, COLUMN, MODEL, MEMBER, COMPONENT, AXES };

/* From the fastest axis to the slowest. */
static const int ORDER[LAYOUTS][AXES] = {
    [MEMBERS_LAST] = {COMPONENT, MEMBER, MODEL, COLUMN, ROW},
    [MEMBERS_FIRST] = {COLUMN, ROW, COMPONENT, MEMBER, MODEL},
    [POINTS_BETWEEN] = {COMPONENT, COLUMN, MEMBER, ROW, MODEL},
    [STRIDED] = {MEMBER, COLUMN, COMPONENT, ROW, MODEL},
};
static const int64_t TYPE_SIZE[] = {4, 8, 1, 2, 4, 8, 1, 2, 4, 8, 2};

bool is_float(fq_type type) { return type == FQ_F16 || type == FQ_F32 || type == FQ_F64; }

int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* As in the Python binding, a grid has no axis of length 1. */
fq_grid grid_of(int64_t points) {
    int64_t rows = 2 + below(4);
    if (points > rows && points % rows == 0)
        return (fq_grid){2, {rows, points / rows}};
    return (fq_grid){points > 1, {points}};
}

/* Exact in the type, and coarse enough for ties. */
static double draw(content what, fq_type type) {
    if (what == VALUES)
        return is_float(type) ? below(1024) / 128.0 - 4 : type >= FQ_U8 ? below(9) : below(9) - 4;
    return what == WEIGHTS && below(6) == 0 ? 0 : 0.25 + below(128) / 64.0;
}

static int64_t size_of(const table *t) {
    return t->period * t->models * t->members * t->components;
}

table draw_table(content what, fq_type type, int64_t models, int64_t members, int64_t components) {
    bool broadcast = what != VALUES && below(4) == 0;
    table t = {broadcast ? 1 : PERIOD, models, members, components, NULL, NULL};
    t.values = allocate(size_of(&t), sizeof(double));
    for (int64_t k = 0; k < size_of(&t); k++)
        t.values[k] = draw(what, type);
    return t;
}

double *entry(const table *t, int64_t point, int64_t model, int64_t member, int64_t component) {
    int64_t row = (point % t->period * t->models + model) * t->members + member;
    return t->values + row * t->components + component;
}

void scatter(table *t, double value, double share) {
    for (int64_t k = 0; k < size_of(t); k++)
        if (uniform() < share)
            t->values[k] = value;
}

/* For a value that float16 holds exactly, and that is not subnormal there. */
static uint16_t half_bits(double value) {
    if (!isfinite(value) || value == 0)
        return isnan(value) ? 0x7e00 : value == 0 ? 0 : value > 0 ? 0x7c00 : 0xfc00;
    int exponent;
    const double fraction = frexp(fabs(value), &exponent);
    return (value < 0) << 15 | (exponent + 14) << 10 | (int)(fraction * 2048 - 1024);
}

static void write_value(void *to, fq_type type, double value) {
    if (type == FQ_F32)
        *(float *)to = (float)value;
    else if (type == FQ_F64)
        *(double *)to = value;
    else if (type == FQ_F16)
        *(uint16_t *)to = half_bits(value);
    else /* Every platform that is checked puts the low bytes first. */
        memcpy(to, &(int64_t){(int64_t)value}, TYPE_SIZE[type]);
}

/* Copy the table to a buffer that starts and ends with one of its entries. STRIDED leaves gaps
 * along every axis, and runs backwards along one. */
fq_array store(table *t, const fq_grid *grid, fq_type type, layout how) {
    if (!t->values)
        return (fq_array){0};
    int64_t length[AXES] = {1, 1, t->models, t->members, t->components}, stride[AXES];
    for (int64_t d = 0; t->period > 1 && d < grid->ndim; d++)
        length[MODEL - grid->ndim + d] = grid->shape[d];
    int64_t bytes = TYPE_SIZE[type], step = bytes, origin = 0, count = 1;
    const int reversed = how == STRIDED ? below(AXES) : -1;
    for (int k = 0; k < AXES; k++) {
        const int axis = ORDER[how][k];
        step += how == STRIDED ? TYPE_SIZE[type] : 0;
        const int64_t span = (length[axis] - 1) * step;
        stride[axis] = length[axis] == 1 ? 0 : axis == reversed ? -step : step;
        origin += axis == reversed ? span : 0;
        bytes += span, step *= length[axis], count *= length[axis];
    }
    free(t->buffer);
    t->buffer = allocate(bytes, 1);
    for (int64_t k = 0; k < count; k++) {
        int64_t at[AXES], offset = origin, rest = k;
        for (int axis = 0; axis < AXES; rest /= length[axis++])
            at[axis] = rest % length[axis], offset += at[axis] * stride[axis];
        const int64_t point = at[ROW] * length[COLUMN] + at[COLUMN];
        write_value(t->buffer + offset, type,
                    *entry(t, point, at[MODEL], at[MEMBER], at[COMPONENT]));
    }
    fq_array array = {t->buffer + origin, type, {0}, {0}, {0}};
    memcpy(array.inner, stride + MODEL, sizeof array.inner);
    memcpy(array.stride, stride + MODEL - grid->ndim, grid->ndim * sizeof *stride);
    return array;
}

void release(table *t) { free(t->values), free(t->buffer); }

double read_real(const void *array, bool single, int64_t index) {
    return single ? ((const float *)array)[index] : ((const double *)array)[index];
}
