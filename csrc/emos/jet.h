/* A value with its first and second derivatives, so that a loss reads like its formula.
 *
 * The variables are local to one case: its location moves by `a` scales, and its log scale by
 * `b`. A standardised value t = (x - location) / scale therefore becomes (t - a) exp(-b). */
#pragma once
#include "../simd/vector.h"

typedef struct {
    vec value, a, b, aa, ab, bb;
} jet;

/* g(t) for a standardised value t, from g and its two derivatives there. */
INLINE jet of_standardised(vec t, vec g, vec g1, vec g2) {
    vec mixed = vfma(t, g2, g1);
    return (jet){g, -g1, -t * g1, g2, mixed, t * mixed};
}

/* A jet that was worked out for sign * t, where `sign` is 1 or -1, as one for t. */
INLINE jet mirrored(jet x, vec sign) {
    return (jet){x.value, sign * x.a, x.b, x.aa, sign * x.ab, x.bb};
}

/* x exp(b): a length in scales, as a length in the present scale. */
INLINE jet times_scale(jet x) {
    vec b = x.b + x.value;
    return (jet){x.value, x.a, b, x.aa, x.ab + x.a, x.bb + x.b + b};
}

/* x + factor y */
INLINE jet plus(jet x, real factor, jet y) {
    return (jet){x.value + factor * y.value, x.a + factor * y.a,   x.b + factor * y.b,
                 x.aa + factor * y.aa,       x.ab + factor * y.ab, x.bb + factor * y.bb};
}

INLINE jet minus(jet x, jet y) { return plus(x, -1, y); }

INLINE jet times(jet x, jet y) {
    return (jet){x.value * y.value,
                 x.a * y.value + x.value * y.a,
                 x.b * y.value + x.value * y.b,
                 x.aa * y.value + 2 * x.a * y.a + x.value * y.aa,
                 x.ab * y.value + x.a * y.b + x.b * y.a + x.value * y.ab,
                 x.bb * y.value + 2 * x.b * y.b + x.value * y.bb};
}

/* g(x), from g and its two derivatives at x's value. */
INLINE jet chained(jet x, vec g, vec g1, vec g2) {
    return (jet){g,
                 g1 * x.a,
                 g1 * x.b,
                 g1 * x.aa + g2 * x.a * x.a,
                 g1 * x.ab + g2 * x.a * x.b,
                 g1 * x.bb + g2 * x.b * x.b};
}

INLINE jet choose_jet(mask m, jet x, jet y) {
    return (jet){choose(m, x.value, y.value), choose(m, x.a, y.a),   choose(m, x.b, y.b),
                 choose(m, x.aa, y.aa),       choose(m, x.ab, y.ab), choose(m, x.bb, y.bb)};
}
