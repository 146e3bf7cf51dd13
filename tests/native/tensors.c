/* fq_run_tensors: the CRPS and its gradient against plain loops, for members first and last. */
#include "../../csrc/tensors/interface.h"
#include "check.h"

typedef struct {
    int64_t points, members, point_step, member_step;
} extent;

static double *attach(fq_tensor_job *job, fq_slot slot, extent e) {
    double *values = allocate(e.points * e.members, 8);
    for (int64_t k = 0; slot < FQ_SLOT_RESULT && k < e.points * e.members; k++)
        values[k] = below(9) / 4.0; /* With ties. */
    job->form.type[slot] = FQ_F64;
    job->tensors[slot] = (fq_tensor){
        (char *)values, {0, 8 * e.member_step}, {8 * e.point_step}, {1, (int)e.members, 1}};
    return values;
}

static double sign(double x) { return (x > 0) - (x < 0); }

static bool is_right(int isa, int bits, fq_kind kind, extent e) {
    const extent one = {e.points, 1, 1, 0};
    const double n = (double)e.members;
    fq_tensor_job job = {.points = e.points, .shape = {e.points}, .fair = 1, .exponent = 1};
    job.form =
        (fq_tensor_form){bits, FQ_STEP_SCORE, kind, FQ_RULE_CRPS, 1, 0, 1, 1, (int)n, 1, {0}};
    for (int slot = 0; slot < FQ_SLOTS; slot++)
        job.form.type[slot] = FQ_ABSENT;
    double *x = attach(&job, FQ_SLOT_VALUE, e), *y = attach(&job, FQ_SLOT_OBS, one);
    double *score = attach(&job, FQ_SLOT_RESULT, one);
    bool right = fq_run_tensors(isa, &job, 0, e.points) == 0;
    job.form.step = FQ_STEP_GRADIENT, job.form.type[FQ_SLOT_RESULT] = FQ_ABSENT;
    double *upstream = attach(&job, FQ_SLOT_UPSTREAM, one);
    double *gradient = attach(&job, FQ_SLOT_VALUE_GRADIENT, e);
    right &= fq_run_tensors(isa, &job, 0, e.points) == 0;
    const double bound = bits == 32 ? 1e-5 : 1e-12;
    for (int64_t p = 0; p < e.points; p++) {
        double crps = 0;
        for (int64_t i = 0; i < e.members; i++) {
            const int64_t at = p * e.point_step + i * e.member_step;
            double slope = sign(x[at] - y[p]) / n;
            crps += fabs(x[at] - y[p]) / n;
            for (int64_t j = 0; j < e.members; j++) {
                const double difference = x[at] - x[p * e.point_step + j * e.member_step];
                crps -= fabs(difference) / (2 * n * (n - 1));
                slope -= sign(difference) / (n * (n - 1));
            }
            right &= fabs(gradient[at] - upstream[p] * slope) < bound;
        }
        right &= fabs(score[p] - crps) < bound;
    }
    free(x), free(y), free(score), free(upstream), free(gradient);
    return right;
}

void check_tensors(tally *total) {
    for (int trial = 0; trial < 48; trial++) {
        const int64_t points = 1 + below(50), members = 2 + below(20);
        const extent e = {points, members, trial & 1 ? members : 1, trial & 1 ? 1 : points};
        const fq_kind kind = trial & 2 ? FQ_KIND_VECTORS : FQ_KIND_SAMPLES;
        total->cases++;
        for (int isa = 0; fq_isa_name(isa); isa++) {
            if (!runnable(isa) || is_right(isa, trial & 4 ? 32 : 64, kind, e))
                continue;
            printf("wrong tensor score or gradient: %s, trial %d\n", fq_isa_name(isa), trial);
            total->failures++;
        }
    }
}
