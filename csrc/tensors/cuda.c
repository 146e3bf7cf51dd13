/* The CUDA kernel: a thread for each point. fastuq/_tensors/cuda.py compiles it for one form, with
 *     FQ_BITS   32 or 64
 *     FQ_FORM   the initializer of the fq_tensor_form
 *     FQ_TILE   the rows that a thread holds in registers
 *     FQ_WIRES  the members, rounded up to a multiple of 4
 * No thread reads what another writes, so this is also plain C, with a loop over the threads. */
#define FQ_CUDA

#ifdef __CUDACC_RTC__ /* NVRTC has no standard headers. The build leaves out all their names. */
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#define FLT_MIN 0x1p-126f
#define FLT_MAX 0x1.fffffep127f
#define DBL_MIN 0x1p-1022
#define DBL_MAX 0x1.fffffffffffffp1023
#define READ_ONLY(address) __ldg(address)
#define CONSTANT static constexpr
#define COMPOUND(type) type /* The build puts this in every compound literal. */
#else
#define CONSTANT static const
#define COMPOUND(type) (type)
#define READ_ONLY(address) (*(address))
#endif

#include "../formulas/sorted_crps.h"
#include "../simd/halves.h"
#include "../simd/networks.h"
#include "interface.h"

enum { MOST_TILE = FQ_TILE, SCAN = 16 };

typedef struct {
    int64_t index[FQ_TENSOR_DIMS];
} places;

CONSTANT fq_tensor_form FORM = FQ_FORM;
#define form(p) (&FORM)
#define tile_size(p) MOST_TILE

#include "run.h"

INLINE char *address(const point *p, fq_slot slot, int model, int member, int component) {
    const fq_tensor *tensor = &p->job->tensors[slot];
    char *at = tensor->data;
    UNROLL
    for (int d = 0; d < FQ_TENSOR_DIMS; d++)
        at += d < FORM.ndim ? p->at->index[d] * tensor->stride[d] : 0;
    return at + model * tensor->inner[0] + member * tensor->inner[1] + component * tensor->inner[2];
}

INLINE vec fetch(const point *p, fq_slot slot, int model, int member, int component) {
    const char *at = address(p, slot, model, member, component);
    if (FORM.type[slot] == FQ_F64)
        return (real)READ_ONLY((const double *)at);
    if (FORM.type[slot] == FQ_F32)
        return READ_ONLY((const float *)at);
    const uint16_t half = READ_ONLY((const uint16_t *)at);
    return FORM.type[slot] == FQ_F16 ? from_half(half) : from_bfloat(half);
}

INLINE void store(const point *p, fq_slot slot, int model, int member, int component, vec value) {
    char *at = address(p, slot, model, member, component);
    if (FORM.type[slot] == FQ_F64)
        *(double *)at = value;
    else if (FORM.type[slot] == FQ_F32)
        *(float *)at = (float)value;
    else
        *(uint16_t *)at =
            FORM.type[slot] == FQ_F16 ? to_half((float)value) : to_bfloat((float)value);
}

/* The CRPS of members of equal weight, by a sorting network on their errors. */
#if FQ_WIRES <= 64
#define NETWORK_OF_(wires) NETWORK_##wires
#define NETWORK_OF(wires) NETWORK_OF_(wires)
#define SKIP(k)
#define EXCHANGE(a, b) order(&error[a], &error[b]);
#define ADD_ENDS(k, low, high) add_ends(&all, error[low], error[high], k, FQ_WIRES - 1 - 2 * k);
INLINE vec sorted_crps(const point *p) {
    const vec y = fetch_clipped(p, FQ_SLOT_OBS, 0, 0, 0);
    vec error[FQ_WIRES], distance = 0;
    UNROLL
    for (int k = 0; k < FQ_WIRES; k++) {
        error[k] = k < FORM.members ? fetch_clipped(p, FQ_SLOT_VALUE, 0, k, 0) - y : 0;
        distance += vabs(error[k]);
    }
    int count = FORM.members;
    if (!is_finite(distance)) { /* Rare, so that other points pay nothing for missing members. */
        if (FORM.propagate || !is_finite(y))
            return NAN;
        distance = 0;
        UNROLL
        for (int k = 0; k < FQ_WIRES; k++) {
            count += ~is_number(error[k]);
            error[k] = keep(is_number(error[k]), error[k]), distance += vabs(error[k]);
        }
    }
    if (!is_finite(distance) || count <= (p->job->fair > 0))
        return NAN;
    partial_sums all = {0, 0, 0};
    NETWORK_OF(FQ_WIRES)(SKIP, EXCHANGE, ADD_ENDS, SKIP);
    return crps_of((error_sums){distance, all.outer + all.inner, count}, (real)p->job->fair);
}
#endif

INLINE void run_thread(const fq_tensor_job *job, int64_t thread, int part, int parts) {
    places at;
    UNROLL
    for (int d = FQ_TENSOR_DIMS - 1; d > 0; d--) {
        if (d >= FORM.ndim)
            continue;
        const int64_t line = job->points >> 32 ? thread / job->shape[d] /* This one is slow. */
                                               : (uint32_t)thread / (uint32_t)job->shape[d];
        at.index[d] = thread - line * job->shape[d], thread = line;
    }
    at.index[0] = thread;
    point p = open_point(job, &at, (const vec *)job->series);
    p.part = part, p.parts = parts;
#if FQ_WIRES <= 64
    if (FORM.step == FQ_STEP_SCORE && FORM.kind == FQ_KIND_SAMPLES && FORM.rule == FQ_RULE_CRPS &&
        !has(&p, FQ_SLOT_WEIGHT)) {
        store(&p, FQ_SLOT_RESULT, 0, 0, 0, sorted_crps(&p));
        return;
    }
#endif
    run_point(p);
}

#ifdef __CUDACC__
extern "C" __global__ void fq_kernel(const __grid_constant__ fq_tensor_job job) {
    const int64_t thread = blockIdx.x * (int64_t)blockDim.x + threadIdx.x;
    if (thread < job.points)
        run_thread(&job, thread, blockIdx.y, gridDim.y);
}
#else
void fq_kernel(const fq_tensor_job *job) {
    const int parts = FORM.step == FQ_STEP_DISTANCES ? 3 : 1;
    for (int part = 0; part < parts; part++)
        for (int64_t thread = 0; thread < job->points; thread++)
            run_thread(job, thread, part, parts);
}
#endif
