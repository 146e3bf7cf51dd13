/* A user's kernel. Numba compiles the innermost loop, which takes one point in float64. */
#pragma once
#include "../driver/pairs.h"

#if LANES == 1 && FQ_BITS == 64
INLINE vec user_sum(group *g, int64_t i, const vec *weight, int64_t first, int64_t end) {
    if (g->u[i][0] == 0)
        return ZERO;
    return splat(g->job->kernel_sum((double *)g->x, (double *)g->own_statistic,
                                    (const double *)weight, i, first, end,
                                    (int64_t)g->used_count[0]));
}

static void user_measure(group *g) {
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
static void user_measure(group *g) { g->pairs = splat(NAN); }
#endif

static const family USER = {.name = "kernel", .measure = user_measure, .needs_components = true};
