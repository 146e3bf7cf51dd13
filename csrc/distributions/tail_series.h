/* Written by fit_tail_series.py, which says how the errors are measured. Each is a
 * polynomial in w, lowest power first, for x >= 0. S(x) = P(X > x), and integrals run from x up.
 * Normal: r = 1 / (x + NORMAL_PIVOT), w = 1 - 2 NORMAL_PIVOT r, and d = exp(-x^2 / 2).
 * Logistic: e = exp(-x), and w = 2 e - 1. */
#pragma once
#define NORMAL_PIVOT 4
#if FQ_BITS == 32
/* S(x) / (d r): relative error 1.3e-07, at w = 0.961. */
static const real NORMAL_MASS[] = {0x1.82b4bcp-1,  -0x1.373e32p-1,  0x1.8c6dc0p-2,  -0x1.7e01c4p-3,
                                   0x1.eec4dcp-5,  -0x1.ec4ca2p-8,  -0x1.c81bc0p-9, 0x1.99d1c6p-10,
                                   0x1.17fdc4p-13, -0x1.4981fep-13, -0x1.c12d5cp-20};
/* The integral of S / (d r^2): relative error 7.5e-08, at w = 0.515. */
static const real NORMAL_INTEGRAL[] = {
    0x1.5cf97ap+0,  -0x1.fd751ap+0, 0x1.b89218p+0, -0x1.f9b094p-1, 0x1.5bd1a0p-2,   -0x1.8eda8cp-6,
    -0x1.247074p-5, 0x1.85d7d8p-7,  0x1.9952d2p-9, -0x1.16683ep-9, -0x1.fdf0c0p-13, 0x1.036f34p-12};
/* The integral of S^2 / (d^2 r^3): relative error 4.1e-07, at w = 0.989. */
static const real NORMAL_SQUARE_INTEGRAL[] = {
    0x1.0d9c50p-1,  -0x1.3a63c8p+0, 0x1.ac2f32p+0,  -0x1.a5ce70p+0, 0x1.3fa6b2p+0,
    -0x1.7851c4p-1, 0x1.4d46e0p-2,  -0x1.89818ap-4, 0x1.23b636p-7,  0x1.e4dfb4p-8,
    -0x1.d73516p-9, 0x1.75f384p-13, 0x1.4f2e1ep-12, -0x1.2d638ep-14};
/* The integral of S / e: relative error 6.6e-08, at w = 0.940. */
static const real LOGISTIC_INTEGRAL[] = {0x1.9f323ep-1,  -0x1.27738ap-3,  0x1.0f9592p-5,
                                         -0x1.155854p-7, 0x1.2c0976p-9,   -0x1.4b7432p-11,
                                         0x1.7d67d6p-13, -0x1.18cf7cp-14, 0x1.4ff1bap-16};
/* The integral of S^2 / e^2: relative error 4.5e-08, at w = 0.999. */
static const real LOGISTIC_SQUARE_INTEGRAL[] = {
    0x1.2773a6p-2,  -0x1.0f95bap-3,  0x1.9fe110p-5,  -0x1.2be876p-6,  0x1.a4d15ep-8, -0x1.238b6ep-9,
    0x1.8f3d8ep-11, -0x1.025468p-12, 0x1.5e52c2p-14, -0x1.57e18ap-15, 0x1.cf3a34p-17};
#else
/* S(x) / (d r): relative error 6.5e-17, at w = 0.809. */
static const real NORMAL_MASS[] = {
    0x1.82b4bb8c94dcep-1,  -0x1.373e3a893c28cp-1,  0x1.8c6dbf2cfc2afp-2,   -0x1.7dff2bff68052p-3,
    0x1.eec4cc3e4db3ep-5,  -0x1.ee2761054e5e1p-8,  -0x1.c81719d60dcdbp-9,  0x1.ab825ff09481bp-10,
    0x1.17a4aec9fa29cp-13, -0x1.e4a431b34658cp-13, -0x1.001f7d33a338ep-19, 0x1.26d193750d3bcp-15,
    0x1.80ca2044c4818p-21, -0x1.8d64fadf7d9bdp-18, -0x1.523a2fdea6505p-21, 0x1.1319f41c78c3bp-20,
    0x1.24d40b9d1834bp-22, -0x1.5739b1a14cbdep-23, -0x1.763bb00262b70p-24, 0x1.33354e75c5018p-26,
    0x1.7329462d8af61p-26, -0x1.4b0217d97cd97p-31, -0x1.04ffdbeb4d9cfp-28, -0x1.0236308ebe0b4p-33,
    0x1.828df1ce0d2afp-32};
/* The integral of S / (d r^2): relative error 1.8e-16, at w = 0.971. */
static const real NORMAL_INTEGRAL[] = {
    0x1.5cf97b0ae882cp+0,  -0x1.fd751a1fba3e1p+0,  0x1.b891ffe184347p+0,   -0x1.f9b05f0efbab4p-1,
    0x1.5bd6133b4bf85p-2,  -0x1.8f29be2626cb0p-6,  -0x1.250ea04111b01p-5,  0x1.888dc9e79cac6p-7,
    0x1.ade8f859fdbc5p-9,  -0x1.2c6648f2afdf1p-9,  -0x1.ab61c0d348509p-12, 0x1.b13443ec7595fp-12,
    0x1.69e5750f0cd30p-14, -0x1.36a59673358ccp-14, -0x1.9fc7ecefaa8d2p-16, 0x1.9236cad80eb92p-17,
    0x1.e8fe96420c878p-18, -0x1.4a7ed708ac818p-20, -0x1.01f85ba3efc4bp-19, -0x1.546364d3b8e9ep-23,
    0x1.be0bc071067f9p-22, 0x1.135ea62fa3a7fp-23,  -0x1.146d54a7822dap-24, -0x1.257036e6f71fcp-25,
    0x1.6952ee8430243p-28, 0x1.10112c6effc61p-28};
/* The integral of S^2 / (d^2 r^3): relative error 2.4e-15, at w = 0.999. */
static const real NORMAL_SQUARE_INTEGRAL[] = {
    0x1.0d9c508cf998ap-1,   -0x1.3a63c850d6a78p+0,  0x1.ac2f2d8619e50p+0,   -0x1.a5ce6d8432193p+0,
    0x1.3fa707ce7ef2cp+0,   -0x1.78522755b2b4ap-1,  0x1.4d3ecf020a154p-2,   -0x1.896e839faae7dp-4,
    0x1.269e072a88ba4p-7,   0x1.e15f13d01dc60p-8,   -0x1.e881f3674c59ap-9,  0x1.11d0bbf5c838cp-12,
    0x1.b6c7d9687c5c7p-12,  -0x1.243947ee10746p-13, -0x1.fe733816b90bbp-16, 0x1.bcc24ff0d2721p-16,
    0x1.788a9e4503553p-21,  -0x1.255c66931ef6ep-18, 0x1.37a100ef86879p-22,  0x1.86ae1373a6300p-21,
    -0x1.4f0a8315cb944p-24, -0x1.0f2fc60694c0fp-23, 0x1.b787b68cf8a27p-27,  0x1.712c3d861878ep-26,
    -0x1.7abaa3c80dccdp-30, -0x1.9f362b264a6a7p-29, 0x1.054b6294f0507p-34,  0x1.0b7889e61f58ep-32,
    0x1.1f97c1c84ad56p-38};
/* The integral of S / e: relative error 2.0e-17, at w = 0.956. */
static const real LOGISTIC_INTEGRAL[] = {
    0x1.9f323ecbf984cp-1,  -0x1.2773a5da90bd5p-3,  0x1.0f95b3dc0a12ap-5,  -0x1.1540afd54c993p-7,
    0x1.2bec9fba50fb6p-9,  -0x1.50abf6ca8389dp-11, 0x1.83c50b0fd64f8p-13, -0x1.c72c64467e5a7p-15,
    0x1.0f11916785073p-16, -0x1.469c50e0815f9p-18, 0x1.8d3fc5df82433p-20, -0x1.e6fd223469c27p-22,
    0x1.2c70bed1f3c6ap-23, -0x1.740e66426668fp-25, 0x1.cfdf64ff11290p-27, -0x1.2a015e6eb7bd9p-28,
    0x1.76b09d6be6b15p-30, -0x1.780c59553751ap-32, 0x1.da6d71bfa9e3fp-34, -0x1.41ce925d6af3cp-34,
    0x1.9a004c7c0a5c6p-36};
/* The integral of S^2 / e^2: relative error 2.2e-16, at w = 0.991. */
static const real LOGISTIC_SQUARE_INTEGRAL[] = {
    0x1.2773a5da90bdap-2,  -0x1.0f95b3dc0a134p-3,  0x1.9fe107bff0988p-5,  -0x1.2bec9fba4e938p-6,
    0x1.a4d6f47fb8dadp-8,  -0x1.22d3c84e37b05p-9,  0x1.8e46d6a150f33p-11, -0x1.0f119075220e8p-12,
    0x1.6f701897f6002p-14, -0x1.f0901d4a4d7d1p-16, 0x1.4ec6703034d84p-17, -0x1.c29cb1a894332p-19,
    0x1.2edbbfcab21aep-20, -0x1.96d0377d4cf16p-22, 0x1.10e24a3d4d9a4p-23, -0x1.6bc637adee5b9p-25,
    0x1.e7636c4b7f7b0p-27, -0x1.58b1ff795cde3p-28, 0x1.cd589213b367cp-30, -0x1.9b20ebd4b837dp-32,
    0x1.1317db2e79944p-33, -0x1.00e70a943aac3p-33, 0x1.575df1c50f266p-35};
#endif
