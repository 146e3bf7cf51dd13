#pragma once
#include "../../csrc/decoding/interface.h"
#include "check.h"

enum { MOST_POINTS = 1 << 13 };

/* grib_fuzz.c: whether every build gives the same `status` and, if it unpacks, the same `values`.
 */
bool grib_builds_agree(const uint8_t *message, int64_t size, int points, fq_grib_status *status,
                       float *values);

/* grib.c */
void check_grib(tally *);
