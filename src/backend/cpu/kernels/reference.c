/* Intercepts the launches of an operator's reference kernels. */
#include "backend/cpu/kernels/reference.h"

#include <string.h>

/* Of any operator that is intercepted. */
#define MOST_OPERANDS 8

typedef struct wanted_launch {
    int element;
    void *arguments;
    size_t size;
    bool *is_found;
} wanted_launch;

static snug_status intercept(const sn_call *call, int element, const void *arguments, size_t size,
                             int64_t count) {
    (void)count;
    const wanted_launch *wanted = call->launcher;
    if (element == wanted->element && size == wanted->size) {
        memcpy(wanted->arguments, arguments, size);
        *wanted->is_found = true;
    }
    return SNUG_OK;
}

static _Alignas(SN_BUFFER_ALIGNMENT) char stand_in[SN_BUFFER_ALIGNMENT];

static void bind_all(const sn_frame *frame, const sn_operand *operands, int count,
                     sn_tensor *tensors) {
    for (int index = 0; index < count; index++) {
        const sn_operand *operand = &operands[index];
        tensors[index] = operand->tensor;
        if (operand->tensor.dtype != SNUG_DTYPE_NONE && operand->space != SN_SPACE_HOST) {
            tensors[index].data = frame != NULL ? sn_address(frame, operand) : stand_in;
        }
    }
}

snug_status sn_cpu_reference_arguments(const sn_step *step, const sn_frame *frame, int element,
                                       void *arguments, size_t size) {
    if (SN_MAX(step->input_count, step->output_count) > MOST_OPERANDS) {
        return sn_cpu_decline("so many operands");
    }
    sn_tensor inputs[MOST_OPERANDS];
    sn_tensor outputs[MOST_OPERANDS];
    bind_all(frame, step->inputs, step->input_count, inputs);
    bind_all(frame, step->outputs, step->output_count, outputs);
    bool is_found = false;
    const sn_call call = {
        .node = step->node,
        .inputs = inputs,
        .outputs = outputs,
        .workspace = stand_in,
        .fault = frame != NULL ? frame->fault : NULL,
        .launch = intercept,
        .launcher = &(wanted_launch){element, arguments, size, &is_found},
    };
    SN_TRY(step->node->op->run(&call));
    return is_found ? SNUG_OK : sn_cpu_decline("this form of the operator");
}
