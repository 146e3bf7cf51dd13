/* Choose a compiled target at run time. This file is built for the baseline instruction set. */
#include "target.h"

FQ_BUILDS(fq_distributions_target, distributions)

int fq_bounded_crps(int isa, const fq_bounded *job, const void *obs, void *out) {
    return build_for(isa, job->bits)->crps(job, obs, out);
}

void fq_bounded_moments(int isa, const fq_bounded *job, const double *nodes, const double *weights,
                        int order, void *out) {
    build_for(isa, job->bits)->moments(job, nodes, weights, order, out);
}

void fq_tail_probabilities(int isa, const fq_bounded *job, const fq_tails *tails) {
    build_for(isa, 64)->tails(job, tails);
}
