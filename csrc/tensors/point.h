/* What a kernel knows of the points that it works on, one in each lane.
 *
 * Before they include the kernels, target.c and cuda.c each define:
 *     places        what locates the points in every tensor
 *     form(p)       the job's fq_tensor_form. On CUDA it is a constant, so branches on it are free
 *     tile_size(p)  how many rows the pair loops hold in registers: a constant up to MOST_TILE
 *     SCAN          how far a loop that only passes over the rows is unrolled
 * Afterwards they define `fetch` and `store`. */
#pragma once
#include "../simd/elementary.h"
#include "interface.h"

typedef struct {
    const fq_tensor_job *job;
    const places *at;
    const vec *series; /* job->series, row after row. */
    int part, parts;   /* This many threads share the point, in FQ_STEP_DISTANCES. */
    exponent power, half_power;
    vec per_gamma;
    const mask *used; /* [component]: whether it lies under no mask. For short vectors. */
} point;

INLINE vec fetch(const point *p, fq_slot slot, int model, int member, int component);
INLINE void store(const point *p, fq_slot slot, int model, int member, int component, vec value);

#define has(p, slot) (form(p)->type[slot] != FQ_ABSENT)
INLINE vec fetch_one(const point *p, fq_slot slot) { return fetch(p, slot, 0, 0, 0); }

/* Clip finite values to the rule's bounds, and leave the others to be found. */
INLINE vec within_rule(const point *p, vec x) {
    if (!form(p)->clips)
        return x;
    const vec inside = vmin(vmax(x, splat((real)p->job->lower)), splat((real)p->job->upper));
    return choose(is_finite(x), inside, x);
}

INLINE vec fetch_clipped(const point *p, fq_slot slot, int model, int member, int component) {
    return within_rule(p, fetch(p, slot, model, member, component));
}

INLINE vec sign_of_difference(vec x, vec y) {
    return keep(below(y, x), splat(1)) - keep(below(x, y), splat(1));
}

/* The factor that turns a score's derivatives into a loss's. It is 0 where the observation is
 * missing. Elsewhere it is NaN if the score is, even if the loss leaves that score out. */
typedef struct {
    mask observed;
    vec factor;
} chain;

INLINE chain chain_for(const point *p, mask observed, mask undefined) {
    return (chain){observed, choose(undefined, splat(NAN), fetch_one(p, FQ_SLOT_UPSTREAM))};
}

/* Store the gradient for one entry of an input, if it is wanted. Clipping stops a gradient. */
INLINE void store_gradient(const point *p, fq_slot input, int member, int component, chain by,
                           vec slope) {
    const fq_slot slot = (fq_slot)(FQ_SLOT_VALUE_GRADIENT + input);
    if (!has(p, slot))
        return;
    const bool samples = !has(p, FQ_SLOT_SCALE);
    if (form(p)->clips && (input == FQ_SLOT_OBS || (input == FQ_SLOT_VALUE && samples))) {
        const vec x = fetch(p, input, 0, member, component);
        slope = keep(equal(x, within_rule(p, x)), slope);
    }
    store(p, slot, 0, member, component, keep(by.observed, by.factor * slope));
}
