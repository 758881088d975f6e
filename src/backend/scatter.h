/* What the devices' scatter kernels share. Each works in place where it can, and runs the
 * operator's own launches but for those that move the bulk of the data. */
#pragma once

#include "backend/backend.h"
#include "ops/elements.h"

/* Does the element function's work, where each run along the last axis is contiguous and has one
 * index. There are at most SN_MOST_SCATTERED elements. */
typedef snug_status (*sn_scatter_mover)(const sn_frame *frame, const sn_scatter_claimed_args *args);

/* The same for a scatter by fibers, of at most SN_MOST_SCATTERED fibers and as many turns. */
typedef snug_status (*sn_fiber_mover)(const sn_frame *frame, const sn_scatter_fiber_args *args);

#define SN_MOST_SCATTERED ((int64_t)1 << 30)

typedef struct sn_scatter_launcher {
    const sn_frame *frame;
    sn_scatter_mover move;
    sn_fiber_mover move_fibers; /* may be NULL */
} sn_scatter_launcher;

static inline bool sn_scatter_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return (sn_node_is(node, "ScatterElements") || sn_node_is(node, "ScatterND")) &&
           node->inputs[0]->type.dtype == node->outputs[0]->type.dtype &&
           node->inputs[2]->type.dtype == node->outputs[0]->type.dtype;
}

static inline snug_status sn_scatter_prepare(sn_kernel *kernel, sn_weights *weights) {
    (void)weights;
    kernel->overwritable = SN_INPUT(0);
    return SNUG_OK;
}

/* Pictures that come with their channels innermost stay so. */
static inline void sn_scatter_arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    (void)inputs;
    const sn_tensor *updates = &step->inputs[2].tensor;
    if (updates->rank == 4 && step->outputs[0].tensor.rank == 4 &&
        !sn_tensor_has_layout(updates, SN_LAYOUT_ROW_MAJOR) &&
        sn_tensor_has_layout(updates, SN_LAYOUT_CHANNELS_LAST)) {
        outputs[0] = SN_LAYOUT_CHANNELS_LAST;
    }
}

static inline snug_status sn_scatter_plan(sn_step *step) {
    const sn_tensor inputs[] = {step->inputs[0].tensor, step->inputs[1].tensor,
                                step->inputs[2].tensor};
    const sn_call call = {
        .node = step->node, .inputs = inputs, .outputs = &step->outputs[0].tensor};
    step->workspace_size = step->node->op->workspace(&call);
    return SNUG_OK;
}

static inline bool sn_scatter_has_runs(const sn_scatter_claimed_args *args) {
    int inner = args->updates.rank - 1;
    return args->updates.strides[inner] == 1 && args->output.tensor.strides[inner] == 1 &&
           args->turns.strides[inner] == 0 && args->claims.tensor.strides[inner] == 0 &&
           args->claims.indices.strides[inner] == 0;
}

static inline snug_status sn_scatter_intercept(const sn_call *call, int element,
                                               const void *arguments, size_t size, int64_t count) {
    const sn_scatter_launcher *launcher = call->launcher;
    sn_device *device = launcher->frame->device;
    snug_stream stream = launcher->frame->stream;
    if (element == SN_ELEMENT_copy) {
        const sn_copy_args *copy = arguments;
        return copy->output.data == copy->input.data
                   ? SNUG_OK
                   : device->backend->copy_tensor(device, stream, &copy->output, &copy->input);
    }
    if (element == SN_ELEMENT_scatter_claimed && count <= SN_MOST_SCATTERED &&
        sn_scatter_has_runs(arguments)) {
        return launcher->move(launcher->frame, arguments);
    }
    if (element == SN_ELEMENT_scatter_fiber && launcher->move_fibers != NULL &&
        count <= SN_MOST_SCATTERED &&
        ((const sn_scatter_fiber_args *)arguments)->turn_count <= SN_MOST_SCATTERED) {
        return launcher->move_fibers(launcher->frame, arguments);
    }
    return device->backend->launch_elements(device, stream, element, arguments, size, count);
}

static inline snug_status sn_scatter_launch(const sn_step *step, const sn_frame *frame,
                                            sn_scatter_mover move, sn_fiber_mover move_fibers) {
    const sn_tensor inputs[] = {sn_bind(frame, &step->inputs[0]), sn_bind(frame, &step->inputs[1]),
                                sn_bind(frame, &step->inputs[2])};
    const sn_tensor output = sn_bind(frame, &step->outputs[0]);
    const sn_scatter_launcher launcher = {frame, move, move_fibers};
    const sn_call call = {
        .node = step->node,
        .inputs = inputs,
        .outputs = &output,
        .workspace = step->workspace_size > 0 ? sn_workspace(frame, step) : NULL,
        .fault = frame->fault,
        .launch = sn_scatter_intercept,
        .launcher = &launcher,
    };
    return step->node->op->run(&call);
}
