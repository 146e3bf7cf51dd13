/* A user's kernel. Numba compiles the innermost loop, which works in float64. */
#pragma once
#include "../driver/pairs.h"

#if FQ_BITS == 64
INLINE void kernel_values(const group *g, const vec *x, const vec *y, vec *out, int64_t count) {
    g->job->kernel_values((const double *)x, (const double *)y, (double *)out, count * LANES);
}

/* A missing sample reads as 0, where the kernel may have no value: its terms are masked. */
static vec user_numbers_sum(group *g, int64_t i, const vec *weight, int64_t first, int64_t end) {
    const vec x = g->x[i], own = g->own_statistic[i];
    vec repeated[BLOCK], value[BLOCK];
    accumulator total = EMPTY_SUM;
    for (int64_t k = 0; k < least(BLOCK, end - first); k++)
        repeated[k] = x;
    for (int64_t j = first; j < end; j += BLOCK) {
        const int64_t count = least(BLOCK, end - j);
        vec block = ZERO;
        kernel_values(g, repeated, g->x + j, value, count);
        for (int64_t k = 0; k < count; k++) {
            const vec d = vfma(own + g->own_statistic[j + k], splat(-0.5), value[k]);
            block += keep(positive(weight[j + k]), weight[j + k] * d);
        }
        accumulate(&total, block);
    }
    return keep(positive(g->u[i]), total.sum);
}

static void user_numbers(group *g) {
    kernel_values(g, g->x, g->x, g->own_statistic, g->rows);
    add_pairs(g, 0, g->model_count, user_numbers_sum);
    settle(g);
}
#else
static void user_numbers(group *g) { g->pairs = splat(NAN); }
#endif

/* A kernel of vectors takes one point at a time. */
#if LANES == 1 && FQ_BITS == 64
INLINE vec user_sum(group *g, int64_t i, const vec *weight, int64_t first, int64_t end) {
    if (g->u[i][0] == 0)
        return ZERO;
    return splat(g->job->kernel_sum((double *)g->x, (double *)g->own_statistic,
                                    (const double *)weight, i, first, end,
                                    (int64_t)g->used_count[0]));
}

static void user_vectors(group *g) {
    if (any(g->void_result | g->invalid))
        return;
    vec *packed = g->x; /* The function never sees masked components. */
    for (int64_t r = 0; r < g->rows; r++)
        for (int64_t c = 0; c < g->components; c++)
            if (any(g->used[c]))
                *packed++ = g->x[r * g->components + c];
    for (int64_t r = 0; r < g->rows; r++) {
        g->own_statistic[r] = ZERO, g->own[r] = splat(1);
        g->own_statistic[r] = user_sum(g, r, g->own, r, r + 1);
    }
    add_pairs(g, 0, g->model_count, user_sum);
    settle(g);
}
#else
static void user_vectors(group *g) { g->pairs = splat(NAN); }
#endif

static void user_measure(group *g) { (g->job->kernel_values ? user_numbers : user_vectors)(g); }

static const family USER = {.name = "kernel", .measure = user_measure, .needs_components = true};
