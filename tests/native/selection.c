/* fq_select against qsort. */
#include "check.h"

enum { RANKS = 3 };

typedef struct {
    table sorted; /* Each point's numbers, in order at the front of its row. */
    int64_t counts[PERIOD];
    bool rounded; /* Differences are inexact, so the engine may leave a point unsettled. */
} expectation;

/* The table's values are replaced. */
static expectation expect(table values, const table *reference) {
    expectation want = {.sorted = values};
    for (int64_t point = 0; point < PERIOD; point++) {
        double *x = entry(&values, point, 0, 0, 0);
        int64_t count = 0;
        bool unsettled = false;
        for (int64_t k = 0; k < values.members; k++) {
            unsettled |= reference->values && isinf(x[k]);
            x[count] = reference->values ? fabs(x[k] - *entry(reference, point, 0, k, 0)) : x[k];
            count += !isnan(x[count]);
        }
        qsort(x, count, sizeof *x, ascending);
        want.counts[point] = unsettled ? -1 : count;
    }
    return want;
}

static bool agrees(int isa, fq_selection job, const expectation *want, int64_t points) {
    const bool single = job.bits == 32 && !job.reference.data;
    job.selected = allocate(RANKS * points, single ? 4 : 8);
    job.count = allocate(points, sizeof(int64_t));
    const int64_t split = below(2) ? 0 : below(points);
    bool right = (split == 0 || fq_select(isa, &job, 0, split).flags == 0) &&
                 fq_select(isa, &job, split, points).flags == 0;
    for (int64_t point = 0; point < points; point++) {
        const int64_t count = job.count[point];
        right &= count == want->counts[point % PERIOD] || (want->rounded && count == -1);
        for (int64_t which = 0; right && count >= 0 && which < RANKS; which++) {
            const int64_t rank = job.ranks[which * (job.members + 1) + count];
            const double *sorted = entry(&want->sorted, point, 0, 0, 0);
            right = read_real(job.selected, single, which * points + point) ==
                    (rank < 1       ? -INFINITY
                     : rank > count ? INFINITY
                                    : sorted[rank - 1]);
        }
    }
    free(job.selected), free(job.count);
    return right;
}

/* Ranks among the largest few have a path of their own. Either kind may be out of range. */
static int64_t *draw_ranks(int64_t members) {
    int64_t *ranks = allocate(RANKS * (members + 1), sizeof *ranks);
    const int depth = below(2) ? 16 + below(3) : members + 2;
    for (int64_t k = 0; k < RANKS * (members + 1); k++) {
        const int64_t count = k % (members + 1);
        ranks[k] = count + 1 - below(depth < count + 2 ? depth : count + 2);
    }
    return ranks;
}

static void check_case(tally *total, int64_t points, int64_t members, int bits, layout how) {
    const fq_type type = bits == 32 ? FQ_F32 : below(4) ? FQ_F64 : FQ_I8 + below(8);
    table values = draw_table(VALUES, type, 1, members, 1);
    if (type <= FQ_F64 && below(2))
        scatter(&values, NAN, 0.2), scatter(&values, INFINITY, 0.02),
            scatter(&values, -INFINITY, 0.02);
    table reference = below(3) ? (table){0} : draw_table(VALUES, type, 1, members, 1);
    const bool rounded = reference.values && bits == 32 && below(2);
    for (int64_t k = 0; rounded && k < PERIOD * members; k++)
        reference.values[k] *= 0x1p-30;
    int64_t *ranks = draw_ranks(members);
    fq_selection job = {.bits = bits, .grid = grid_of(points), .members = members};
    job.rank_count = RANKS, job.ranks = ranks;
    job.value = store(&values, &job.grid, type, how);
    job.reference = store(&reference, &job.grid, type, below(LAYOUTS));
    expectation want = expect(values, &reference);
    want.rounded = rounded;
    total->cases++;
    for (int isa = 0; fq_isa_name(isa); isa++)
        if (runnable(isa) && !agrees(isa, job, &want, points)) {
            printf("wrong selection in case %d: %s, %d bits, layout %d, %ld points, %ld members\n",
                   total->cases, fq_isa_name(isa), bits, how, (long)points, (long)members);
            total->failures++;
        }
    release(&values), release(&reference), free(ranks);
}

static void check_size(tally *total, int64_t points, int64_t members) {
    for (layout how = 0; how < LAYOUTS; how++)
        check_case(total, points, members, 32, how), check_case(total, points, members, 64, how);
}

void check_selection(tally *total) {
    static const int POINTS[] = {1,  2,  3,  4,  5,  7,   8,   9,   15,
                                 16, 17, 63, 64, 65, 255, 256, 257, 516};
    static const int LARGE[] = {127, 128, 129, 255, 256, 257, 513, 4096, 4097};
    for (int k = 0; k < LENGTH(POINTS); k++)
        check_size(total, POINTS[k], 1 + below(20));
    for (int members = 1; members <= 70; members++)
        check_size(total, 16 + below(3), members);
    for (int k = 0; k < LENGTH(LARGE); k++)
        check_size(total, 5, LARGE[k]);
}
