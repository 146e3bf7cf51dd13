/* The variogram score: the squared error of |x_a - x_b|^p, summed over ordered pairs (a, b). */
#pragma once
#include "squared_error.h"

INLINE vec variogram_power(const group *g, vec difference) {
    vec d = vabs(difference);
    return g->power.value == 1 ? d : g->power.value == (real)0.5 ? vsqrt(d) : vpow(d, g->power);
}

/* With one point in all lanes, pack each row so that its vector k holds components k LANES on. */
static void pack_components(group *g) {
    const int64_t n = g->components;
    for (int64_t r = 0; r <= g->rows; r++) {
        vec *row = r < g->rows ? g->x + r * n : (vec *)g->used;
        for (int64_t k = 0; k * LANES < n; k++) {
            vec packed = ZERO;
            for (int64_t l = 0; l < least(LANES, n - k * LANES); l++)
                memcpy((real *)&packed + l, row + k * LANES + l, sizeof(real));
            memcpy(row + k, &packed, sizeof packed);
        }
    }
}

static void variogram_measure(group *g) {
    const int64_t n = g->components, width = g->one_point ? LANES : 1;
    if (g->one_point)
        pack_components(g);
    term_sums sums = start_terms(g);
    for (int64_t a = 1; a < n && !cancelled(g); a++)
        for (int64_t b = 0; b * width < a; b++) {
            mask counts = g->used[b];
            if (g->one_point)
                counts &= g->used[a / LANES][a % LANES] &
                          below(lane_numbers(), splat((real)(a - b * LANES)));
            else
                counts &= g->used[a];
            for (int64_t r = 0; r < g->rows; r++) {
                const vec *x = g->x + r * n;
                vec first = g->one_point ? splat(x[a / LANES][a % LANES]) : x[a];
                g->own[r] = variogram_power(g, first - x[b]);
            }
            add_term(g, &sums, counts, squared_error_of(g, g->own, NULL, 1, sums.entropy));
        }
    for (int64_t m = 0; m <= g->model_count; m++) {
        vec *sum = m < g->model_count ? g->entropy + m : &g->pairs;
        *sum = 2 * (g->one_point ? splat((real)lane_sum(*sum)) : *sum);
    }
}

static const family VARIOGRAM = {
    .name = "variogram", .measure = variogram_measure, .needs_components = true};
