/* Weighted sums over runs of neighbouring points. Each run adds to one cell of a table. */
#pragma once
#include "../fastuq.h"
#include "../simd/vector.h"

#if FQ_BITS == 64
/* `weighted` is a constant. A term of weight 0 adds nothing, even if it is NaN. */
INLINE double sum_run(const double *terms, const double *weights, bool weighted, int64_t first,
                      int64_t end) {
    double total = 0;
    while (end - first >= 2 * LANES) { /* In blocks, so that rounding errors grow slowly. */
        vec block[2] = {ZERO, ZERO};
        for (int64_t turn = 0; turn < BLOCK && end - first >= 2 * LANES; turn++) {
            UNROLL
            for (int k = 0; k < 2; k++) {
                const vec weight = weighted ? load(weights + first) : splat(1);
                block[k] += keep(positive(weight), load(terms + first) * weight);
                first += LANES;
            }
        }
        total += lane_sum(block[0] + block[1]);
    }
    for (; first < end; first++) {
        const double weight = weighted ? weights[first] : 1;
        total += weight > 0 ? terms[first] * weight : 0;
    }
    return total;
}

static void sum_cells(const fq_runs *runs, const double *terms, const double *weights,
                      double *sums) {
    for (int64_t r = 0; r < runs->count; r++) {
        const int64_t first = runs->edges[r], end = runs->edges[r + 1];
        sums[runs->cells[r]] += weights ? sum_run(terms, weights, true, first, end)
                                        : sum_run(terms, NULL, false, first, end);
    }
}
#else
#define sum_cells NULL /* Sums are always float64. */
#endif
