/* The vocabulary on CUDA, for vector.h: a thread is one lane, and `vec` is a plain number.
 *
 * Casts between vec and bits convert here, so code for both kinds of processor says to_bits and
 * from_bits. Without __CUDACC__ this is plain C, which is how the tests run it without a card. */
#pragma once

#define LANES 1

typedef real vec;
typedef int32_t mask; /* All ones or zero. */
typedef natural bits;

#define UNROLL PRAGMA(unroll)
#define UNROLL_BY(times) PRAGMA(unroll times)
#ifdef __CUDACC__
#define INLINE static __forceinline__
#else
#define INLINE static inline
#endif

#define ZERO ((real)0)
#define NONE 0
INLINE vec splat(real x) { return x; }

INLINE bits to_bits(vec a) {
    bits pattern;
    memcpy(&pattern, &a, sizeof a);
    return pattern;
}

INLINE vec from_bits(bits pattern) {
    vec a;
    memcpy(&a, &pattern, sizeof a);
    return a;
}

INLINE vec keep(mask m, vec a) { return m ? a : 0; }
INLINE vec choose(mask m, vec a, vec b) { return m ? a : b; }
INLINE bool any(mask m) { return m != 0; }
INLINE mask below(vec a, vec b) { return a < b ? ~NONE : NONE; }
INLINE mask equal(vec a, vec b) { return a == b ? ~NONE : NONE; }

INLINE vec vabs(vec a) { return BY_PRECISION(fabsf, fabs)(a); }
INLINE vec vmin(vec a, vec b) { return BY_PRECISION(fminf, fmin)(a, b); }
INLINE vec vmax(vec a, vec b) { return BY_PRECISION(fmaxf, fmax)(a, b); }
INLINE vec vfma(vec a, vec b, vec c) { return BY_PRECISION(fmaf, fma)(a, b, c); }
INLINE vec vsqrt(vec a) { return BY_PRECISION(sqrtf, sqrt)(a); }
INLINE vec to_real(mask counts) { return (real)counts; }

/* See lanes.h. Here the step is 0, 1/2 or 1, since float32 can be clipped to [0, 1] for free. */
INLINE vec sign_step(vec x) {
#if defined(__CUDACC__) && FQ_BITS == 32
    asm("fma.rn.ftz.sat.f32 %0, %0, %1, %2;" : "+f"(x) : "f"(0x1p127f), "f"(0.5f));
    return x;
#else
    return vmin(vmax(vfma(x, BY_PRECISION(0x1p127f, 0x1p1023), (real)0.5), 0), 1);
#endif
}
INLINE vec mean_sign(vec mean_step) { return 2 * mean_step - 1; }

#if FQ_BITS == 32
/* 2^x in one instruction, to 2 units in the last place. */
#define QUICK_EXP2 exp2f
#endif
