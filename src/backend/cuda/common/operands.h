/* What the kernel classes share. Most keep no state: one function describes a step as a job, which
 * `plan` calls without a frame to judge it, and `launch` with the frame to run it. */
#pragma once

#include "backend/cuda/common/items.h"
#include "backend/cuda/common/kernels.h"
#include "backend/cuda/device/device.h"

/* Without a frame, the address is a stand-in of the right alignment. An omitted input has no
 * dtype and no address. */
sn_tensor sn_cuda_input(const sn_step *step, const sn_frame *frame, int index);
sn_tensor sn_cuda_output(const sn_step *step, const sn_frame *frame);

/* Any output. Without a frame, or if the output is not used, it has no address. */
sn_tensor sn_cuda_output_at(const sn_step *step, const sn_frame *frame, int index);

/* True if a size or an offset leaves room in an int for adding another like it. */
static inline bool sn_cuda_is_small(int64_t size) {
    return -SN_CUDA_MAX_ITEMS / 2 < size && size < SN_CUDA_MAX_ITEMS / 2;
}

static inline bool sn_cuda_has_small_count(const sn_operand *operand) {
    return sn_cuda_is_small(sn_tensor_count(&operand->tensor));
}

/* True if input 0 and output 0 are both float32, float16 or bfloat16, and no other output is used.
 */
bool sn_cuda_takes_reals(const sn_node *node);

/* What `plan` returns: SNUG_UNSUPPORTED leaves the step to the reference kernels. */
snug_status sn_cuda_verdict(bool fits);

/* Copies out the arguments that the operator would give its one reference kernel. False if it
 * would launch anything else. For operators of at most eleven inputs and four outputs, and no
 * workspace of value. */
bool sn_cuda_reference_arguments(const sn_step *step, const sn_frame *frame, void *arguments,
                                 size_t size);

/* Stands in for the launches of reference kernels. call->launcher is the frame. */
typedef snug_status sn_cuda_launcher(const sn_call *call, int element, const void *arguments,
                                     size_t size, int64_t count);

/* For a class that lets an operator with a workspace run as it would on its reference kernels, but
 * replaces some of them. The limits on inputs and outputs are those above. */
snug_status sn_cuda_plan_reference(sn_step *step);
snug_status sn_cuda_run_reference(const sn_step *step, const sn_frame *frame,
                                  sn_cuda_launcher *launch);

/* A `prepare` that stores real constants in the dtype of the output. */
snug_status sn_cuda_convert_constants(sn_kernel *kernel, sn_weights *weights);

/* The layout to ask for so that an axis has stride 1: none if it has that already. */
sn_layout sn_cuda_unless_innermost(const sn_tensor *tensor, int axis, sn_layout layout);

/* The weights of the first of the next few steps that has many, for this step's kernel to bring
 * into the L2 cache while it runs. With none, the size is 0. */
const void *sn_cuda_upcoming_weights(const sn_step *step, const sn_frame *frame, uint32_t *size);
