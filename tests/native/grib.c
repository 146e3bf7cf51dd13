/* fq_unpack_grib on messages that are encoded here a bit at a time, and then on damaged copies.
 * If GRIB_SEEDS names a folder, the sound messages are saved there for the fuzzer to start from. */
#include "grib.h"

enum { MESSAGES = 1600, DAMAGED_COPIES = 6, ROOM = 64 * MOST_POINTS };
typedef enum { EDITION_1, SIMPLE, COMPLEX, CCSDS, PACKINGS } packing;

typedef struct {
    uint8_t bytes[ROOM];
    int64_t bits;
} writer;

static void put(writer *w, int64_t number, int width) {
    for (int bit = width - 1; bit >= 0; bit--, w->bits++)
        w->bytes[w->bits / 8] |= (bit < 63 && number >> bit & 1) << (7 - w->bits % 8);
}

static void put_unary(writer *w, int64_t number) { w->bits += number, put(w, 1, 1); }
static int64_t end_byte(writer *w) { return (w->bits += -w->bits & 7) / 8; }

static void put_bytes(writer *w, writer *part) {
    const int64_t size = end_byte(part);
    memcpy(w->bytes + end_byte(w), part->bytes, (size_t)size);
    w->bits += 8 * size;
}

static int bits_for(int64_t number) { return number ? 64 - __builtin_clzll(number) : 0; }

/* The numbers of a field. A negative one is missing. */
typedef struct {
    int count, width;
    int64_t numbers[MOST_POINTS];
} field;

/* Stretches that are level, nearly level or rough, and that often meet the limits. */
static void draw_numbers(field *f) {
    const int64_t top = ((int64_t)1 << f->width) - 1;
    int64_t x = (int64_t)(uniform() * top);
    double stride = 0;
    for (int i = 0; i < f->count; i++) {
        if (!below(i ? 150 : 1))
            stride = below(3) ? ldexp(2.5, below(2) * below(f->width + 1)) : 0;
        x += (int64_t)(stride * (uniform() - 0.5) * (below(300) ? 1 : 100));
        f->numbers[i] = x = x < 0 ? 0 : x > top ? top : x;
    }
}

/* One block that is not all zeros, in any code that is not too long. */
static void put_block(writer *w, const int64_t *mapped, int size, int given, int64_t reference,
                      int width, int id_bits) {
    int64_t largest = 0;
    for (int i = 0; i < size; i++)
        largest |= mapped[i];
    const int wanted = bits_for(largest) - below(6), low_bits = wanted < 0 ? 0 : wanted;
    const bool in_pairs = largest < 4 && below(2), uncoded = low_bits + 2 >= 1 << id_bits;
    if (in_pairs)
        put(w, 1, id_bits + 1);
    else
        put(w, uncoded ? -1 : low_bits + 1, id_bits);
    put(w, reference, given * width);
    for (int i = 0; in_pairs && i < size; i += 2)
        put_unary(w, (mapped[i] + mapped[i + 1]) * (mapped[i] + mapped[i + 1] + 1) / 2 +
                         mapped[i + 1]);
    for (int i = given; !in_pairs && !uncoded && i < size; i++)
        put_unary(w, mapped[i] >> low_bits);
    for (int i = given; !in_pairs && i < size; i++)
        put(w, mapped[i], uncoded ? width : low_bits);
}

static void put_ccsds(const field *f, writer *header, writer *data) {
    static int64_t mapped[MOST_POINTS + 64];
    const int size = 8 << below(4), interval = 1 + below(below(2) ? 4 : 150),
              predicts = below(5) > 0;
    const int id_bits = 3 + (f->width > 8) + (f->width > 16), blocks = (f->count + size - 1) / size;
    put(header, predicts ? 14 : 6, 8), put(header, size, 8), put(header, interval, 16);
    memset(mapped, 0, sizeof mapped);
    for (int i = 0; i < f->count; i++) {
        if (!predicts) {
            mapped[i] = f->numbers[i];
        } else if (i % (size * interval)) {
            const int64_t before = f->numbers[i - 1], step = f->numbers[i] - before;
            const int64_t above = ((int64_t)1 << f->width) - 1 - before;
            const int64_t room = before < above ? before : above;
            mapped[i] = llabs(step) > room ? room + llabs(step) : 2 * llabs(step) - (step < 0);
        }
    }
    for (int block = 0; block < blocks;) {
        const int place = block % interval, given = predicts && !place;
        const int left = interval - place < 64 - place % 64 ? interval - place : 64 - place % 64;
        int zeros = 0;
        while (zeros < left * size && block * size + zeros < blocks * size &&
               !mapped[block * size + zeros])
            zeros++;
        const int run = zeros / size;
        if (run) {
            put(data, 0, id_bits + 1), put(data, f->numbers[block * size], given * f->width);
            put_unary(data, run < 5 ? run - 1 : run == left ? 4 : run);
        } else {
            put_block(data, mapped + block * size, size, given, f->numbers[block * size], f->width,
                      id_bits);
        }
        block += run ? run : 1;
    }
}

/* Complex packing with `order` differences. Some of the field's numbers become missing. */
static void put_groups(field *f, int order, int reference_bits, writer *header, writer *data) {
    static writer lists[4]; /* References, widths, lengths and numbers. */
    static int64_t steps[MOST_POINTS];
    memset(lists, 0, sizeof lists);
    const int kinds = below(3), longest = 1 + below(60);
    const int64_t lowest = order ? -((int64_t)2 << f->width) : 0;
    int64_t start[2] = {0}, last = 0, slope = 0;
    for (int i = 0, present = 0, in_gap = 0; i < f->count; i++) {
        if (kinds && (in_gap ^= !below(20))) {
            steps[i] = f->numbers[i] = -1;
            continue;
        }
        const int64_t x = f->numbers[i];
        steps[i] = (order == 2 ? x - last - slope : order ? x - last : x) - lowest;
        if (present < order)
            start[present++] = x, steps[i] = 0;
        slope = x - last, last = x;
    }
    int groups = 0, length = 0;
    for (int first = 0; first < f->count; first += length, groups++) {
        length = 1 + below(f->count - first < longest ? f->count - first : longest);
        int64_t low = INT64_MAX, high = -1, gaps = 0;
        for (const int64_t *x = steps + first; x < steps + first + length; x++) {
            gaps += *x < 0;
            low = *x >= 0 && *x < low ? *x : low, high = *x > high ? *x : high;
        }
        const int width =
            gaps == length || (!gaps && low == high) ? 0 : bits_for(high - low + kinds);
        put(&lists[0], gaps == length ? -1 - below(kinds) : low, reference_bits);
        put(&lists[1], width, 6), put(&lists[2], length - 1, 6);
        for (int i = first; i < first + length; i++)
            put(&lists[3], steps[i] < 0 ? -1 - below(kinds) : steps[i] - low, width);
    }
    put(header, 1, 8), put(header, kinds, 8), put(header, 0, 64), put(header, groups, 32);
    put(header, 6, 16), put(header, 1, 32), put(header, 1, 8), put(header, length, 32);
    put(header, 6, 8);
    if (order) {
        put(header, order, 8), put(header, 4, 8);
        put(data, start[0], 32), put(data, start[1], 32 * (order - 1));
        put(data, 1, 1), put(data, -lowest, 31);
    }
    for (int list = 0; list < 4; list++)
        put_bytes(data, &lists[list]);
}

static void put_section(writer *message, int number, writer *body) {
    put(message, end_byte(body) + 5, 32), put(message, number, 8), put_bytes(message, body);
}

/* Write a message with only the sections that the decoder reads. Returns its number of points. */
static int draw_message(packing kind, writer *message, float *expected) {
    static writer header, bitmap, data;
    static field f;
    memset(message, 0, sizeof *message);
    header = bitmap = data = *message;
    const int points = 1 + below(below(8) ? 400 : MOST_POINTS - 1), has_bitmap = !below(3);
    const int decimal = below(2), order = below(3);
    const double share = has_bitmap ? uniform() : 1;
    f.count = 0, f.width = 1 + below(kind == COMPLEX ? 27 : 32);
    put(&bitmap, has_bitmap ? 0 : 255, kind == EDITION_1 ? 24 : 8);
    for (int i = 0; i < points; i++) {
        const bool present = uniform() < share;
        put(&bitmap, present, has_bitmap);
        f.count += present, expected[i] = present ? 0 : NAN;
    }
    draw_numbers(&f);
    /* The reference is 1.5, and the binary scale is 2 to the power of -3. */
    const int stated_width = kind == COMPLEX ? f.width + 3 : f.width;
    put(&header, f.count, 32);
    put(&header, kind == COMPLEX ? 2 + (order > 0) : kind == CCSDS ? 42 : 0, 16);
    put(&header, 0x3fc00000, 32), put(&header, 0x8003, 16), put(&header, decimal, 16);
    put(&header, stated_width, 8), put(&header, 0, 8);
    if (kind == COMPLEX)
        put_groups(&f, order, stated_width, &header, &data);
    else if (kind == CCSDS)
        put_ccsds(&f, &header, &data);
    for (int i = 0; kind <= SIMPLE && i < f.count; i++)
        put(&data, f.numbers[i], f.width);
    for (int i = 0, next = 0; i < points; i++)
        if (!isnan(expected[i])) {
            const int64_t x = f.numbers[next++];
            expected[i] = x < 0 ? NAN : (float)((x / 8.0 + 1.5) * (decimal ? 0.1 : 1));
        }

    put(message, 0x47524942, 32), put(message, kind == EDITION_1 ? 1 : 2, 32);
    if (kind == EDITION_1) {
        put(message, 28, 24), put(message, has_bitmap ? 0x40 : 0, 40), put(message, decimal, 160);
        if (has_bitmap)
            put(message, end_byte(&bitmap) + 3, 24), put_bytes(message, &bitmap);
        const int unused_bits = -data.bits & 7;
        put(message, end_byte(&data) + 11, 24), put(message, unused_bits, 8);
        put(message, 0x8003, 16), put(message, 0x41180000, 32), put(message, f.width, 8);
        put_bytes(message, &data);
    } else {
        put(message, 0, 64);
        put_section(message, 5, &header), put_section(message, 6, &bitmap);
        put_section(message, 7, &data);
    }
    return points;
}

static void save_seed(int number, const uint8_t *message, int64_t size, int points) {
    char path[4096];
    if (!getenv("GRIB_SEEDS"))
        return;
    snprintf(path, sizeof path, "%s/seed-%d", getenv("GRIB_SEEDS"), number);
    FILE *file = fopen(path, "wb");
    if (!file)
        abort();
    fputc(points >> 8, file), fputc(points & 255, file), fwrite(message, 1, (size_t)size, file);
    fclose(file);
}

void check_grib(tally *total) {
    static writer message;
    static uint8_t damaged[ROOM];
    static float expected[MOST_POINTS], found[MOST_POINTS];
    for (int number = 0; number < MESSAGES; number++) {
        const int points = draw_message(number % PACKINGS, &message, expected);
        const int size = (int)end_byte(&message);
        save_seed(number, message.bytes, size, points);
        fq_grib_status status;
        bool right = grib_builds_agree(message.bytes, size, points, &status, found) &&
                     status == FQ_GRIB_OK && !memcmp(found, expected, points * sizeof *found);
        for (int copy = 0; copy < DAMAGED_COPIES; copy++) {
            memcpy(damaged, message.bytes, (size_t)size);
            for (int changes = 1 + below(3); changes; changes--) /* Half fall among the headers. */
                damaged[below(below(2) && size > 80 ? 80 : size)] =
                    below(2) ? below(256) : below(3);
            const int kept = below(8) ? size : 1 + below(size);
            right &= grib_builds_agree(damaged, kept, points, &status, found);
        }
        total->cases++;
        if (!right) {
            total->failures++;
            printf("fq_unpack_grib: message %d, status %d\n", number, status);
        }
    }
}
