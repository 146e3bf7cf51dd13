/* All kernels, for the FQ_BITS and FQ_VECTOR_BYTES of the command line. */
#include "target.h"
#include "driver/group.h"

#include "kernels/crps.h"
#include "kernels/energy.h"
#include "kernels/gaussian.h"
#include "kernels/log.h"
#include "kernels/squared_error.h"
#include "kernels/user.h"
#include "kernels/variogram.h"

static const family *const FAMILIES[] = {&CRPS,          &ENERGY, &GAUSSIAN,  &LOG,
                                         &SQUARED_ERROR, &USER,   &VARIOGRAM, NULL};

#include "driver/run.h"
#include "kernels/bin_sums.h"
#include "kernels/cell_sums.h"
#include "kernels/crps_score.h"
#include "kernels/select.h"
#include "kernels/summary.h"

static fq_status run(const fq_job *job, int64_t start, int64_t stop) {
    return (is_crps_score(job) ? score_crps : measure)(job, start, stop);
}

const fq_target FQ_EXPORT(measures) = {accepts,   granularity, run,        select_ranks,
                                       summarise, sum_cells,   sum_events, sum_crps_bins};
