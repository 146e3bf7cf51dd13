/* Written by tools/fit_coefficients.py, which says how the errors are measured. Lowest
 * power first; NAME_BELOW is a denominator. tests/measures checks the end results. */
#pragma once
#if FQ_BITS == 32
/* (2^x - 1) / x on [-0.5, 0.5]: relative error 2.1e-08, at x = 0.4998. */
static const real EXP2_SERIES[] = {0x1.62e430p-1, 0x1.ebfbdep-3,  0x1.c6af6ep-5,
                                   0x1.3b2ba0p-7, 0x1.5f0792p-10, 0x1.4306f8p-13};
/* (2^x - 1) / x on [-0.5, 0.5]: relative error 4.6e-07, at x = -0.4083. */
static const real EXP2_SHORT[] = {0x1.62e42ep-1, 0x1.ebfa50p-3, 0x1.c6b28ep-5, 0x1.3cbdd2p-7,
                                  0x1.5d79f8p-10};
/* 2 atanh(sqrt x) / (ln 2 sqrt x) on [0, 0.0295]: relative error 1.3e-08, at x = 0.02949. */
static const real LOG2_SERIES[] = {0x1.715476p+1, 0x1.ec70e6p-1, 0x1.2746e8p-1, 0x1.ba2400p-2};
/* sin(pi sqrt x) / sqrt x on [0, 0.25]: relative error 4.0e-08, at x = 0.2499. */
static const real SINE_SERIES[] = {0x1.921fb6p+1, -0x1.4abbc2p+2, 0x1.4668aep+1, -0x1.324ca0p-1,
                                   0x1.3dad7ap-4};
/* cos(pi sqrt x) / (1 - 4 x) on [0, 0.25]: relative error 7.9e-09, at x = 0.2499. */
static const real COSINE_SERIES[] = {0x1.000000p+0, -0x1.de9e5ep-1, 0x1.472a56p-2, -0x1.d474b6p-5,
                                     0x1.8bbb72p-8};
#define CRPS_Z_LIMIT 4.5
/* With x = z^2, (z erf(z / sqrt 2) + sqrt(2 / pi) expm1(-x / 2)) / x on [0, 20.25]: relative
 * error 3.6e-08, at x = 5.807. */
static const real CRPS_SHAPE[] = {0x1.988454p-2, 0x1.2fb04ap-5, 0x1.330898p-9, 0x1.08b01ap-16,
                                  -0x1.08cca8p-23};
static const real CRPS_SHAPE_BELOW[] = {0x1.000000p+0, 0x1.68f9c6p-3, 0x1.90a002p-7, 0x1.5e3606p-12,
                                        -0x1.4fe28ep-20};
#else
/* (2^x - 1) / x on [-0.5, 0.5]: relative error 5.4e-17, at x = -0.3307. */
static const real EXP2_SERIES[] = {
    0x1.62e42fefa39efp-1,  0x1.ebfbdff82c598p-3,  0x1.c6b08d704a08ep-5,  0x1.3b2ab6fba1e40p-7,
    0x1.5d87fe78b2199p-10, 0x1.4309130958c68p-13, 0x1.ffcbfc1e7f99ap-17, 0x1.62bfd4b4e4d41p-20,
    0x1.b525a0e82316ap-24, 0x1.e605d213a382ep-28, 0x1.e8ca2de8c798ap-32};
/* (2^x - 1) / x on [-0.5, 0.5]: relative error 1.3e-15, at x = -0.2983. */
static const real EXP2_SHORT[] = {
    0x1.62e42fefa39f7p-1,  0x1.ebfbdff82c540p-3,  0x1.c6b08d7044202p-5,  0x1.3b2ab6fbb4146p-7,
    0x1.5d87fe906ad1dp-10, 0x1.430912c7d03b5p-13, 0x1.ffcb76edabaa6p-17, 0x1.62c083a8c9237p-20,
    0x1.b656a8bc0b628p-24, 0x1.e4ce8c38ec1fcp-28};
/* 2 atanh(sqrt x) / (ln 2 sqrt x) on [0, 0.0295]: relative error 1.4e-17, at x = 0.02949. */
static const real LOG2_SERIES[] = {0x1.71547652b82fep+1, 0x1.ec709dc3a047fp-1, 0x1.2776c50ee337ap-1,
                                   0x1.a61762d7433d9p-2, 0x1.484afb32dd117p-2, 0x1.0ca16f44569d1p-2,
                                   0x1.c46b05a2bc504p-3, 0x1.b5b2495325b5ep-3};
/* sin(pi sqrt x) / sqrt x on [0, 0.25]: relative error 4.0e-17, at x = 0.1089. */
static const real SINE_SERIES[] = {
    0x1.921fb54442d18p+1,  -0x1.4abbce625be52p+2,  0x1.466bc6775aa6ep+1,
    -0x1.32d2cce627543p-1, 0x1.50783485190d2p-4,   -0x1.e3074ddd1d769p-8,
    0x1.e8f35e9d4edf0p-12, -0x1.6f797708f7fc2p-16, 0x1.9d1b86002d1eap-21};
/* cos(pi sqrt x) / (1 - 4 x) on [0, 0.25]: relative error 3.8e-17, at x = 0.2408. */
static const real COSINE_SERIES[] = {
    0x1.000000p+0,        -0x1.de9e64df22ea4p-1,  0x1.472be122401f8p-2,  -0x1.d4fcd82df91f6p-5,
    0x1.9f05c97e0c677p-8, -0x1.f3091c4328f63p-12, 0x1.b22c9c1efc480p-16, -0x1.154845a0202b5p-20};
#define CRPS_Z_LIMIT 7.5
/* With x = z^2, (z erf(z / sqrt 2) + sqrt(2 / pi) expm1(-x / 2)) / x on [0, 56.25]: relative
 * error 2.5e-16, at x = 15.34. */
static const real CRPS_SHAPE[] = {
    0x1.9884533d4364fp-2,  0x1.f98033e47954ep-5,  0x1.911d62e28b2e4p-8,  0x1.76669293cac40p-12,
    0x1.06ad5ce77f12cp-16, 0x1.fea50575b4a6ap-22, 0x1.750727b0040a8p-27, 0x1.6b7ed58d8d830p-33,
    0x1.b910a5bba0104p-40, 0x1.88f2987f4ab94p-48, 0x1.51e55d0716023p-59};
static const real CRPS_SHAPE_BELOW[] = {
    0x1.000000p+0,         0x1.e7713b4c5e45ap-3,  0x1.b7ca24ed1c6dep-6,  0x1.f01dbc0e248ecp-10,
    0x1.83ec1314b367cp-14, 0x1.b73b8c314ae87p-19, 0x1.6b3b1799a68afp-24, 0x1.ab99ddc59ec13p-30,
    0x1.496fe91a626d7p-36, 0x1.0241b22c5202cp-43, 0x1.815729655fd9dp-53};
#endif
