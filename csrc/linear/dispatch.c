/* Choose a build of target.c at run time. */
#include "target.h"

FQ_BUILDS(fq_linear_target, linear)

int64_t fq_fit_linear(int isa, const fq_linear_job *job) { return build_for(isa, 64)->fit(job); }
