/* From a job's form to its kernel. */
#pragma once
#include "bounded.h"
#include "gradients.h"

INLINE point open_point(const fq_tensor_job *job, const places *at, const vec *series) {
    const exponent power = split_exponent(job->exponent), half = split_exponent(job->exponent / 2);
    return (point){job, at, series, 0, 1, power, half, splat((real)job->per_gamma), 0};
}

INLINE void run_point(point opened) {
    point *p = &opened;
    if (has(p, FQ_SLOT_GAMMA)) { /* An invalid gamma spoils the results through `weigh`. */
        const vec gamma = fetch_one(p, FQ_SLOT_GAMMA);
        p->per_gamma = choose(positive(gamma) & is_finite(gamma), 1 / gamma, splat(NAN));
    }
    mask used[FQ_SHORT_VECTOR] = {NONE};
    for (int c = 0; form(p)->kind == FQ_KIND_VECTORS && c < form(p)->components; c++)
        used[c] = is_used(p, c);
    p->used = used;
    const int step = form(p)->step;
    if (form(p)->kind >= FQ_KIND_CENSORED_NORMAL) {
        if (FQ_BITS == 64)
            run_bounded(p);
    } else if (step == FQ_STEP_SCORE) {
        store(p, FQ_SLOT_RESULT, 0, 0, 0, score(p));
    } else if (step == FQ_STEP_GRADIENT) {
        differentiate(p);
    } else if (has_vectors(p)) {
        if (step == FQ_STEP_DISTANCES)
            write_distances(p);
        else
            write_component_gradients(p);
    } else if (step == FQ_STEP_ENTROPY) {
        store(p, FQ_SLOT_RESULT, 0, 0, 0, entropy(p));
    } else if (has(p, FQ_SLOT_SCALE)) {
        decompose_normals(p);
    } else {
        decompose_samples(p);
    }
}
