/* Scores with their gradients, entropies and decompositions, on the memory of PyTorch's tensors.
 * The same kernels are compiled for the CPU by target.c, and for CUDA at run time from cuda.c. They
 * trust fastuq/_tensors to have checked a job. */
#pragma once
#include "../fastuq.h"

enum {
    FQ_TENSOR_DIMS = 8,  /* The most axes of points. */
    FQ_SHORT_VECTOR = 8, /* The most components of FQ_KIND_VECTORS. */
    FQ_ABSENT = -1
};

/* The tensors of a job. Each has the axes (*points, model, member, component). */
typedef enum {
    FQ_SLOT_VALUE, /* Members, or locations. */
    FQ_SLOT_SCALE,
    FQ_SLOT_WEIGHT,
    FQ_SLOT_OBS,
    FQ_SLOT_GAMMA,
    FQ_SLOT_MODEL_WEIGHT,
    FQ_SLOT_UPSTREAM, /* The gradient of a loss by the score. */
    FQ_SLOT_PAIRS,    /* For long vectors: a number for each pair. See vectors.h. */
    /* From here on they are written. A decomposition's three parts lie along the model axis. */
    FQ_SLOT_RESULT,
    FQ_SLOT_VALUE_GRADIENT,
    FQ_SLOT_SCALE_GRADIENT,
    FQ_SLOT_WEIGHT_GRADIENT,
    FQ_SLOT_OBS_GRADIENT,
    FQ_SLOTS
} fq_slot;

typedef enum {
    FQ_KIND_SAMPLES,
    FQ_KIND_NORMALS, /* A normal, or a mixture. */
    FQ_KIND_VECTORS,
    FQ_KIND_LONG_VECTORS,
    FQ_KIND_CENSORED_NORMAL,
    FQ_KIND_CENSORED_LOGISTIC,
    FQ_KIND_TRUNCATED_NORMAL,
    FQ_KIND_TRUNCATED_LOGISTIC
} fq_kind;

typedef enum {
    FQ_RULE_CRPS,
    FQ_RULE_ENERGY,
    FQ_RULE_GAUSSIAN,
    FQ_RULE_SQUARED_ERROR,
    FQ_RULE_LOG
} fq_rule;

typedef enum {
    FQ_STEP_SCORE,
    FQ_STEP_ENTROPY,
    FQ_STEP_DECOMPOSE,
    FQ_STEP_GRADIENT,
    FQ_STEP_DISTANCES, /* For long vectors, before a score or a gradient. */
    FQ_STEP_COMPONENTS /* For long vectors, after a gradient. */
} fq_step;

/* What a CUDA kernel is compiled for. All its fields are ints. */
typedef struct {
    int bits, step, kind, rule, propagate, clips;
    int ndim, models, members;
    int components;     /* 0 for long vectors, so that their length needs no kernel of its own. */
    int type[FQ_SLOTS]; /* FQ_ABSENT, or a floating fq_type. */
} fq_tensor_form;

/* Strides are in bytes, and 0 along an axis of length 1. */
typedef struct {
    char *data;
    int64_t inner[3], stride[FQ_TENSOR_DIMS];
    int size[3]; /* The lengths of the model, member and component axes. */
} fq_tensor;

typedef struct {
    fq_tensor_form form;
    int64_t points, shape[FQ_TENSOR_DIMS];
    fq_tensor tensors[FQ_SLOTS];
    int bma, unbiased;
    double fair, exponent;
    double per_gamma;    /* 1 / gamma, unless FQ_SLOT_GAMMA is present. */
    double lower, upper; /* The rule clips values to these, if form.clips. */
    double support[2];   /* The bounds of a censored or truncated forecast. */
    /* For the energy score of normals: the fits of energy_normals.h, then FAR_FIT's derivative. */
    double series[5][48];
} fq_tensor_job;

/* Run the points from `start` to `stop` on the CPU. Returns 0, or FQ_NO_MEMORY. */
int fq_run_tensors(int isa, const fq_tensor_job *job, int64_t start, int64_t stop);

/* The text of cuda.c, with the headers that it includes. */
const char *fq_cuda_source(void);
