/* What target.c exports each time that it is compiled: once per instruction set and precision. */
#pragma once
#include <stdbool.h>
#include "fastuq.h"
#include "isas.h"

enum { FQ_SCRATCH_LIMIT = 12 << 20 }; /* More bytes than this, and one lane has to do. */

typedef struct {
    /* False if the job needs the one-lane target, whose scratch is the size of one point. */
    bool (*accepts)(const fq_job *job);
    int64_t (*granularity)(const fq_job *job);
    fq_status (*measure)(const fq_job *job, int64_t start, int64_t stop);
    fq_status (*select)(const fq_selection *job, int64_t start, int64_t stop);
    fq_summary_status (*summarise)(const fq_summary *job, int64_t start, int64_t stop);
} fq_target;
