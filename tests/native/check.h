/* Checks of the C libraries' interfaces against plain loops, for builds that Python cannot load. */
#pragma once
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "../../csrc/fastuq.h"

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

/* Inputs repeat after this many points, which spares the reference and divides no vector width. */
enum { PERIOD = 7 };
enum { TYPES = FQ_F16 + 1 };

typedef struct {
    int cases, failures;
} tally;

/* The Makefile lists the checks. Each has the file of its name. */
#define DECLARE_CHECK(name) void check_##name(tally *);
FOR_EACH_CHECK(DECLARE_CHECK)

/* main.c */
bool runnable(int isa);
int below(int n);
double uniform(void);
void *allocate(int64_t count, size_t size);

/* tables.c */
typedef enum { MEMBERS_LAST, MEMBERS_FIRST, POINTS_BETWEEN, STRIDED, LAYOUTS } layout;

/* The values of one input, absent if `values` is null. A length of 1 broadcasts. */
typedef struct {
    int64_t period, models, members, components;
    double *values;
    char *buffer; /* What the engine reads: see store. */
} table;

typedef enum { VALUES, WIDTHS, WEIGHTS } content;

bool is_float(fq_type);
int ascending(const void *a, const void *b); /* For qsort on doubles. */
fq_grid grid_of(int64_t points);
table draw_table(content, fq_type, int64_t models, int64_t members, int64_t components);
double *entry(const table *, int64_t point, int64_t model, int64_t member, int64_t component);
void scatter(table *, double value, double share);
fq_array store(table *, const fq_grid *, fq_type, layout);
void release(table *);
double read_real(const void *array, bool single, int64_t index);

/* reference.c */
typedef enum { CRPS, ENERGY, GAUSSIAN, LOG, SQUARED_ERROR, USER, VARIOGRAM, FAMILIES } family;

typedef struct {
    table value, sigma, weight, model_weight;
} part_tables;

typedef struct {
    family family;
    fq_job job;
    fq_part parts[2];
    part_tables tables[2];
    table gamma;
} problem;

typedef struct {
    double field[3];
    double scale; /* The size of the terms that the fields are differences of. */
    int64_t flags, too_few;
    bool occupied;
} answer;

answer solve(const problem *, int64_t point);

/* helpers.c: what Python supplies to a job. */
const fq_fit *energy_fits(void);
void kernel_values(const double *x, const double *y, double *out, int64_t count);
double kernel_sum(const double *x, const double *own, const double *weight, int64_t i,
                  int64_t first, int64_t last, int64_t components);
double cross_entropy(const double *mu, const double *sigma, const double *weight, int64_t p,
                     int64_t p_end, int64_t q, int64_t q_end);
double mean_distance(double mean, double variance);
double normal_cross_entropy(double mu, double sigma, double nu, double tau);
