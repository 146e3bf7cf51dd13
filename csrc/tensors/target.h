/* What target.c exports each time that it is compiled: once per instruction set and precision. */
#pragma once
#include "../isas.h"
#include "interface.h"

typedef struct {
    int (*run)(const fq_tensor_job *job, int64_t start, int64_t stop);
} fq_tensors_target;
