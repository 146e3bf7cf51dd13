/* Newton's method with the exact Hessian, in every lane at once.
 *
 * The losses are not convex. So the Hessian is altered where it is not positive definite, a step
 * may not exceed a `reach`, and one that raises the loss is taken back. A lane that has finished
 * stays as it is while the others go on. */
#pragma once
#include "evaluate.h"

enum { MOST_PASSES = 100, MOST_ATTEMPTS = 24 };
#define LEAST_DAMPING ((real)(1. / 256))

/* These two are shares of the loss, for the gain that a step promises. Under CLOSE, and if the step
 * is under SHORT_STEP, it is the last: it leaves an error of about its own square, and needs no
 * check. Under NOISE no gain can be seen. A fit that ends there, or runs out of passes in an
 * endless valley, has converged if its last full step promised under CLOSE. */
#define CLOSE ((real)1e-4)
#define NOISE ((real)BY_PRECISION(1e-7, 1e-10))
#define SHORT_STEP ((real)0.03)

/* Factorise the damped Hessian as L L', with the entries that join the two sums multiplied by
 * `coupling`. L's diagonal is kept as its inverse. Gives the lanes in which it is positive
 * definite. */
static mask factorise(batch *b, vec damping, vec coupling) {
    int size = 2 * b->terms;
    const vec *hessian = b->best.hessian;
    vec largest[2] = {ZERO, ZERO}, *factor = b->factor;
    mask definite = ~NONE;
    for (int i = 0; i < size; i++) {
        vec *of_sum = &largest[i >= b->terms]; /* The prior's part could dwarf the data's. */
        *of_sum = vmax(vabs(hessian[i * size + i] - b->precision[i]), *of_sum);
    }
    for (int i = 0; i < size; i++) {
        for (int j = 0; j <= i; j++) {
            vec entry = hessian[i * size + j];
            if (j < b->terms && b->terms <= i)
                entry *= coupling;
            for (int k = 0; k < j; k++)
                entry -= factor[i * size + k] * factor[j * size + k];
            if (j < i) {
                factor[i * size + j] = entry * factor[j * size + j];
            } else {
                entry += damping * (largest[i >= b->terms] + b->precision[i]);
                definite &= positive(entry);
                factor[i * size + i] = 1 / vsqrt(entry);
            }
        }
    }
    return definite;
}

/* Set the Newton step from the best estimate, and give the gain that it promises. */
static vec solve(batch *b) {
    int size = 2 * b->terms;
    vec *step = b->step, gain = ZERO;
    for (int i = 0; i < size; i++) {
        step[i] = -b->best.gradient[i];
        for (int k = 0; k < i; k++)
            step[i] -= b->factor[i * size + k] * step[k];
        step[i] *= b->factor[i * size + i];
        gain += step[i] * step[i] * (real)0.5;
    }
    for (int i = size - 1; i >= 0; i--) {
        for (int k = i + 1; k < size; k++)
            step[i] -= b->factor[k * size + i] * step[k];
        step[i] *= b->factor[i * size + i];
    }
    return gain;
}

static vec longest(const vec *step, int count) {
    vec length = ZERO;
    for (int i = 0; i < count; i++)
        length = vmax(vabs(step[i]), length);
    return length;
}

static void adopt_trial(batch *b, mask lanes) {
    int size = 2 * b->terms;
    estimate *best = &b->best, *trial = &b->trial;
    best->loss = choose(lanes, trial->loss, best->loss);
    for (int i = 0; i < size; i++) {
        best->coefficients[i] = choose(lanes, trial->coefficients[i], best->coefficients[i]);
        best->gradient[i] = choose(lanes, trial->gradient[i], best->gradient[i]);
        for (int k = i * size; k <= i * size + i; k++)
            best->hessian[k] = choose(lanes, trial->hessian[k], best->hessian[k]);
    }
}

INLINE vec raised(vec damping) { return vmax(4 * damping, splat(LEAST_DAMPING)); }

/* Factorise a positive definite stand-in for the Hessian. Loosening the tie between the location
 * and the scale comes first: unlike damping, it keeps what is known of each. Gives the lanes that
 * needed neither. */
static mask factorise_somehow(batch *b, vec *damping, mask active) {
    vec coupling = splat(1);
    for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        mask indefinite = active & ~factorise(b, *damping, coupling);
        if (!any(indefinite))
            break;
        *damping = choose(indefinite & ~positive(coupling), raised(*damping), *damping);
        coupling = choose(indefinite, vmax(coupling - (real)0.5, ZERO), coupling);
    }
    return equal(coupling, splat(1)) & ~positive(*damping);
}

/* Improve the best coefficients in the `active` lanes, and give those that converged. */
static mask minimise(batch *b, mask active) {
    int size = 2 * b->terms;
    vec *best = b->best.coefficients, damping = ZERO, reach = splat(4), promised = ZERO;
    mask converged = NONE, moved = active;
    evaluate(b, &b->best);
    for (int pass = 1; pass < MOST_PASSES; pass++) {
        mask plain = factorise_somehow(b, &damping, active);
        vec gain = solve(b), length = longest(b->step, size);
        active &= is_finite(gain);
        /* A log score's value has no natural zero. */
        gain /= b->job->loss == FQ_EMOS_CRPS ? vmax(b->best.loss, splat(TINY)) : b->count;
        promised = choose(moved, gain * (1 + damping), promised);

        /* The log scale moves by 1 at most, as its exponential is far from quadratic. */
        vec overshoot = vmax(length / reach, longest(b->step + b->terms, b->terms));
        vec share = 1 / vmax(overshoot, splat(1));
        mask last = active & plain & below(gain, splat(CLOSE)) & below(length, splat(SHORT_STEP));
        mask stalled = active & below(gain * share, splat(NOISE));
        converged |= last | (stalled & below(promised, splat(CLOSE)));
        active &= ~(last | stalled);
        for (int i = 0; i < size; i++) {
            best[i] += keep(last, b->step[i]);
            b->trial.coefficients[i] = best[i] + keep(active, share * b->step[i]);
        }
        if (!any(active))
            break;

        evaluate(b, &b->trial);
        moved = active & below(b->trial.loss, b->best.loss);
        adopt_trial(b, moved);
        length *= share;
        reach = choose(moved, vmax(reach, 2 * length), length / 4);
        damping = choose(moved, keep(below(splat(LEAST_DAMPING), damping), damping / 16),
                         raised(damping));
    }
    return converged | (active & below(promised, splat(CLOSE)));
}
