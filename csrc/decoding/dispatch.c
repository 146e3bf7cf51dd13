/* Choose a build of target.c at run time. */
#include "target.h"

FQ_BUILDS(fq_decoding_target, decoding)

void fq_unpack(int isa, const fq_packing *packing, const char *stored, char *out, int64_t count) {
    build_for(isa, packing->bits)->unpack(packing, stored, out, count);
}

fq_scan fq_scan_values(int isa, int bits, const void *values, int64_t count) {
    return build_for(isa, bits)->scan(values, count);
}

fq_grib_status fq_unpack_grib(int isa, const uint8_t *message, int64_t size, float *out,
                              int64_t points) {
    return build_for(isa, 32)->unpack_grib(message, size, out, points);
}

int fq_find_plain_grib(int isa, const uint8_t *head, int64_t head_size, int64_t size,
                       int64_t points, fq_plain_grib *plain) {
    return build_for(isa, 32)->find_plain_grib(head, head_size, size, points, plain);
}

fq_grib_status fq_unpack_plain_grib(int isa, const fq_plain_grib *plain, const uint8_t *data,
                                    int64_t size, unsigned skip, float *out, int64_t count) {
    return build_for(isa, 32)->unpack_plain_grib(plain, data, size, skip, out, count);
}
