/* The sums by cell against plain loops. Whole numbers make both exact. */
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

/* Two events, whose chances are counts of `steps` members or the same as shares. */
static bool events_hold(int isa, const fq_runs *runs, const double *weights, bool counted) {
    enum { EVENTS = 2, STEPS = 4, SLOTS = CELLS * EVENTS * (STEPS + 1) * 2 };
    const int64_t points = runs->edges[RUNS];
    uint16_t *counts = allocate(EVENTS * points, sizeof *counts);
    double *chances = allocate(EVENTS * points, sizeof *chances);
    uint8_t *happened = allocate(EVENTS * points, 1);
    double tally[2 * SLOTS] = {0}, chance_sums[SLOTS] = {0}, want[3 * SLOTS] = {0};
    for (int r = 0; r < RUNS; r++)
        for (int e = 0; e < EVENTS; e++)
            for (int64_t k = runs->edges[r]; k < runs->edges[r + 1]; k++) {
                const int64_t at = e * points + k;
                counts[at] = below(STEPS + 1), happened[at] = below(2);
                chances[at] = weights[k] > 0 ? counts[at] / (double)STEPS : NAN;
                const int64_t bin = (runs->cells[r] * EVENTS + e) * (STEPS + 1) + counts[at];
                const int64_t slot = 2 * bin + happened[at];
                want[2 * slot] += weights[k] > 0, want[2 * slot + 1] += weights[k];
                want[2 * SLOTS + slot] += counted ? 0 : weights[k] * counts[at] / STEPS;
            }
    const fq_events job = {EVENTS,  points,   STEPS, counted ? counts : NULL,
                           chances, happened, tally, chance_sums};
    fq_sum_events(isa, &job, runs, weights);
    free(counts), free(chances), free(happened);
    return !memcmp(tally, want, sizeof tally) &&
           !memcmp(chance_sums, want + 2 * SLOTS, sizeof chance_sums);
}

/* Each length times its bin's probability squared adds up to the plain CRPS, also with gaps. */
static bool crps_bins_hold(int isa, const fq_runs *runs, const double *weights, int bits) {
    const int64_t size = 1 + below(70), rows = size + 2;
    fq_crps_bins job = {bits, grid_of(runs->edges[RUNS]), size,
                        .sums = calloc(CELLS * 2 * rows, sizeof(double))};
    table value = draw_table(VALUES, FQ_F32, 1, size, 1), obs = draw_table(VALUES, FQ_F32, 1, 1, 1);
    scatter(&value, NAN, 0.5 / size);
    job.value = store(&value, &job.grid, FQ_F32, below(LAYOUTS));
    job.obs = store(&obs, &job.grid, FQ_F32, below(LAYOUTS));
    double crps[PERIOD] = {0}, want[CELLS] = {0};
    for (int point = 0; point < PERIOD; point++) {
        double count = 0, distance = 0, pairs = 0;
        for (int64_t i = 0; i < size; i++) {
            const double x = *entry(&value, point, 0, i, 0);
            count += !isnan(x), distance += fmax(fabs(x - *entry(&obs, point, 0, 0, 0)), 0);
            for (int64_t j = 0; j < i; j++)
                pairs += fmax(fabs(x - *entry(&value, point, 0, j, 0)), 0);
        }
        crps[point] = count ? (distance - pairs / count) / count : 0;
    }
    for (int r = 0; r < RUNS; r++)
        for (int64_t k = runs->edges[r]; k < runs->edges[r + 1]; k++)
            want[runs->cells[r]] += weights[k] * crps[k % PERIOD];
    bool good = fq_sum_crps_bins(isa, &job, runs, weights).flags == 0;
    for (int cell = 0; cell < CELLS; cell++) {
        const double *under = job.sums + cell * 2 * rows, *over = under + rows;
        double got = 0;
        for (int64_t k = 0; k <= size; k++)
            got += (under[k] * k * k + over[k] * (size - k) * (size - k)) / (size * size);
        good &= fabs(got - want[cell]) <= (bits == 32 ? 1e-6 : 1e-12) * (1 + want[cell]);
    }
    release(&value), release(&obs), free(job.sums);
    return good;
}

static void check_bins(tally *total, int longest) {
    int64_t edges[RUNS + 1] = {0}, cells[RUNS];
    for (int r = 0; r < RUNS; r++)
        edges[r + 1] = edges[r] + 1 + below(longest), cells[r] = below(CELLS);
    double *weights = allocate(edges[RUNS], sizeof(double));
    for (int64_t k = 0; k < edges[RUNS]; k++)
        weights[k] = below(4);
    const fq_runs runs = {RUNS, edges, cells};
    total->cases++;
    for (int isa = 0; fq_isa_name(isa); isa++)
        for (int wide = 0; wide < 2 && runnable(isa); wide++)
            if (!events_hold(isa, &runs, weights, wide) ||
                !crps_bins_hold(isa, &runs, weights, 32 << wide)) {
                printf("wrong bin sums: %s, runs of up to %d points\n", fq_isa_name(isa), longest);
                total->failures++;
            }
    free(weights);
}

void check_cell_sums(tally *total) {
    for (int longest = 1; longest < 100; longest += 1 + longest / 3)
        check_bins(total, longest);
    for (int longest = 1; longest < 5000; longest += 1 + longest / 3)
        check_runs(total, longest, false), check_runs(total, longest, true);
}
