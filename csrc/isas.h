/* How a library finds its own builds. Its target.c is compiled once for each instruction set and
 * precision, and exports a table of functions as FQ_EXPORT(library). Its dispatch.c says
 * FQ_BUILDS(table type, library), which defines `build_for(isa, bits)`. */
#pragma once

#define FQ_JOIN_(a, b) a##_##b
#define FQ_JOIN(a, b) FQ_JOIN_(a, b)
#define FQ_EXPORT(library) FQ_JOIN(FQ_TARGET, library)

/* Narrowest first, as setup.py lists them. */
#ifdef __x86_64__
#define FQ_EACH_ISA(X, ...)                                                                        \
    X(scalar, __VA_ARGS__) X(baseline, __VA_ARGS__) X(avx2, __VA_ARGS__) X(avx512, __VA_ARGS__)
#else
#define FQ_EACH_ISA(X, ...) X(scalar, __VA_ARGS__) X(baseline, __VA_ARGS__)
#endif

#define FQ_DECLARE_(isa, type, library)                                                            \
    extern const type fq_##isa##_32_##library, fq_##isa##_64_##library;
#define FQ_LIST_(isa, library) {&fq_##isa##_32_##library, &fq_##isa##_64_##library},
#define FQ_BUILDS(type, library)                                                                   \
    FQ_EACH_ISA(FQ_DECLARE_, type, library)                                                        \
    static const type *build_for(int isa, int bits) {                                              \
        static const type *const builds[][2] = {FQ_EACH_ISA(FQ_LIST_, library)};                   \
        return builds[isa][bits == 64];                                                            \
    }
