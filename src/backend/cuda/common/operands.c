/* Reads a step's operands for the kernel classes. */
#include "backend/cuda/common/operands.h"

#include <string.h>

#define MOST_INPUTS 11
#define MOST_OUTPUTS 4

static sn_tensor bind(const sn_frame *frame, const sn_operand *operand) {
    static _Alignas(SN_BUFFER_ALIGNMENT) char stand_in[SN_BUFFER_ALIGNMENT + 1];
    if (frame != NULL) {
        return sn_bind(frame, operand);
    }
    sn_tensor tensor = operand->tensor;
    if (operand->space != SN_SPACE_HOST) {
        tensor.data = stand_in + operand->alignment;
    }
    return tensor;
}

sn_tensor sn_cuda_input(const sn_step *step, const sn_frame *frame, int index) {
    return sn_step_has_input(step, index) ? bind(frame, &step->inputs[index]) : (sn_tensor){0};
}

sn_tensor sn_cuda_output(const sn_step *step, const sn_frame *frame) {
    return bind(frame, &step->outputs[0]);
}

sn_tensor sn_cuda_output_at(const sn_step *step, const sn_frame *frame, int index) {
    if (index >= step->output_count) {
        return (sn_tensor){0};
    }
    const sn_operand *operand = &step->outputs[index];
    bool bound = frame != NULL && operand->tensor.dtype != SNUG_DTYPE_NONE;
    return bound ? sn_bind(frame, operand) : operand->tensor;
}

bool sn_cuda_takes_reals(const sn_node *node) {
    for (int i = 1; i < node->output_count; i++) {
        if (sn_value_used(node->outputs[i])) {
            return false;
        }
    }
    snug_dtype dtype = node->outputs[0]->type.dtype;
    return (dtype == SNUG_FLOAT32 || sn_dtype_is_half(dtype)) &&
           node->inputs[0]->type.dtype == dtype;
}

snug_status sn_cuda_verdict(bool fits) {
    return fits ? SNUG_OK : sn_fail(SNUG_UNSUPPORTED, "the GPU kernel does not take these sizes");
}

typedef struct interception {
    void *arguments;
    size_t size;
} interception;

static snug_status intercept(const sn_call *call, int element, const void *arguments, size_t size,
                             int64_t count) {
    (void)element;
    (void)count;
    const interception *wanted = call->launcher;
    SN_TRY(sn_cuda_verdict(size == wanted->size));
    memcpy(wanted->arguments, arguments, size);
    return SNUG_OK;
}

typedef struct call_tensors {
    sn_tensor inputs[MOST_INPUTS];
    sn_tensor outputs[MOST_OUTPUTS];
} call_tensors;

static sn_call call_of(const sn_step *step, const sn_frame *frame, call_tensors *tensors) {
    for (int i = 0; i < SN_MIN(step->input_count, MOST_INPUTS); i++) {
        tensors->inputs[i] = sn_cuda_input(step, frame, i);
    }
    tensors->outputs[0] = sn_cuda_output(step, frame);
    for (int i = 1; i < SN_MIN(step->output_count, MOST_OUTPUTS); i++) {
        tensors->outputs[i] = sn_cuda_output_at(step, frame, i);
    }
    return (sn_call){
        .node = step->node,
        .inputs = tensors->inputs,
        .outputs = tensors->outputs,
        .fault = frame != NULL ? frame->fault : NULL,
    };
}

bool sn_cuda_reference_arguments(const sn_step *step, const sn_frame *frame, void *arguments,
                                 size_t size) {
    const interception wanted = {arguments, size};
    call_tensors tensors;
    sn_call call = call_of(step, frame, &tensors);
    call.launch = intercept;
    call.launcher = &wanted;
    return step->node->op->run(&call) == SNUG_OK;
}

snug_status sn_cuda_plan_reference(sn_step *step) {
    call_tensors tensors;
    const sn_call call = call_of(step, NULL, &tensors);
    step->workspace_size = step->node->op->workspace(&call);
    return SNUG_OK;
}

snug_status sn_cuda_run_reference(const sn_step *step, const sn_frame *frame,
                                  sn_cuda_launcher *launch) {
    call_tensors tensors;
    sn_call call = call_of(step, frame, &tensors);
    call.workspace = sn_workspace(frame, step);
    call.launch = launch;
    call.launcher = frame;
    return step->node->op->run(&call);
}

snug_status sn_cuda_convert_constants(sn_kernel *kernel, sn_weights *weights) {
    (void)weights;
    const sn_node *node = kernel->node;
    snug_dtype dtype = node->outputs[0]->type.dtype;
    for (int i = 0; i < SN_MIN(node->input_count, SN_PACKED_INPUTS); i++) {
        if (node->inputs[i] != NULL && sn_dtype_is_real(node->inputs[i]->type.dtype)) {
            kernel->packing[i].dtype = dtype;
        }
    }
    return SNUG_OK;
}

sn_layout sn_cuda_unless_innermost(const sn_tensor *tensor, int axis, sn_layout layout) {
    return tensor->dims[axis] == 1 || tensor->strides[axis] == 1 ? SN_LAYOUT_ANY : layout;
}

const void *sn_cuda_upcoming_weights(const sn_step *step, const sn_frame *frame, uint32_t *size) {
    enum {
        WEIGHTS = 1,
        LOOKAHEAD = 4,
        FEWEST_BYTES = 16 << 10,
        MOST_BYTES = 12 << 20, /* more would push out what the running kernel needs */
    };
    size_t at = ((uintptr_t)step - (uintptr_t)frame->steps) / sizeof *step;
    size_t end = at < frame->step_count ? SN_MIN(at + 1 + LOOKAHEAD, frame->step_count) : 0;
    *size = 0;
    for (size_t next = at + 1; next < end; next++) {
        const sn_step *later = &frame->steps[next];
        if (later->node == NULL || !sn_op_is_layer(later->node->op) ||
            later->input_count <= WEIGHTS || later->inputs[WEIGHTS].space != SN_SPACE_WEIGHTS ||
            later->kernel->packing[WEIGHTS].is_private) {
            continue;
        }
        const sn_operand *weights = &later->inputs[WEIGHTS];
        size_t bytes = sn_operand_end(weights) - weights->offset;
        if (bytes >= FEWEST_BYTES && sn_tensor_count(&weights->tensor) > 0) {
            *size = (uint32_t)SN_MIN(bytes, MOST_BYTES);
            return sn_address(frame, weights);
        }
    }
    return NULL;
}
