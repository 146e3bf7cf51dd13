/* Choose a compiled target at run time. This file is built for the baseline instruction set. */
#include "target.h"

FQ_BUILDS(fq_emos_target, emos)

int64_t fq_emos_fit(int isa, const fq_emos_job *job, int64_t start, int64_t stop) {
    return build_for(isa, job->bits)->fit(job, start, stop);
}
