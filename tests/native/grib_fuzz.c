/* What must hold for any bytes at all, given as a GRIB message. The sanitizers see to the rest.
 * `make fuzz` drives this with libFuzzer, and grib.c with seeded damage. */
#include "grib.h"

static bool are_same(const float *a, const float *b, int count) {
    const bool same = !memcmp(a, b, count * sizeof *a);
    for (int i = 0; !same && i < count; i++) /* NaN may differ in its bits. */
        if (a[i] != b[i] && !(isnan(a[i]) && isnan(b[i])))
            return false;
    return true;
}

/* If the first half of a message shows it to be plain, its later values must be those of the whole.
 */
static bool part_agrees(int isa, const uint8_t *message, int64_t size, int points,
                        fq_grib_status status, const float *whole) {
    fq_plain_grib plain;
    uint8_t *head = memcpy(allocate(size / 2, 1), message, (size_t)size / 2);
    const bool is_plain = fq_find_plain_grib(isa, head, size / 2, size, points, &plain);
    free(head);
    if (!is_plain)
        return true;
    const int first = points / 3, count = points - first;
    const int64_t start = (int64_t)first * plain.width, at = plain.data_at + start / 8;
    float *part = allocate(count, sizeof *part);
    const bool agrees = status == FQ_GRIB_OK &&
                        fq_unpack_plain_grib(isa, &plain, message + at, size - at, start % 8, part,
                                             count) == FQ_GRIB_OK &&
                        are_same(part, whole + first, count);
    free(part);
    return agrees;
}

bool grib_builds_agree(const uint8_t *bytes, int64_t size, int points, fq_grib_status *status,
                       float *values) {
    uint8_t *message = memcpy(allocate(size, 1), bytes, (size_t)size);
    bool agree = true;
    for (int isa = 0; fq_isa_name(isa); isa++) {
        if (!runnable(isa))
            continue;
        /* Each build starts from other bytes, so a value that is left unwritten shows. */
        float *out = memset(allocate(points, sizeof *out), isa, points * sizeof *out);
        const fq_grib_status found = fq_unpack_grib(isa, message, size, out, points);
        if (isa == 0)
            *status = found, memcpy(values, out, points * sizeof *out);
        agree &= found == *status && (found != FQ_GRIB_OK || are_same(out, values, points));
        agree &= part_agrees(isa, message, size, points, found, out);
        free(out);
    }
    free(message);
    return agree;
}

/* The first two bytes give the number of points. */
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static float values[MOST_POINTS];
    fq_grib_status status;
    if (size > 2 && !grib_builds_agree(bytes + 2, (int64_t)size - 2,
                                       (bytes[0] << 8 | bytes[1]) % MOST_POINTS, &status, values))
        abort();
    return 0;
}
