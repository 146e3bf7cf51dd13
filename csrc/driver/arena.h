/* Scratch memory: pieces of one allocation. A first pass with a null `base` adds up their sizes. */
#pragma once
#include <stdlib.h>
#include "../simd/vector.h"
#ifdef FQ_GUARD_SCRATCH
#include <sanitizer/asan_interface.h>
#endif

enum { CACHE_LINE = 64 };

typedef struct {
    char *base;
    int64_t used;
} arena;

static void *take(arena *a, int64_t count, int64_t size) {
    void *piece = a->base ? a->base + a->used : NULL;
    a->used += round_up(count * size, CACHE_LINE);
#ifdef FQ_GUARD_SCRATCH /* Let AddressSanitizer see an overrun from one piece into the next. */
    a->used += CACHE_LINE;
    if (piece)
        __asan_poison_memory_region((char *)piece + count * size, CACHE_LINE);
#endif
    return piece;
}

static bool open_arena(arena *a) {
    *a = (arena){aligned_alloc(CACHE_LINE, a->used), 0};
    return a->base != NULL;
}
