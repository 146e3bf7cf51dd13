/* The fits, for the FQ_BITS and FQ_VECTOR_BYTES of the command line. */
#include "target.h"
#include "newton.h"
#include "prepare.h"

/* A constant fit's mean may miss the bound on which all its observations lie, by rounding. */
static double onto_bound(const fq_emos_job *job, double value) {
    double slack = CONSTANT * fabs(value);
    return value <= job->lower + slack   ? job->lower
           : value >= job->upper - slack ? job->upper
                                         : value;
}

/* Write one sum's best coefficients, for the predictors and observations as the caller gave them.
 */
static void write_sum(const batch *b, int64_t version, int s) {
    const design *d = &b->sums[s];
    const standard *obs = &b->units[0];
    int terms = b->terms;
    vec gathered[MAX_TERMS];
    for (int i = terms - 1; i >= 0; i--) {
        gathered[i] = b->best.coefficients[s * terms + i];
        for (int j = i + 1; j < terms; j++)
            gathered[i] -= d->mixing[j * terms + i] * gathered[j];
        if (i > 0)
            gathered[i] /= d->mixing[i * terms + i];
    }
    for (int l = 0; l < b->fits; l++) {
        int64_t place = (b->first + l) * b->job->versions + version;
        double *out = b->job->coefficients + (2 * place + s) * terms;
        double unit = s == LOCATION ? obs->unit[l] : 1;
        out[0] = unit * gathered[0][l] + (s == LOCATION ? obs->origin[l] : log(obs->unit[l]));
        for (int j = 1; j < terms; j++) {
            out[j] = gathered[j][l] * (unit / d->units[j]->unit[l]);
            out[0] -= out[j] * d->units[j]->origin[l];
        }
        if (s == LOCATION && b->constant[l])
            out[0] = onto_bound(b->job, out[0]);
        for (int j = 0; b->too_few[l] && j < terms; j++)
            out[j] = NAN;
    }
}

/* Where the scale falls as the spread grows, a spread far below all those of the fit would give a
 * huge one. The floor is then the least spread that the fit has seen, which changes no row of it.
 */
static void write_floors(const batch *b) {
    const fq_emos_job *job = b->job;
    for (int l = 0; l < b->fits; l++) {
        int64_t fit = b->first + l;
        double slope = job->coefficients[(2 * fit * job->versions + LOG_SCALE) * b->terms + 1];
        double share = slope < 0 ? exp(b->least_log_spread[l]) : job->floor_share;
        job->floor[fit] = share * (job->spread.data ? b->units[2].unit[l] : 1);
    }
}

static fq_emos_outcome outcome_of(const batch *b, mask converged, int l) {
    if (b->too_few[l])
        return FQ_EMOS_TOO_FEW;
    if (b->exact[l])
        return FQ_EMOS_EXACT;
    if (!converged[l])
        return FQ_EMOS_NOT_CONVERGED;
    return b->shrunk[l] ? FQ_EMOS_SHRUNK : FQ_EMOS_CONVERGED;
}

static void fit_batch(batch *b) {
    const fq_emos_job *job = b->job;
    size_t bytes = 2 * b->terms * sizeof(vec);
    gather(b);
    prepare(b);
    mask active = ~(b->too_few | b->exact);
    for (int64_t version = 0; version < job->versions; version++) {
        int64_t place = b->first * job->versions + version;
        mask converged = NONE;
        memcpy(b->best.coefficients, version ? b->optimum : b->start, bytes);
        if (any(active)) {
            weigh(b, version);
            if (job->offsets)
                place_offsets(b, version);
            converged = minimise(b, active);
            if (job->offsets)
                sum_by_site(b, job->site_sums + place * job->sites);
        }
        if (version == 0)
            memcpy(b->optimum, b->best.coefficients, bytes);
        write_sum(b, version, LOCATION), write_sum(b, version, LOG_SCALE);
        for (int l = 0; l < b->fits; l++)
            job->outcome[place + l * job->versions] = outcome_of(b, converged, l);
    }
    write_floors(b);
    for (int l = 0; l < b->fits; l++)
        for (int k = 0; k < job->feature_count; k++)
            job->redundant[b->first + l] |= (uint64_t)(b->redundant[k][l] != 0) << k;
}

static int64_t fit(const fq_emos_job *job, int64_t start, int64_t stop) {
    int64_t rows = job->cases * job->sites;
    batch b = {.job = job, .terms = 2 + (int)job->feature_count};
    b.alone = rows > FQ_EMOS_MOST_SHARED_ROWS || job->offsets;
    b.length = b.alone ? round_up(rows, LANES) / LANES : rows;
    arena scratch = {0};
    lay_out(&b, &scratch);
    if (!open_arena(&scratch))
        return FQ_NO_MEMORY;
    lay_out(&b, &scratch);
    for (b.first = start; b.first < stop; b.first += b.fits) {
        b.fits = b.alone ? 1 : least(LANES, stop - b.first);
        fit_batch(&b);
    }
    free(scratch.base);
    return 0;
}

const fq_emos_target FQ_EXPORT(emos) = {fit};
