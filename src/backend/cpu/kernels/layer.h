/* What our own kernels for Conv and Linear have in common. */
#pragma once

#include "backend/cpu/kernels.h"

enum {
    SN_LAYER_SOURCE,
    SN_LAYER_WEIGHTS,
    SN_LAYER_BIAS,
    SN_LAYER_RESIDUAL,
};

/* True for float32 with constant, non-empty weights and bias, on an instruction set where our
 * kernels are faster than oneDNN's. */
bool sn_layer_suits(const sn_device *device, const sn_node *node);

/* Declares the weights and the bias private, and allows an output in place or with gaps. */
void sn_layer_declare(sn_kernel *kernel);

/* Adds count x length zero floats to the weights. */
SNUG_MUST_CHECK snug_status sn_layer_add_floats(sn_weights *image, int64_t count, int64_t length,
                                                size_t *offset, float **floats);

/* The elements of a constant input, or NULL if it is omitted. */
const float *sn_layer_constant(const sn_node *node, int index);

/* Takes any strides with contiguous channels, and asks for a dense copy of the rest. */
void sn_layer_arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs);

static inline const float *sn_layer_weights(const sn_frame *frame, size_t offset) {
    return (const float *)(frame->bases[SN_SPACE_WEIGHTS] + offset);
}
