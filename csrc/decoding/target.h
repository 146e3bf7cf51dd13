#pragma once
#include "../isas.h"
#include "interface.h"

typedef struct {
    void (*unpack)(const fq_packing *, const char *, char *, int64_t);
    fq_scan (*scan)(const void *, int64_t);
    /* Only in the builds for float32. */
    fq_grib_status (*unpack_grib)(const uint8_t *, int64_t, float *, int64_t);
    int (*find_plain_grib)(const uint8_t *, int64_t, int64_t, int64_t, fq_plain_grib *);
    fq_grib_status (*unpack_plain_grib)(const fq_plain_grib *, const uint8_t *, int64_t, unsigned,
                                        float *, int64_t);
} fq_decoding_target;
