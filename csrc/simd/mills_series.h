/* Written by tools/fit_coefficients.py, which says how the errors are measured. Lowest
 * power first; NAME_BELOW is a denominator. tests/measures checks the end results. */
#pragma once
#if FQ_BITS == 32
/* With x = (z - 4) / (z + 4), (z + 4) Q(z) / phi(z) on [-1, 1]: relative error 7.1e-08, at x =
 * 0.9635. */
static const real MILLS_SERIES[] = {0x1.e4aa00p+0,  -0x1.8615cep+0, 0x1.f0d9b0p-1,  -0x1.dec692p-2,
                                    0x1.360886p-3,  -0x1.3467c4p-6, -0x1.1d36eep-7, 0x1.001bfep-8,
                                    0x1.4e6de0p-12, -0x1.96c18cp-12};
#else
/* With x = (z - 4) / (z + 4), (z + 4) Q(z) / phi(z) on [-1, 1]: relative error 1.0e-16, at x =
 * 0.9675. */
static const real MILLS_SERIES[] = {
    0x1.e4aa012912ddep+0,  -0x1.8615d9b491667p+0,  0x1.f0d9856bc3bd6p-1,   -0x1.dec30ee67851ap-2,
    0x1.360ce2601665bp-3,  -0x1.35aa3c96505fap-6,  -0x1.1dcfea6d5c460p-7,  0x1.0be6d6ad622d6p-8,
    0x1.5e7b0beb264c0p-12, -0x1.2fb441390961cp-11, -0x1.40e980bf836f9p-18, 0x1.718185527135cp-14,
    0x1.e0ec987b29c33p-20, -0x1.f22ccf44f72f1p-17, -0x1.a4aa6308e3267p-20, 0x1.599109092adfep-19,
    0x1.649662b6486b9p-21, -0x1.b5056320ee59cp-22, -0x1.a8ee72fc2944cp-23, 0x1.a6d67f0182f33p-25,
    0x1.5b2a38301be2fp-25, -0x1.bcdc1b70265f4p-29, -0x1.2451576d737d9p-28};
#endif
