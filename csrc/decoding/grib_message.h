/* Hand a GRIB message to the decoder for its packing. */
#pragma once
#include "grib_ccsds.h"
#include "grib_complex.h"
#include "grib_sections.h"

/* A field of no bits is its reference value. Producers apply no scale to it. */
static fq_grib_status unpack_constant(const grib_field *field, float *out) {
    const float value = (float)field->scale.reference;
    for (int64_t i = 0; i < field->count; i++)
        out[i] = value;
    return FQ_GRIB_OK;
}

static fq_grib_status unpack_template_42(byte_range packing, const grib_field *field, float *out) {
    /* These two flags concern only how an encoder held the samples in memory. */
    enum { LAYOUT_FLAGS = 2 | 4, HAS_PREDICTOR = 8 };
    const uint32_t flags = octet(packing, 22);
    const int size = (int)octet(packing, 23), interval = (int)octets(packing, 24, 25);
    if (field->width > 32 || !size || !interval)
        return FQ_GRIB_DAMAGED;
    if (flags & ~(LAYOUT_FLAGS | HAS_PREDICTOR) ||
        (size != 8 && size != 16 && size != 32 && size != 64))
        return FQ_GRIB_DECLINED;
    return unpack_ccsds(field, (ccsds_options){size, interval, flags & HAS_PREDICTOR}, out);
}

static fq_grib_status unpack_template_2_or_3(byte_range packing, const grib_field *field,
                                             float *out) {
    const bool has_differences = octets(packing, 10, 11) == COMPLEX_DIFFERENCES;
    const complex_options options = {
        .missing_kinds = octet(packing, 23),
        .groups = octets(packing, 32, 35),
        .least_width = octet(packing, 36),
        .width_bits = octet(packing, 37),
        .least_length = octets(packing, 38, 41),
        .length_step = octet(packing, 42),
        .last_length = octets(packing, 43, 46),
        .length_bits = octet(packing, 47),
        .order = has_differences ? (int)octet(packing, 48) : 0,
        .start_bytes = has_differences ? octet(packing, 49) : 0,
    };
    if (options.missing_kinds > 2 || options.order > 2)
        return FQ_GRIB_DAMAGED;
    if (!options.groups && (!field->width || !field->data.size)) /* NCEP's constant fields. */
        return unpack_constant(field, out);
    return unpack_complex(field, &options, out);
}

static fq_grib_status unpack_grib(const uint8_t *message, int64_t size, float *out,
                                  int64_t points) {
    grib_layout layout = {0};
    fq_grib_status status = find_layout((byte_range){message, size}, size, points, &layout);
    if (status != FQ_GRIB_OK)
        return status;
    const byte_range data = {message + layout.data_at, layout.data_size};
    const grib_field field = {data, layout.count, layout.width, layout.scale};
    float *values = out + (points - field.count);
    if (field.count && (layout.template == COMPLEX || layout.template == COMPLEX_DIFFERENCES))
        status = unpack_template_2_or_3(layout.packing, &field, values);
    else if (!field.count || !field.width)
        status = unpack_constant(&field, values);
    else if (layout.template == CCSDS)
        status = unpack_template_42(layout.packing, &field, values);
    else
        status = unpack_simple(&field, 0, values);
    if (layout.has_bitmap && status == FQ_GRIB_OK)
        spread_over_bitmap(layout.bitmap, points, field.count, out);
    return status;
}

static int find_plain_grib(const uint8_t *head, int64_t head_size, int64_t size, int64_t points,
                           fq_plain_grib *plain) {
    grib_layout layout = {0};
    if (find_layout((byte_range){head, head_size}, size, points, &layout) != FQ_GRIB_OK)
        return false;
    *plain = (fq_plain_grib){layout.data_at, layout.width, layout.scale};
    return layout.template == SIMPLE && !layout.has_bitmap && layout.width >= 1 &&
           layout.width <= 32 && points * layout.width <= 8 * layout.data_size;
}

static fq_grib_status unpack_plain_grib(const fq_plain_grib *plain, const uint8_t *data,
                                        int64_t size, unsigned skip, float *out, int64_t count) {
    return unpack_simple(&(grib_field){{data, size}, count, plain->width, plain->scale}, skip, out);
}
