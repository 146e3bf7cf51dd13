/* From the bytes of a decompressed chunk to its values, in one pass. */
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
