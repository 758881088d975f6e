/* OneHot: fills the output with the off value, and then sets one element for each index. */
#include "backend/cpu/kernels/runs.h"
#include "ops/rules.h"
#include "ops/walk.h"

enum {
    INDICES,
    VALUES = 2
};

typedef struct one_hot_job {
    sn_tensor indices;
    sn_tensor starts; /* the output's element of class 0 for each index */
    sn_tensor values;
    int64_t depth;
    int64_t class_step;
} one_hot_job;

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "OneHot") &&
           node->inputs[VALUES]->type.dtype == node->outputs[0]->type.dtype;
}

static void set_run(const void *context, const sn_cpu_cursor *start, int64_t count, int worker) {
    (void)worker;
    const one_hot_job *job = context;
    int64_t index = sn_cpu_cursor_offset(start, job->indices.strides);
    int64_t first = sn_cpu_cursor_offset(start, job->starts.strides);
    int64_t on = sn_locate_index(&job->values, 1);
    for (int64_t at = 0; at < count; at++) {
        int64_t hot = sn_int_from_real(
            sn_load_real(&job->indices, index + at * sn_last_stride(&job->indices)));
        hot += hot < 0 ? job->depth : 0;
        if (hot >= 0 && hot < job->depth) {
            sn_move(&job->starts, first + at * sn_last_stride(&job->starts) + hot * job->class_step,
                    &job->values, on);
        }
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const sn_tensor output = sn_bind(frame, &step->outputs[0]);
    int axis = sn_node_axis(step->node, -1, output.rank);
    one_hot_job job = {
        .indices = sn_bind(frame, &step->inputs[INDICES]),
        .starts = sn_tensor_pick_axes(&output, ~(1u << axis)),
        .values = sn_bind(frame, &step->inputs[VALUES]),
        .depth = output.dims[axis],
        .class_step = output.strides[axis],
    };
    const sn_tensor off =
        sn_tensor_broadcast(&(sn_tensor){.data = job.values.data, .dtype = output.dtype}, &output);
    sn_cpu_copy(frame->device, &output, &off);
    SN_WALK_TOGETHER(&job.starts, &job.indices);
    sn_cpu_each_run(frame->device, &job.indices, INT64_MAX, 20, set_run, &job);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_one_hot = {
    .name = "one_hot",
    .accepts = accepts,
    .launch = launch,
};
