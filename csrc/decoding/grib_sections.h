/* Find a GRIB message's packing, bitmap and data, and check that they agree with each other.
 * Octets are numbered from 1 within each section, as in the WMO's Manual on Codes. */
#pragma once
#include "grib_values.h"

/* The big-endian number in octets `first` to `last`, at most four. Octets beyond the end are 0. */
static uint32_t octets(byte_range section, int64_t first, int64_t last) {
    uint32_t number = 0;
    for (int64_t at = first - 1; at < last; at++)
        number = number << 8 | (at < section.size ? section.start[at] : 0);
    return number;
}

static uint32_t octet(byte_range section, int64_t at) { return octets(section, at, at); }

/* A number in two octets, whose first bit is its sign. */
static int signed_octets(byte_range section, int64_t first) {
    const int number = (int)octets(section, first, first + 1);
    return number & 0x8000 ? -(number & 0x7fff) : number;
}

/* What follows the first `size` octets, if anything does. */
static byte_range after(byte_range whole, int64_t size) {
    size = least(size, whole.size);
    return (byte_range){whole.start + size, whole.size - size};
}

/* Take a section of `size` octets off the front of `rest`. It is empty if there are not so many. */
static byte_range take(byte_range *rest, int64_t size) {
    const byte_range section = {rest->start, size <= rest->size ? size : 0};
    *rest = after(*rest, size);
    return section;
}

/* The power of ten is built up a step at a time, which is how ecCodes rounds it. */
static fq_grib_scale scale_of(double reference, int binary_exponent, int decimal_exponent) {
    double decimal = 1;
    for (int step = 0; step < decimal_exponent; step++)
        decimal /= 10;
    for (int step = 0; step > decimal_exponent; step--)
        decimal *= 10;
    return (fq_grib_scale){reference, ldexp(1, binary_exponent), decimal};
}

/* Edition 2's data representation templates. Edition 1's simple packing counts as the first. */
enum { SIMPLE = 0, COMPLEX = 2, COMPLEX_DIFFERENCES = 3, CCSDS = 42 };

/* The length of section 5 in a template that is unpacked here, and otherwise 0. */
static int template_size(uint32_t template) {
    return template == SIMPLE                ? 21
           : template == COMPLEX             ? 47
           : template == COMPLEX_DIFFERENCES ? 49
           : template == CCSDS               ? 25
                                             : 0;
}

typedef struct {
    uint32_t template;
    byte_range packing; /* Section 5 of edition 2. */
    bool has_bitmap;
    byte_range bitmap;
    int64_t data_at, data_size; /* In bytes, and within the message. */
    int64_t count;              /* Of the values: the points, less the bitmap's gaps. */
    unsigned width;
    fq_grib_scale scale;
} grib_layout;

/* The functions below take `head`, the first bytes of a message of `size` bytes. It must hold all
 * but the packed data. They return FQ_GRIB_OK once they have filled in `layout`. */

static fq_grib_status layout_in_edition_1(byte_range head, int64_t size, grib_layout *layout) {
    enum { HAS_GRID = 0x80, HAS_BITMAP = 0x40, NOT_SIMPLE = 0xd0, IS_LARGE = 0x800000 };
    byte_range rest = after(head, 8);
    const byte_range product = take(&rest, octets(rest, 1, 3));
    if (octet(product, 8) & HAS_GRID)
        take(&rest, octets(rest, 1, 3));
    layout->has_bitmap = octet(product, 8) & HAS_BITMAP;
    const byte_range bitmap = take(&rest, layout->has_bitmap ? octets(rest, 1, 3) : 0);
    layout->bitmap = after(bitmap, 6);
    layout->data_at = head.size - rest.size + 11;
    /* In a message of more than 8 MB, ECMWF uses this length to state the message's own. */
    const int64_t length = octets(rest, 1, 3);
    const bool is_large = octets(head, 5, 7) & IS_LARGE && length < 120;
    layout->data_size = is_large ? size - 4 - layout->data_at : length - 11;
    if (product.size < 28 || rest.size < 11)
        return FQ_GRIB_DAMAGED;
    const bool is_bitmap_elsewhere = octets(bitmap, 5, 6);
    if (octet(rest, 4) & NOT_SIMPLE || is_bitmap_elsewhere)
        return FQ_GRIB_DECLINED;

    /* The reference is one of IBM's floats: a sign, a power of 16 and a fraction. */
    const int exponent = 4 * ((int)(octet(rest, 7) & 0x7f) - 64) - 24;
    const double reference = ldexp(octets(rest, 8, 10), exponent);
    layout->scale = scale_of(octet(rest, 7) & 0x80 ? 0 - reference : reference,
                             signed_octets(rest, 5), signed_octets(product, 27));
    layout->template = SIMPLE;
    layout->width = octet(rest, 11);
    /* This edition states no count of values. It is implied by the length, less the unused bits. */
    const int64_t used_bits = 8 * layout->data_size - (octet(rest, 4) & 0x0f);
    layout->count = layout->width ? used_bits / layout->width : 0;
    return FQ_GRIB_OK;
}

static fq_grib_status layout_in_edition_2(byte_range head, grib_layout *layout) {
    enum { OWN_BITMAP = 0, NO_BITMAP = 255 };
    byte_range rest = after(head, 16), sections[7] = {{0}};
    while (octet(rest, 5) != 7) {
        const byte_range section = take(&rest, octets(rest, 1, 4));
        if (section.size < 5 || octet(section, 5) > 6)
            return FQ_GRIB_DAMAGED;
        sections[octet(section, 5)] = section;
    }
    const byte_range packing = layout->packing = sections[5];
    layout->template = octets(packing, 10, 11);
    if (packing.size < template_size(layout->template) || sections[6].size < 6)
        return FQ_GRIB_DAMAGED;
    layout->has_bitmap = octet(sections[6], 6) == OWN_BITMAP;
    if (!template_size(layout->template) ||
        (!layout->has_bitmap && octet(sections[6], 6) != NO_BITMAP))
        return FQ_GRIB_DECLINED;

    layout->bitmap = after(sections[6], 6);
    layout->data_at = head.size - rest.size + 5;
    layout->data_size = (int64_t)octets(rest, 1, 4) - 5;
    const uint32_t reference_bits = octets(packing, 12, 15);
    float reference;
    memcpy(&reference, &reference_bits, sizeof reference);
    layout->scale = scale_of(reference, signed_octets(packing, 16), signed_octets(packing, 18));
    layout->width = octet(packing, 20);
    layout->count = octets(packing, 6, 9);
    return FQ_GRIB_OK;
}

static fq_grib_status find_layout(byte_range head, int64_t size, int64_t points,
                                  grib_layout *layout) {
    const uint32_t edition = octet(head, 8);
    const fq_grib_status status = edition == 1   ? layout_in_edition_1(head, size, layout)
                                  : edition == 2 ? layout_in_edition_2(head, layout)
                                                 : FQ_GRIB_DAMAGED;
    if (status != FQ_GRIB_OK)
        return status;
    if (layout->data_size < 0 || layout->data_size > size - layout->data_at ||
        (layout->has_bitmap && 8 * layout->bitmap.size < points))
        return FQ_GRIB_DAMAGED;
    const int64_t stated = layout->count;
    layout->count = layout->has_bitmap ? count_present(layout->bitmap, points) : points;
    if (edition == 1) /* A count that is too low shows when the data run out. */
        return stated > layout->count ? FQ_GRIB_DECLINED : FQ_GRIB_OK;
    return stated == layout->count ? FQ_GRIB_OK : FQ_GRIB_DAMAGED;
}
