#pragma once
#include "../isas.h"
#include "interface.h"

typedef struct {
    void (*unpack)(const fq_packing *, const char *, char *, int64_t);
} fq_decoding_target;
