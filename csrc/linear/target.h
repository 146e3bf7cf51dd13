#pragma once
#include "../isas.h"
#include "interface.h"

typedef struct {
    int64_t (*fit)(const fq_linear_job *job); /* Null in the 32-bit builds. */
} fq_linear_target;
