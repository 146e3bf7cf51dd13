/* fq_sum_cells against a plain loop. Whole numbers make both exact. */
#include "check.h"

enum { CELLS = 5, RUNS = 9 };

static void check_runs(tally *total, int longest, bool weighted) {
    int64_t edges[RUNS + 1] = {0}, cells[RUNS];
    for (int r = 0; r < RUNS; r++)
        edges[r + 1] = edges[r] + 1 + below(longest), cells[r] = below(CELLS);
    double *terms = allocate(edges[RUNS], sizeof(double)), want[CELLS] = {0};
    double *weights = weighted ? allocate(edges[RUNS], sizeof(double)) : NULL;
    for (int r = 0; r < RUNS; r++)
        for (int64_t k = edges[r]; k < edges[r + 1]; k++) {
            const double weight = weighted ? weights[k] = below(4) : 1;
            terms[k] = weight > 0 ? (double)(below(200) - 100) : NAN;
            want[cells[r]] += weight > 0 ? weight * terms[k] : 0;
        }
    total->cases++;
    for (int isa = 0; fq_isa_name(isa); isa++) {
        if (!runnable(isa))
            continue;
        double sums[CELLS] = {0};
        fq_sum_cells(isa, &(fq_runs){RUNS, edges, cells}, terms, weights, sums);
        if (memcmp(sums, want, sizeof sums) != 0) {
            printf("wrong cell sums: %s, runs of up to %d points\n", fq_isa_name(isa), longest);
            total->failures++;
        }
    }
    free(terms), free(weights);
}

void check_cell_sums(tally *total) {
    for (int longest = 1; longest < 5000; longest += 1 + longest / 3)
        check_runs(total, longest, false), check_runs(total, longest, true);
}
