/* Choose a build of target.c at run time. */
#include "target.h"

FQ_BUILDS(fq_tensors_target, tensors)

int fq_run_tensors(int isa, const fq_tensor_job *job, int64_t start, int64_t stop) {
    return build_for(isa, job->form.bits)->run(job, start, stop);
}
