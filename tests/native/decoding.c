/* fq_unpack against a loop over the numbers, with buffers of exactly the size that it may touch. */
#include "grib.h"

static const struct {
    fq_type type;
    int width;
} STORED[] = {{FQ_U8, 1}, {FQ_I16, 2}, {FQ_I32, 4}, {FQ_F32, 4}, {FQ_U64, 8}, {FQ_F64, 8}};
static const int COUNTS[] = {1, 511, 512, 1100};

/* Number `index` of `count`, in the packing's type and order of bytes. */
static void put(const fq_packing *p, int number, char *stored, int index, int count) {
    union {
        uint64_t whole; /* Its low bytes come first on every machine that the engine runs on. */
        float f32;
        double f64;
        char bytes[8];
    } value = {.whole = (uint64_t)number};
    if (p->type == FQ_F32)
        value.f32 = (float)number;
    if (p->type == FQ_F64)
        value.f64 = number;
    for (int b = 0; b < p->width; b++)
        stored[p->shuffled ? b * count + index : index * p->width + b] =
            value.bytes[p->swapped ? p->width - 1 - b : b];
}

static bool unpacks(int isa, const fq_packing *p, int count) {
    int *numbers = allocate(count, sizeof *numbers);
    char *stored = allocate(count, (size_t)p->width);
    for (int i = 0; i < count; i++)
        put(p, numbers[i] = below(400) ? 20 + below(60) : below(120), stored, i, count);
    const bool in_place = !p->shuffled && 8 * p->width == p->bits;
    char *out = in_place ? stored : allocate(count, (size_t)p->bits / 8);
    fq_unpack(isa, p, stored, out, count);
    bool right = true;
    for (int i = 0; i < count; i++) {
        const int n = numbers[i];
        const double found = read_real(out, p->bits == 32, i);
        const bool missing = n < p->lower || n > p->upper || (p->fill_count && n == p->fills[0]);
        right &= missing ? isnan(found) != 0 : found == n * p->scale + p->offset;
    }
    if (!in_place)
        free(out);
    free(stored);
    free(numbers);
    return right;
}

void check_decoding(tally *total) {
    const double fill = 15;
    for (int isa = 0; fq_isa_name(isa); isa++)
        for (int kind = 0; runnable(isa) && kind < LENGTH(STORED); kind++)
            for (int flags = 0; flags < 16 * LENGTH(COUNTS); flags++) {
                const fq_packing p = {.type = STORED[kind].type,
                                      .width = STORED[kind].width,
                                      .shuffled = flags & 1,
                                      .swapped = flags >> 1 & 1,
                                      .bits = flags & 4 ? 64 : 32,
                                      .fill_count = below(2),
                                      .fills = &fill,
                                      .lower = 10,
                                      .upper = 100,
                                      .scale = flags & 8 ? 0.25 : 1,
                                      .offset = flags & 8 ? -3 : 0};
                total->cases++;
                if (!unpacks(isa, &p, COUNTS[flags / 16])) {
                    total->failures++;
                    printf("fq_unpack on %s: type %d, flags %d\n", fq_isa_name(isa), p.type, flags);
                }
            }
    check_grib(total);
}
