/* The vocabulary of every kernel: `vec` holds LANES values of type `real`. Intrinsics appear only
 * in this folder. */
#pragma once
#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if FQ_BITS == 32
typedef float real;
typedef int32_t integer;
typedef uint32_t natural;
#define BY_PRECISION(single, full) single
#else
typedef double real;
typedef int64_t integer;
typedef uint64_t natural;
#define BY_PRECISION(single, full) full
#endif

#define MANTISSA_BITS BY_PRECISION(23, 52)
#define EXPONENT_BIAS BY_PRECISION(127, 1023)
#define TINY BY_PRECISION(FLT_MIN, DBL_MIN)
#define HUGE_REAL BY_PRECISION(FLT_MAX, DBL_MAX)
#define REAL_TYPE BY_PRECISION(FQ_F32, FQ_F64)
#define PRAGMA(words) _Pragma(#words)
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

#ifdef FQ_CUDA
#include "cuda.h"
#else
#include "lanes.h"
#endif

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t round_up(int64_t n, int64_t step) { return (n + step - 1) / step * step; }

INLINE mask everywhere(bool truth) { return truth ? ~NONE : NONE; }
INLINE mask is_number(vec a) { return equal(a, a); }
INLINE mask is_finite(vec a) { return below(vabs(a), splat(INFINITY)); }
INLINE mask is_infinite(vec a) { return equal(vabs(a), splat(INFINITY)); }
INLINE mask positive(vec a) { return below(ZERO, a); }

/* A compensated sum. Hot loops add up to BLOCK terms plainly, then add that block to one. */
enum { BLOCK = 64 };
typedef struct {
    vec sum, excess;
} accumulator;
#define EMPTY_SUM ((accumulator){ZERO, ZERO})

INLINE void accumulate(accumulator *a, vec term) {
    vec corrected = term - a->excess, sum = a->sum + corrected;
    a->excess = (sum - a->sum) - corrected;
    a->sum = sum;
}
