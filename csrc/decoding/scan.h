/* One pass over some floats, which tells whether they may hold markers or lie beyond a bound. */
#pragma once
#include "../simd/vector.h"
#include "interface.h"

/* Several chains of comparisons run side by side. A run is short enough for 32-bit counts. */
enum { CHAINS = 4, SCAN_RUN = 1 << 24 };

static void scan_one(real x, fq_scan *found) {
    found->lowest = x < found->lowest ? x : found->lowest;
    found->highest = x > found->highest ? x : found->highest;
    found->missing += x != x, found->zeros += x == 0, found->not_positive += x <= 0;
}

/* `count` is a multiple of CHAINS * LANES. A true comparison is -1 in its lane. */
static void scan_run(const real *values, int64_t count, fq_scan *found) {
    vec low[CHAINS], high[CHAINS];
    mask missing = {0}, zeros = {0}, not_positive = {0};
    for (int k = 0; k < CHAINS; k++)
        low[k] = splat(INFINITY), high[k] = splat(-INFINITY);
    for (int64_t at = 0; at < count; at += CHAINS * LANES) {
        UNROLL
        for (int k = 0; k < CHAINS; k++) {
            vec x = load(values + at + k * LANES);
            low[k] = choose(below(x, low[k]), x, low[k]);
            high[k] = choose(below(high[k], x), x, high[k]);
            mask is_zero = equal(x, ZERO);
            missing -= ~is_number(x), zeros -= is_zero, not_positive -= is_zero | below(x, ZERO);
        }
    }
    for (int l = 0; l < LANES; l++) {
        for (int k = 0; k < CHAINS; k++) {
            found->lowest = low[k][l] < found->lowest ? low[k][l] : found->lowest;
            found->highest = high[k][l] > found->highest ? high[k][l] : found->highest;
        }
        found->missing += missing[l], found->zeros += zeros[l];
        found->not_positive += not_positive[l];
    }
}

static fq_scan scan(const void *data, int64_t count) {
    const real *values = data;
    const int64_t whole = count - count % (CHAINS * LANES);
    fq_scan found = {INFINITY, -INFINITY, 0, 0, 0};
    for (int64_t at = 0; at < whole; at += SCAN_RUN)
        scan_run(values + at, whole - at < SCAN_RUN ? whole - at : SCAN_RUN, &found);
    for (int64_t at = whole; at < count; at++)
        scan_one(values[at], &found);
    return found;
}
