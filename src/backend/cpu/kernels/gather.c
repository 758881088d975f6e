/* Gather, as copies of whole slices. */
#include "backend/cpu/kernels.h"
#include "ops/element.h"
#include "ops/rules.h"
#include "ops/walk.h"

static bool accepts_gather(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_cpu_moves_plainly(node, "Gather", 1);
}

/* Copying a large input to pick a little of it would cost more than the reference kernels. */
static snug_status plan_gather(sn_step *step) {
    for (int index = 0; index < 3; index++) {
        const sn_operand *operand = index < 2 ? &step->inputs[index] : &step->outputs[0];
        if (!sn_tensor_has_layout(&operand->tensor, SN_LAYOUT_ROW_MAJOR)) {
            return sn_cpu_decline("scattered slices");
        }
    }
    return SNUG_OK;
}

typedef struct gather_job {
    char *output;
    const char *data;
    sn_tensor indices;
    int64_t index_count;
    int64_t size;  /* of the indexed axis */
    int64_t bytes; /* of a slice */
    int32_t *fault;
} gather_job;

static void gather_slices(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const gather_job *job = context;
    for (int64_t slice = begin; slice < end; slice++) {
        int64_t position = sn_load_int(&job->indices, slice % job->index_count);
        position += position < 0 ? job->size : 0;
        char *to = job->output + slice * job->bytes;
        if (position < 0 || position >= job->size) {
            *job->fault = SN_FAULT_INDEX;
            memset(to, 0, (size_t)job->bytes);
        } else {
            int64_t from = slice / job->index_count * job->size + position;
            memcpy(to, job->data + from * job->bytes, (size_t)job->bytes);
        }
    }
}

static snug_status launch_gather(const sn_step *step, const sn_frame *frame) {
    const sn_tensor *data = &step->inputs[0].tensor;
    int axis = sn_node_axis(step->node, 0, data->rank);
    gather_job job = {
        .output = sn_address(frame, &step->outputs[0]),
        .data = sn_input_address(frame, step, 0),
        .indices = sn_bind(frame, &step->inputs[1]),
        .index_count = sn_tensor_count(&step->inputs[1].tensor),
        .size = data->dims[axis],
        .bytes = sn_dims_product(data->dims + axis + 1, data->rank - axis - 1) *
                 (int64_t)snug_dtype_size(data->dtype),
        .fault = frame->fault,
    };
    sn_cpu_parallel(frame->device, sn_dims_product(data->dims, axis) * job.index_count,
                    20 + (double)job.bytes / 8, gather_slices, &job);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_gather = {
    .name = "gather",
    .accepts = accepts_gather,
    .plan = plan_gather,
    .launch = launch_gather,
};
