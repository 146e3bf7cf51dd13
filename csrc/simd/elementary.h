/* Powers and logarithms, in base 2. coefficients.h gives each series' domain and error; rounding
 * adds a few units in the last place. */
#pragma once
#include "vector.h"
#include "coefficients.h"

#define LN2 ((real)0.693147180559945309417)
#define LOG2_E ((real)1.442695040888963407360)
#define PI ((real)3.141592653589793238463)
#define SQRT2 ((real)1.414213562373095048802)
#define RSQRT_PI ((real)0.564189583547756286948)

/* Adding this rounds a small number to an integer, and leaves that in the low bits. */
#define ROUNDER ((real)BY_PRECISION(0x1.8p23, 0x1.8p52))

/* Horner's rule in x^2 on the even and odd terms, which halves the chain of dependent steps. */
INLINE vec polynomial(vec x, const real *c, int terms) {
    vec square = x * x, last = splat(c[terms - 1]), other = splat(c[terms - 2]);
    UNROLL
    for (int k = terms - 3; k >= 0; k--) {
        vec next = vfma(last, square, splat(c[k]));
        last = other, other = next;
    }
    return vfma(last, x, other);
}
#define POLYNOMIAL(x, table) polynomial(x, table, LENGTH(table))

/* 2^n, from `shifted` = n + ROUNDER + EXPONENT_BIAS. It is 0 at n = -EXPONENT_BIAS. */
INLINE vec power_of_two(vec shifted) { return from_bits(to_bits(shifted) << MANTISSA_BITS); }

/* 2^-t = scale 2^f, with |f| <= 1/2. */
typedef struct {
    vec scale, f;
} reduced;

INLINE reduced reduce_exp2(vec t) {
    t = vmin(t, splat(MANTISSA_BITS + 3));
    vec shifted = (ROUNDER + EXPONENT_BIAS) - t;
    return (reduced){power_of_two(shifted), ((ROUNDER + EXPONENT_BIAS) - shifted) - t};
}

INLINE vec one_minus_reduced(reduced r) {
    vec series = splat(EXP2_SHORT[LENGTH(EXP2_SHORT) - 1]);
    UNROLL
    for (int k = LENGTH(EXP2_SHORT) - 2; k >= 0; k--)
        series = vfma(series, r.f, splat(EXP2_SHORT[k]));
    return vfma(-(r.scale * r.f), series, 1 - r.scale);
}

/* 1 - 2^-t for t >= 0, accurate relative to itself. */
INLINE vec one_minus_exp2(vec t) { return one_minus_reduced(reduce_exp2(t)); }

/* 2^(big + small), without rounding the sum. It flushes to 0 and overflows to infinity. */
INLINE vec exp2_sum(vec big, vec small) {
    vec shifted = (big + small) + (ROUNDER + EXPONENT_BIAS);
    vec f = (big - (shifted - (ROUNDER + EXPONENT_BIAS))) + small;
    shifted = vmin(vmax(shifted, splat(ROUNDER)), splat(ROUNDER + 2 * EXPONENT_BIAS + 1));
    return power_of_two(shifted) * vfma(f, POLYNOMIAL(f, EXP2_SERIES), splat(1));
}

/* log2((1 + s) / (1 - s)) for |s| <= 0.1716. */
INLINE vec log2_ratio(vec s) { return s * POLYNOMIAL(s * s, LOG2_SERIES); }

/* log2 x = *whole + the result, which is within 1/2 of 0, for a positive normal x. */
INLINE vec log2_parts(vec x, vec *whole) {
    bits root_half = to_bits(splat(SQRT2 / 2));
    bits moved = to_bits(x) + (to_bits(splat(1)) - root_half);
    vec m = from_bits((moved & (((natural)1 << MANTISSA_BITS) - 1)) + root_half);
    *whole =
        from_bits(moved >> MANTISSA_BITS | to_bits(splat(ROUNDER))) - (ROUNDER + EXPONENT_BIAS);
    return log2_ratio((m - 1) / (m + 1));
}

INLINE vec vlog2(vec x) {
    vec whole, fraction = log2_parts(x, &whole);
    return whole + fraction;
}

/* log2(1 + x) for x >= 0, accurate relative to itself. */
INLINE vec log2_1p(vec x) {
    return choose(below(x, splat((real)0.4)), log2_ratio(x / (x + 2)), vlog2(1 + x));
}

/* An exponent, split so that `head` times any binary exponent is exact. */
typedef struct {
    real value, head, tail;
} exponent;

static inline exponent split_exponent(double p) {
    int scale;
    double fraction = frexp(p, &scale), head = ldexp(round(fraction * 4096), scale - 12);
    return (exponent){(real)p, (real)head, (real)(p - head)};
}

/* x^p for x >= 0 and p > 0. A subnormal x counts as 0. */
INLINE vec vpow(vec x, exponent p) {
    vec whole, fraction = log2_parts(x, &whole);
    vec result = exp2_sum(whole * p.head, vfma(fraction, splat(p.value), whole * p.tail));
    return keep(~below(x, splat(TINY)), result);
}

/* The power of two that takes `magnitude` to about 2^40 (2^400 in float64). That leaves the most
 * room below it for squares of small differences, and enough above for sums of squares. */
INLINE vec scale_for(vec magnitude) {
    vec floor = vmax(magnitude, splat(BY_PRECISION(0x1p-80f, 0x1p-600)));
    return BY_PRECISION(0x1p40f, 0x1p400) /
           from_bits(to_bits(floor) >> MANTISSA_BITS << MANTISSA_BITS);
}
