/* From stored bytes to values: a decompressed chunk of NetCDF or Zarr, or a GRIB message. */
#pragma once
#include "../fastuq.h"

typedef struct {
    fq_type type; /* of the stored numbers */
    int width;    /* their size in bytes */
    int shuffled; /* All first bytes come first, then all second bytes, and so on. */
    int swapped;  /* The byte order is not this machine's. */
    int bits;     /* 32 or 64 for floats. 0 keeps the type, and ignores the fields below. */
    int fill_count;
    const double *fills; /* Stored numbers that become NaN, as do those outside the limits. */
    double lower, upper;
    double scale, offset; /* A value is stored * scale + offset, rounded after each step. */
} fq_packing;

/* `out` may be `stored` itself if the sizes agree and the bytes are not shuffled. */
void fq_unpack(int isa, const fq_packing *packing, const char *stored, char *out, int64_t count);

/* NaN counts only as missing. Without any number, lowest is INFINITY and highest is -INFINITY. */
typedef struct {
    double lowest, highest;
    int64_t missing, zeros, not_positive;
} fq_scan;

/* `values` are contiguous floats of `bits` bits. */
fq_scan fq_scan_values(int isa, int bits, const void *values, int64_t count);

typedef enum {
    FQ_GRIB_OK,
    FQ_GRIB_DECLINED, /* The packing, or this use of it, is left to another decoder. */
    FQ_GRIB_DAMAGED
} fq_grib_status;

/* The values of a message's first field, in their stored order and NaN where missing, if its
 * packing is simple, complex or CCSDS. `points` is the size of its grid, and of `out`. The message
 * may hold any bytes at all. Unless the result is FQ_GRIB_OK, `out` is left with arbitrary values.
 */
fq_grib_status fq_unpack_grib(int isa, const uint8_t *message, int64_t size, float *out,
                              int64_t points);

/* A packed number X stands for (X * binary + reference) * decimal, worked out in float64. */
typedef struct {
    double reference, binary, decimal;
} fq_grib_scale;

/* A plain message has simple packing and no bitmap, so any stretch of its values can be unpacked
 * without reading the others. */
typedef struct {
    int64_t data_at; /* The byte of the message at which the numbers begin. */
    unsigned width;  /* Their size in bits. */
    fq_grib_scale scale;
} fq_plain_grib;

/* Whether the first `head_size` of a message's `size` bytes show it to be plain, and sound. */
int fq_find_plain_grib(int isa, const uint8_t *head, int64_t head_size, int64_t size,
                       int64_t points, fq_plain_grib *plain);

/* `count` values of a plain message, whose numbers begin `skip` bits into `data`. */
fq_grib_status fq_unpack_plain_grib(int isa, const fq_plain_grib *plain, const uint8_t *data,
                                    int64_t size, unsigned skip, float *out, int64_t count);
