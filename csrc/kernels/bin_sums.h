/* Sums by cell and by bin: those of a reliability diagram, and those of the CRPS's parts. */
#pragma once
#include "summary.h"

#if FQ_BITS == 64
/* One addition counts a case and sums its weight. */
typedef double count_and_weight __attribute__((vector_size(16), aligned(8)));

/* `counted` is a constant. Neighbours often share a bin. With the events in the inner loop, their
 * additions overlap in time. */
INLINE void sum_run_of_events(const fq_events job, bool counted, int64_t cell, int64_t first,
                              int64_t end, const double *weights) {
    const int64_t width = 2 * (job.steps + 1), table = cell * job.events * width;
    count_and_weight *tally = (count_and_weight *)job.tally + table;
    for (int64_t point = first; point < end; point++) {
        const count_and_weight added = {1, weights[point]};
        if (!(added[1] > 0))
            continue;
        for (int64_t e = 0, at = point, row = 0; e < job.events;
             e++, at += job.points, row += width) {
            const double chance = counted ? 0 : job.chances[at];
            const double place = chance > 0 ? (chance < 1 ? chance : 1) * job.steps : 0;
            /* The sum rounds to the nearest whole number, and a half to the even one. */
            const int64_t bin =
                counted ? least(job.counts[at], job.steps) : (int64_t)(place + 0x1p52 - 0x1p52);
            const int64_t slot = row + 2 * bin + (job.happened[at] & 1);
            tally[slot] += added;
            if (!counted)
                job.chance_sums[table + slot] += added[1] * chance;
        }
    }
}

static void sum_events(const fq_events *job, const fq_runs *runs, const double *weights) {
    for (int64_t r = 0; r < runs->count; r++)
        if (job->counts)
            sum_run_of_events(*job, true, runs->cells[r], runs->edges[r], runs->edges[r + 1],
                              weights);
        else
            sum_run_of_events(*job, false, runs->cells[r], runs->edges[r], runs->edges[r + 1],
                              weights);
}
#else
#define sum_events NULL
#endif

/* One cell's CRPS bins are two sides of `members` + 2 sums: see fq_crps_bins. */
typedef struct {
    int64_t members, rows;
    vec *key;       /* [member] */
    vec *length;    /* [row]: what each lane adds to the sums of its cell, before its weight. */
    double *held;   /* [row][lane]: sums that are yet to be added to `target`. */
    double *target; /* Null if nothing is held. */
} crps_bins;

/* Of complete lanes, from their sorted keys. The other lanes get 0. */
INLINE void measure_bins(const crps_bins *b, vec y, mask complete) {
    const int64_t size = b->members;
    vec *under = b->length, *over = under + size + 2;
    vec low = keep(complete, from_key(b->key[0]));
    y = keep(complete, y);
    under[0] = ZERO, over[0] = vmax(low - y, ZERO), over[size + 1] = keep(below(y, low), splat(1));
    for (int64_t k = 1; k < size; k++) {
        const vec high = keep(complete, from_key(b->key[k])), cut = vmin(vmax(y, low), high);
        under[k] = cut - low, over[k] = high - cut, low = high;
    }
    over[size] = ZERO, under[size] = vmax(y - low, ZERO);
    under[size + 1] = keep(below(low, y), splat(1));
}

/* A length adds its bin's probability squared to the CRPS. So that this stays the same, each bin of
 * the members that are present is split between the two nearest of a whole ensemble. */
static void add_incomplete(const crps_bins *b, int lane, double y, double weight, double *sums) {
    const int64_t size = b->members;
    int64_t present = 0;
    while (present < size && b->key[present][lane] != INFINITY)
        present++;
    for (int64_t k = 0; present && k <= present; k++) {
        const double before = from_key(b->key[most(k - 1, 0)])[lane];
        const double after = from_key(b->key[least(k, present - 1)])[lane];
        const double low = k == 0 && y < before ? y : before;
        const double high = k == present && y > after ? y : after;
        const double cut = y < low ? low : y > high ? high : y;
        for (int over = 0; over < 2; over++) {
            const double length = weight * (over ? high - cut : cut - low);
            const double place = (double)((over ? present - k : k) * size) / present;
            const int64_t near = least((int64_t)place, size - 1);
            const double share = (place * place - near * near) / (2 * near + 1);
            double *side = sums + over * (size + 2);
            side[over ? size - near : near] += length * (1 - share);
            side[over ? size - near - 1 : near + 1] += length * share;
            side[size + 1] += near == size - 1 && length * share > 0 ? weight : 0;
        }
    }
}

static void release_held(crps_bins *b) {
    for (int64_t row = 0; b->target && row < b->rows; row++)
        for (int l = 0; l < LANES; l++)
            b->target[row] += b->held[row * LANES + l];
    memset(b->held, 0, b->rows * LANES * sizeof(double));
}

/* Kept apart and rolled up, so that the compiler turns its inner loop into vectors. */
OUTLINE void add_weighted_rows(double *restrict sums, const real *restrict terms,
                               const double *restrict weights, int64_t rows) {
    for (int64_t row = 0; row < rows; row++, sums += LANES, terms += LANES) {
        UNROLL_BY(2)
        for (int l = 0; l < LANES; l++)
            sums[l] += weights[l] * terms[l];
    }
}

/* While whole groups lie in one cell, each lane keeps sums of its own. */
INLINE void hold_bins(crps_bins *b, const double *weights, double *target) {
    if (target != b->target)
        release_held(b), b->target = target;
    double used[LANES];
    for (int l = 0; l < LANES; l++)
        used[l] = weights[l] > 0 ? weights[l] : 0;
    add_weighted_rows(b->held, (const real *)b->length, used, b->rows);
}

static fq_status sum_crps_bins(const fq_crps_bins *job, const fq_runs *runs,
                               const double *weights) {
    const int64_t size = job->members, points = point_count(&job->grid);
    crps_bins b = {size, .rows = 2 * (size + 2)};
    source value, obs;
    arena a = {0};
    for (int pass = 0; pass < 2; pass++) {
        if (pass == 1 && !open_arena(&a))
            return (fq_status){FQ_NO_MEMORY, 0};
        b.key = take(&a, size + 3, sizeof(vec)), b.length = take(&a, b.rows, sizeof(vec));
        b.held = take(&a, b.rows * LANES, sizeof(double));
        value = open_source(&a, &job->value, &job->grid, 1, size, 1, NULL);
        obs = open_source(&a, &job->obs, &job->grid, 1, 1, 1, NULL);
    }
    for (int64_t point = 0, run = 0; point < points; point += LANES) {
        const int64_t live = least(LANES, points - point);
        vec y;
        advance(&value, point, live), advance(&obs, point, live);
        read_rows(b.key, &value, 0, size), read_rows(&y, &obs, 0, 1);
        sort_members(b.key, b.key, size, &value);
        const vec lowest = from_key(b.key[0]), highest = from_key(b.key[size - 1]);
        const mask usable = is_finite(y) & is_finite(lowest),
                   complete = usable & is_finite(highest);
        measure_bins(&b, y, complete);
        while (runs->edges[run + 1] <= point)
            run++;
        const bool is_held = runs->edges[run + 1] >= point + LANES;
        if (is_held)
            hold_bins(&b, weights + point, job->sums + runs->cells[run] * b.rows);
        for (int l = 0; l < live && (!is_held || any(usable & ~complete)); l++) {
            while (runs->edges[run + 1] <= point + l)
                run++;
            const double weight = weights[point + l];
            double *sums = job->sums + runs->cells[run] * b.rows;
            if (weight > 0 && usable[l] && !complete[l])
                add_incomplete(&b, l, y[l], weight, sums);
            else if (weight > 0 && !is_held)
                for (int64_t row = 0; row < b.rows; row++)
                    sums[row] += weight * b.length[row][l];
        }
    }
    release_held(&b);
    free(a.base);
    return (fq_status){0, 0};
}
