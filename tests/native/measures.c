/* fq_measure: every family and verb at each size, with the other options drawn at random. */
#include "check.h"

static const char *const NAMES[FAMILIES] = {"crps",          "energy", "gaussian", "log",
                                            "squared_error", "kernel", "variogram"};

typedef struct {
    int64_t points, members, components;
} sizes;

static bool takes_normals(family rule, int64_t components) {
    return rule != USER && rule != VARIOGRAM && (components == 1 || rule > ENERGY);
}

static void add_part(problem *to, int64_t models, int64_t members, bool normal, bool is_truth,
                     fq_type type) {
    const int64_t n = to->job.components;
    part_tables *t = &to->tables[to->job.part_count];
    fq_part *part = &to->parts[to->job.part_count++];
    *part = (fq_part){.models = models, .members = members, .is_truth = is_truth};
    t->value = draw_table(VALUES, type, models, members, n);
    if (normal)
        t->sigma = draw_table(WIDTHS, type, models, members, n);
    else if (members > 1)
        part->fair = below(3) / 2.0;
    if (members > 1 && below(3) == 0)
        t->weight = draw_table(WEIGHTS, type, models, members, 1);
}

/* Samples come first. The log rule takes mixtures only for a score or with one component. */
static void add_parts(problem *to, sizes size, bool normal, fq_type type) {
    const fq_verb verb = to->job.verb;
    const bool log = to->family == LOG, first_normal = log || (normal && below(2));
    const bool single = log && verb != FQ_SCORE && (size.components > 1 || below(2));
    const int64_t members = single ? 1 : size.members, others = single ? 1 : 1 + below(5);
    if (verb == FQ_SCORE && normal)
        add_part(to, 1, 1, false, true, type), add_part(to, 1, members, true, false, type);
    else if (verb == FQ_SCORE)
        add_part(to, 1, members, false, false, type), add_part(to, 1, 1, false, true, type);
    else if (verb == FQ_ENTROPY)
        add_part(to, 1, members, normal, false, type);
    else if (verb == FQ_DIVERGENCE)
        add_part(to, 1, members, first_normal, false, type),
            add_part(to, 1, others, normal, true, type);
    else if (single || below(3) == 0)
        add_part(to, size.members, 1, normal, false, type);
    else
        add_part(to, 1 + (members < 40) * below(3), members, first_normal, false, type),
            add_part(to, 1 + below(2), others, normal, false, type);
    if (log && verb != FQ_SCORE && !single)
        to->job.cross_entropy = cross_entropy;
}

/* Lone gaps, components and points that no member has, and infinities. */
static void damage(problem *it) {
    for (int64_t p = 0; p < it->job.part_count; p++) {
        part_tables *t = &it->tables[p];
        const int64_t n = t->value.components, rows = t->value.models * t->value.members;
        scatter(t->sigma.values && below(2) ? &t->sigma : &t->value, NAN, 0.15 / n);
        for (int64_t k = 0; k < rows * n; k++) {
            if (k % n % 3 == 1)
                entry(&t->value, 0, 0, 0, 0)[k] = entry(&t->value, 1, 0, 0, 0)[k] = NAN;
            if (!it->parts[p].is_truth)
                entry(&t->value, 4, 0, 0, 0)[k] = NAN;
        }
        if (below(4) == 0)
            entry(&t->value, 2, 0, 0, 0)[below(rows * n)] = below(2) ? INFINITY : -INFINITY;
    }
}

static void choose_options(problem *it, bool normal) {
    static const double EXPONENTS[] = {0.5, 1, 1.25};
    fq_job *job = &it->job;
    const bool clipped = !normal && below(6) == 0;
    job->lower = clipped ? -1.5 : -INFINITY, job->upper = clipped ? 2 : INFINITY;
    job->propagate = below(6) == 0;
    job->exponent = normal || it->family == CRPS ? 1 : EXPONENTS[below(LENGTH(EXPONENTS))];
    job->fits = it->family == ENERGY && normal ? energy_fits() : NULL;
    job->kernel_values = it->family == USER && job->components == 1 ? kernel_values : NULL;
    job->kernel_sum = it->family == USER && job->components > 1 ? kernel_sum : NULL;
    if (it->family == GAUSSIAN) {
        it->gamma = draw_table(WIDTHS, FQ_F32, 1, 1, 1);
        for (int64_t k = 0; k < it->gamma.period; k++)
            it->gamma.values[k] *= ceil(2 * sqrt(job->components));
    }
    if (job->verb != FQ_DECOMPOSE)
        return;
    job->bma = (it->family != LOG || job->cross_entropy) && below(2);
    job->unbiased = !job->bma && below(3) == 0;
    for (int64_t p = 0, weighted = below(2); weighted && p < job->part_count; p++)
        it->tables[p].model_weight = draw_table(WEIGHTS, FQ_F32, it->parts[p].models, 1, 1);
}

/* Describe the components as several folds, if their number has a small factor. */
static void fold(problem *it) {
    const int64_t count = 1 + below(5), share = it->job.components / count;
    const bool folded = count > 1 && it->job.components % count == 0;
    it->job.folds = (fq_grid){folded, {count}};
    for (fq_part *part = it->parts; part < it->parts + it->job.part_count; part++) {
        part->value.fold_stride[0] = share * part->value.inner[2];
        part->sigma.fold_stride[0] = share * part->sigma.inner[2];
    }
}

static void store_inputs(problem *it, fq_type value_type, fq_type real_type, layout how) {
    const fq_grid *grid = &it->job.grid;
    for (int64_t p = 0; p < it->job.part_count; p++) {
        part_tables *t = &it->tables[p];
        fq_part *part = &it->parts[p];
        part->value = store(&t->value, grid, value_type, how);
        part->sigma = store(&t->sigma, grid, real_type, how);
        part->weight = store(&t->weight, grid, real_type, below(LAYOUTS));
        part->model_weight = store(&t->model_weight, grid, below(2), below(LAYOUTS));
    }
    it->job.gamma = store(&it->gamma, grid, below(2), below(LAYOUTS));
}

/* Returns what is wrong, or null. */
static const char *compare(const fq_job *job, fq_status status, const answer *wanted,
                           int64_t points) {
    const bool single = job->out_type == FQ_F32;
    const double tolerance = single || job->bits == 32 ? 1e-5 : 1e-12;
    for (int64_t point = 0; point < points; point++) {
        const answer *want = &wanted[point % PERIOD];
        for (int f = 0; f < 3 && job->out[f]; f++) {
            double got = read_real(job->out[f], single, point), expected = want->field[f];
            if (isnan(expected) ? isnan(got)
                                : fabs(got - expected) <= tolerance * (1 + want->scale))
                continue;
            printf("field %d of point %ld is %.15g, not %.15g: ", f, (long)point, got, expected);
            return "wrong value";
        }
        if (job->occupied[point] != want->occupied)
            return "wrong occupancy";
    }
    fq_status expected = {0};
    for (int64_t point = 0; point < points; point++)
        expected.flags |= wanted[point % PERIOD].flags,
            expected.too_few += wanted[point % PERIOD].too_few;
    if (status.flags != expected.flags)
        return "wrong flags";
    return status.too_few != expected.too_few ? "wrong count of lone samples" : NULL;
}

/* Run in two ranges, either of which may be empty. */
static const char *run(int isa, fq_job job, const answer *wanted, int64_t points) {
    for (int f = 0; f < (job.verb == FQ_DECOMPOSE ? 3 : 1); f++)
        job.out[f] = allocate(points, job.out_type == FQ_F32 ? 4 : 8);
    job.occupied = allocate(points, 1);
    const int64_t step = fq_granularity(isa, &job);
    const int64_t ends[] = {0, below(2) ? 0 : below(points) / step * step, points};
    fq_status total = {0};
    for (int k = ends[1] == 0; k < 2; k++) {
        fq_status status = fq_measure(isa, &job, ends[k], ends[k + 1]);
        total.flags |= status.flags, total.too_few += status.too_few;
    }
    const char *fault = compare(&job, total, wanted, points);
    free(job.out[0]), free(job.out[1]), free(job.out[2]), free(job.occupied);
    return fault;
}

static void check_problem(tally *total, family rule, fq_verb verb, sizes size, layout how) {
    problem it = {.family = rule};
    it.job = (fq_job){.verb = verb, .family = NAMES[rule], .grid = grid_of(size.points)};
    it.job.components = size.components, it.job.parts = it.parts;
    const bool normal = rule == LOG || (takes_normals(rule, size.components) && below(3) == 0);
    const fq_type type = below(4) ? FQ_F32 : FQ_I8 + below(TYPES - FQ_I8);
    add_parts(&it, size, normal, type);
    choose_options(&it, normal);
    if (is_float(type) && below(2))
        damage(&it);
    answer wanted[PERIOD];
    for (int64_t point = 0; point < PERIOD && point < size.points; point++)
        wanted[point] = solve(&it, point);

    for (int bits = rule == USER || it.job.cross_entropy ? 64 : 32; bits <= 64; bits += 32) {
        const fq_type real = bits == 32 || below(6) == 0 ? FQ_F32 : FQ_F64;
        it.job.bits = bits, it.job.out_type = real;
        store_inputs(&it, type == FQ_F32 && below(4) ? real : type, real, how);
        fold(&it);
        total->cases++;
        for (int isa = 0; fq_isa_name(isa); isa++) {
            const char *fault = runnable(isa) ? run(isa, it.job, wanted, size.points) : NULL;
            if (fault)
                printf(
                    "%s in case %d: %s, verb %d, %s, %d bits, layout %d, %ld points, %ld members, "
                    "%ld components\n",
                    fault, total->cases, NAMES[rule], verb, fq_isa_name(isa), bits, how,
                    (long)size.points, (long)size.members, (long)size.components);
            total->failures += fault != NULL;
        }
    }
    for (part_tables *t = it.tables; t < it.tables + 2; t++)
        release(&t->value), release(&t->sigma), release(&t->weight), release(&t->model_weight);
    release(&it.gamma);
}

/* Each verb meets each layout, in turn. */
static void check_verbs(tally *total, family rule, sizes size) {
    const int first = below(LAYOUTS);
    for (fq_verb verb = FQ_SCORE; verb <= FQ_DECOMPOSE; verb++)
        check_problem(total, rule, verb, size, (first + verb) % LAYOUTS);
}

static void check_family(tally *total, family rule) {
    static const int POINTS[] = {1,  2,  3,  4,  5,  7,   8,   9,   15,
                                 16, 17, 31, 32, 33, 255, 256, 257, 516};
    static const int MEMBERS[] = {1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65};
    static const int COMPONENTS[] = {2,  3,  4,  5,  7,   8,   9,   15, 16,
                                     17, 63, 64, 65, 255, 256, 257, 513};
    const int least = rule == VARIOGRAM ? 2 : 1;
    for (int k = 0; k < LENGTH(POINTS); k++)
        check_verbs(total, rule, (sizes){POINTS[k], 2 + below(9), least + (below(4) == 0)});
    for (int k = 0; k < LENGTH(MEMBERS); k++) {
        check_verbs(total, rule, (sizes){1 + below(2), MEMBERS[k], least + (below(4) == 0)});
        check_verbs(total, rule, (sizes){17, MEMBERS[k], least});
    }
    for (int k = 0; k < LENGTH(COMPONENTS) && (rule != VARIOGRAM || COMPONENTS[k] < 70); k++) {
        const int most = rule == VARIOGRAM && COMPONENTS[k] > 20 ? 2 : 9;
        check_verbs(total, rule, (sizes){1 + below(2), 1 + below(most), COMPONENTS[k]});
        check_verbs(total, rule, (sizes){9, 1 + below(most / 2), COMPONENTS[k]});
    }
}

/* The sorting networks: every size up to 70, then the sizes around each merge. */
static void check_sorting(tally *total) {
    static const int LARGE[] = {95, 96, 97, 127, 128, 129, 191, 193, 255, 256, 257};
    for (int members = 1; members <= 70; members++)
        check_verbs(total, CRPS, (sizes){16 + below(3), members, 1});
    for (int members = 1; members <= 140; members++)
        check_problem(total, CRPS, FQ_SCORE, (sizes){33, members, 1}, members % LAYOUTS);
    for (int k = 0; k < LENGTH(LARGE); k++)
        check_verbs(total, CRPS, (sizes){1 + below(3), LARGE[k], 1});
}

void check_measures(tally *total) {
    for (family rule = 0; rule < FAMILIES; rule++)
        check_family(total, rule);
    check_sorting(total);
    /* Streamed for their size, although there are many points. */
    for (layout how = 0; how < LAYOUTS; how++)
        check_problem(total, CRPS, FQ_SCORE, (sizes){9, 16, 2100}, how);
}
