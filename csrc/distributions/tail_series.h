/* Written by fit_tail_series.py, which says how the errors are measured. Each is a
 * polynomial in w, lowest power first, for x >= 0. S(x) = P(X > x), and integrals run from x up.
 * Normal: r = 1 / (x + NORMAL_PIVOT), w = 1 - 2 NORMAL_PIVOT r, and d = exp(-x^2 / 2).
 * Logistic: w = s^2, for s from 0 to 1/3. */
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
/* (atanh(s) - s) / s^3: relative error 4.2e-07, at w = 0.056. */
static const real ATANH_REST[] = {0x1.55554cp-2, 0x1.99ad6cp-3, 0x1.21249ap-3, 0x1.12f598p-3};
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
/* The integral of S^2 / (d^2 r^3): relative error 3.3e-15, at w = 0.999. */
static const real NORMAL_SQUARE_INTEGRAL[] = {
    0x1.0d9c508cf998ap-1,   -0x1.3a63c850d6a78p+0,  0x1.ac2f2d8619e50p+0,   -0x1.a5ce6d8432190p+0,
    0x1.3fa707ce7ef27p+0,   -0x1.78522755b2bfcp-1,  0x1.4d3ecf020a2ffp-2,   -0x1.896e839fa51a5p-4,
    0x1.269e072a5d3d8p-7,   0x1.e15f13ccb420dp-8,   -0x1.e881f361fb679p-9,  0x1.11d0bd36657e6p-12,
    0x1.b6c7d8907d0e3p-12,  -0x1.243951a9f6756p-13, -0x1.fe730979549a8p-16, 0x1.bcc31f0ee70cbp-16,
    0x1.787c93d900adfp-21,  -0x1.25626212a242ap-18, 0x1.37d0ba24dfa5fp-22,  0x1.86eb84a0c04d1p-21,
    -0x1.4fee63e1dc18cp-24, -0x1.1006b1ea287b1p-23, 0x1.bd5f928a4bed0p-27,  0x1.74fd1d55d170bp-26,
    -0x1.93d560fb9c6cfp-30, -0x1.a95ee93283310p-29, 0x1.846aac88d8c27p-34,  0x1.177e421b630d1p-32};
/* (atanh(s) - s) / s^3: relative error 4.8e-15, at w = 0.108. */
static const real ATANH_REST[] = {0x1.5555555555571p-2, 0x1.9999999986411p-3, 0x1.24924936a6751p-3,
                                  0x1.c71c64ce7c388p-4, 0x1.745f69c23ede8p-4, 0x1.3ad83c420987ap-4,
                                  0x1.1487294b4726ep-4, 0x1.a6d1085249c6bp-5, 0x1.59830f1ea8659p-4};
#endif
