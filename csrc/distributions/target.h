/* What target.c exports each time that it is compiled: once per instruction set and precision. */
#pragma once
#include "../isas.h"
#include "interface.h"

typedef struct {
    int (*crps)(const fq_bounded *job, const void *obs, void *out);
    void (*moments)(const fq_bounded *job, const double *nodes, const double *weights, int order,
                    void *out);
    void (*tails)(const fq_bounded *job, const fq_tails *tails);
} fq_distributions_target;
