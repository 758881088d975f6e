/* A oneDNN primitive that any number of threads may run at once, each with its own scratchpad.
 * Every call sets OpenMP's thread count for oneDNN, and puts the caller's back. */
#pragma once

#include "backend/cpu/dnn/versions.h"
#include "backend/kernel.h"
#include "ops/conv/window.h"

/* Zero is an empty one. It is described first, which is cheap, and then compiled. */
typedef struct sn_dnn_primitive {
    dnnl_engine_t engine;
    dnnl_primitive_desc_t description;
    dnnl_primitive_t compiled;
    int threads;
} sn_dnn_primitive;

/* NULL for what the operation lacks. */
typedef struct sn_dnn_arguments {
    void *source;
    void *weights;
    void *bias;
    void *destination;
    void *scratchpad;
} sn_dnn_arguments;

SNUG_MUST_CHECK snug_status sn_dnn_open(dnnl_engine_t *engine);

/* SNUG_UNSUPPORTED for whatever oneDNN refuses, other than for want of memory. */
SNUG_MUST_CHECK snug_status sn_dnn_status(dnnl_status_t status);

/* The layout of a float32 tensor with positive strides. */
SNUG_MUST_CHECK snug_status sn_dnn_tensor_layout(const sn_tensor *tensor, sn_dnn_layout *layout);

/* Sets the source and the destination to dense channels-last layouts with these tensors' dims. */
SNUG_MUST_CHECK snug_status sn_dnn_set_images(sn_dnn_problem *problem, const sn_tensor *source,
                                              const sn_tensor *destination);
void sn_dnn_set_window(sn_dnn_problem *problem, const sn_window *window);
void sn_dnn_problem_release(sn_dnn_problem *problem);

/* If it `adds`, the result is added to what the destination holds. `cycles` is roughly the work in
 * all; little work gets one thread. */
SNUG_MUST_CHECK snug_status sn_dnn_choose(const sn_device *device, const sn_dnn_problem *problem,
                                          bool adds, double cycles, sn_dnn_primitive *primitive);
SNUG_MUST_CHECK snug_status sn_dnn_choose_reorder(const sn_device *device, sn_dnn_lent_layout from,
                                                  sn_dnn_lent_layout to,
                                                  sn_dnn_primitive *primitive);
SNUG_MUST_CHECK snug_status sn_dnn_compile(sn_dnn_primitive *primitive);
void sn_dnn_release(sn_dnn_primitive *primitive);

/* The name of the implementation; it lives as long as the primitive. */
const char *sn_dnn_name(const sn_dnn_primitive *primitive);
bool sn_dnn_is_reference(const sn_dnn_primitive *primitive);
sn_dnn_lent_layout sn_dnn_weights_layout(const sn_dnn_primitive *primitive);
size_t sn_dnn_scratchpad_size(const sn_dnn_primitive *primitive);

SNUG_MUST_CHECK snug_status sn_dnn_run(const sn_dnn_primitive *primitive,
                                       const sn_dnn_arguments *arguments);

/* For steps whose state is a single primitive, over inputs 0 and perhaps 1. */
SNUG_MUST_CHECK snug_status sn_dnn_plan_step(sn_step *step, const sn_dnn_problem *problem,
                                             double cycles);
snug_status sn_dnn_launch_step(const sn_step *step, const sn_frame *frame);
void sn_dnn_release_step(sn_step *step);
