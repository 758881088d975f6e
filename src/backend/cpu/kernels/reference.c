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

typedef struct bound_call {
    sn_call call;
    sn_tensor inputs[MOST_OPERANDS];
    sn_tensor outputs[MOST_OPERANDS];
} bound_call;

/* Sets all but the launcher. */
static snug_status bind_call(const sn_step *step, const sn_frame *frame, bound_call *bound) {
    if (SN_MAX(step->input_count, step->output_count) > MOST_OPERANDS) {
        return sn_cpu_decline("so many operands");
    }
    bind_all(frame, step->inputs, step->input_count, bound->inputs);
    bind_all(frame, step->outputs, step->output_count, bound->outputs);
    bound->call = (sn_call){
        .node = step->node,
        .inputs = bound->inputs,
        .outputs = bound->outputs,
        .workspace = stand_in,
        .fault = frame != NULL ? frame->fault : NULL,
    };
    return SNUG_OK;
}

typedef struct substitution {
    sn_device *device;
    sn_cpu_substitute substitute;
} substitution;

static snug_status launch_or_substitute(const sn_call *call, int element, const void *arguments,
                                        size_t size, int64_t count) {
    const substitution *self = call->launcher;
    if (self->substitute(self->device, element, arguments, count)) {
        return SNUG_OK;
    }
    return self->device->backend->launch_elements(self->device, NULL, element, arguments, size,
                                                  count);
}

snug_status sn_cpu_plan_substituted(sn_step *step) {
    bound_call bound;
    SN_TRY(bind_call(step, NULL, &bound));
    step->workspace_size = step->node->op->workspace(&bound.call);
    return SNUG_OK;
}

snug_status sn_cpu_launch_substituted(const sn_step *step, const sn_frame *frame,
                                      sn_cpu_substitute substitute) {
    bound_call bound;
    SN_TRY(bind_call(step, frame, &bound));
    bound.call.workspace = step->workspace_size > 0 ? sn_workspace(frame, step) : NULL;
    bound.call.launch = launch_or_substitute;
    bound.call.launcher = &(substitution){frame->device, substitute};
    return step->node->op->run(&bound.call);
}

snug_status sn_cpu_reference_arguments(const sn_step *step, const sn_frame *frame, int element,
                                       void *arguments, size_t size) {
    bound_call bound;
    bool is_found = false;
    SN_TRY(bind_call(step, frame, &bound));
    bound.call.launch = intercept;
    bound.call.launcher = &(wanted_launch){element, arguments, size, &is_found};
    SN_TRY(step->node->op->run(&bound.call));
    return is_found ? SNUG_OK : sn_cpu_decline("this form of the operator");
}
