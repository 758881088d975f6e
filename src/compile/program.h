/* A model compiled for one device: its graph, a kernel per node, and one image of its weights.
 * Nothing in it depends on a shape, and after sn_program_drop_image nothing in it changes. */
#pragma once

#include "backend/backend.h"
#include "compile/image.h"
#include "compile/progress.h"
#include "passes/quantize/calibration.h"

typedef struct sn_program_options {
    snug_precision precision;
    bool no_fusion;
    const char *const *fp32_nodes;
    size_t fp32_node_count;
    uint64_t loop_limit;               /* 0 for the default */
    bool independent_rows;             /* the caller vouches for them */
    const sn_calibration *calibration; /* or NULL */
    sn_calibration_mode calibration_mode;
    sn_progress *progress;
} sn_program_options;

typedef struct sn_program {
    sn_device *device;
    sn_model *model;
    snug_precision precision; /* the one in use */
    uint64_t loop_limit;
    size_t imported_nodes;
    size_t device_nodes;
    size_t host_nodes;
    bool data_dependent;
    bool rows_independent;
    bool merges_steps;          /* as in backend/merge.h */
    const char *batch_obstacle; /* why they are not, or NULL */

    void *image; /* the packed weights, end to end in pageable host memory */
    size_t image_size;
    sn_image_blocks blocks; /* of the image */

    /* The rest is for the planner. */
    sn_kernel **kernels;     /* by node id; NULL where the reference kernel or a view will do */
    sn_operand ***constants; /* by node id, then input: where a constant lies in the weights */
    sn_operand **originals;  /* by value id: the same for one that crosses a graph's border */
    size_t image_capacity;
    sn_arena arena;
} sn_program;

/* That of the floats, also beside layers on bytes. */
snug_precision sn_precision_in_use(const sn_device *device, snug_precision asked);

/* A program is created, optimised unless its model has been already, and lowered. Creating takes
 * over `model`, even if it fails. After any other failure the program can only be released. */
SNUG_MUST_CHECK snug_status sn_program_create(sn_device *device, sn_model *model,
                                              const sn_program_options *options,
                                              sn_program **program);
SNUG_MUST_CHECK snug_status sn_program_optimise(sn_program *program,
                                                const sn_program_options *options);

/* Picks kernels and packs the weights. `prepacked` is by value id, or NULL; if the kernels want
 * another form of one, the result is SNUG_INVALID_MODEL. */
SNUG_MUST_CHECK snug_status sn_program_lower(sn_program *program, const sn_prepacked *prepacked,
                                             sn_progress *progress);

/* Tells the kernels and constants the offsets that the runtime has given the blocks. */
void sn_program_relocate(sn_program *program);

/* Frees the image once the runtime has its own copy. image_size stays. */
void sn_program_drop_image(sn_program *program);

void sn_program_release(sn_program *program);
