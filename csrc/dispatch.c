/* Choose a compiled target at run time. This file is built for the baseline instruction set. */
#include <stddef.h>
#include "target.h"
#ifdef __x86_64__
#include <cpuid.h>
#endif

FQ_BUILDS(fq_target, measures)

enum { SCALAR, BASELINE, AVX2, AVX512 };

#define NAME_OF(isa, unused) #isa,
static const char *const ISA_NAMES[] = {FQ_EACH_ISA(NAME_OF, )};

const char *fq_isa_name(int isa) {
    return isa >= 0 && isa < (int)(sizeof ISA_NAMES / sizeof *ISA_NAMES) ? ISA_NAMES[isa] : NULL;
}

int fq_isa_supported(int isa) {
#ifdef __x86_64__
    /* These also ask whether the operating system saves the wide registers. */
    __builtin_cpu_init();
    unsigned a, b, c, d;
    if (isa == AVX2)
        return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
               __get_cpuid(1, &a, &b, &c, &d) && c & bit_F16C;
    if (isa == AVX512)
        return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq");
#endif
    return isa == SCALAR || isa == BASELINE;
}

static const fq_target *target_for(int isa, const fq_job *job) {
    const int bits = sorts_in_single(job) ? 32 : job->bits;
    return build_for(build_for(isa, bits)->accepts(job) ? isa : SCALAR, bits);
}

int64_t fq_granularity(int isa, const fq_job *job) {
    return target_for(isa, job)->granularity(job);
}

fq_status fq_measure(int isa, const fq_job *job, int64_t start, int64_t stop) {
    return target_for(isa, job)->measure(job, start, stop);
}

void fq_cancel(fq_job *job) { __atomic_store_n(&job->cancelled, 1, __ATOMIC_RELAXED); }

fq_status fq_select(int isa, const fq_selection *job, int64_t start, int64_t stop) {
    return build_for(isa, job->bits)->select(job, start, stop);
}

/* The build whose scratch has room for a vector for each member. */
static const fq_target *holding(int isa, int bits, int64_t members) {
    const int64_t widest_vector = 64;
    return build_for(members * widest_vector <= FQ_SCRATCH_LIMIT ? isa : SCALAR, bits);
}

fq_summary_status fq_summarise(int isa, const fq_summary *job, int64_t start, int64_t stop) {
    return holding(isa, job->bits, job->members)->summarise(job, start, stop);
}

void fq_sum_cells(int isa, const fq_runs *runs, const double *terms, const double *weights,
                  double *sums) {
    build_for(isa, 64)->sum_cells(runs, terms, weights, sums);
}

void fq_sum_events(int isa, const fq_events *job, const fq_runs *runs, const double *weights) {
    build_for(isa, 64)->sum_events(job, runs, weights);
}

fq_status fq_sum_crps_bins(int isa, const fq_crps_bins *job, const fq_runs *runs,
                           const double *weights) {
    const int64_t vectors_a_member = 7;
    return holding(isa, job->bits, vectors_a_member * job->members)
        ->sum_crps_bins(job, runs, weights);
}
