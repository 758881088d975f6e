/* Concat, Pad and Gather, as copies of whole slices. */
#include "backend/cpu/kernels.h"
#include "ops/movement/elements.h"
#include "ops/rules.h"
#include "ops/walk.h"

/* Concat. */

/* True if the elements can be copied as they are. */
static bool moves_plainly(const sn_node *node, const char *name, int inputs) {
    bool plain = sn_node_is(node, name);
    for (int index = 0; index < inputs && plain; index++) {
        const sn_value *input = sn_node_input(node, index);
        plain = input == NULL || sn_op_reads_on_host(node->op, index) ||
                input->type.dtype == node->outputs[0]->type.dtype;
    }
    return plain;
}

static bool accepts_concat(const sn_device *device, const sn_node *node) {
    (void)device;
    return moves_plainly(node, "Concat", node->input_count);
}

static snug_status launch_concat(const sn_step *step, const sn_frame *frame) {
    sn_tensor whole = sn_bind(frame, &step->outputs[0]);
    int axis = sn_node_axis(step->node, 0, whole.rank);
    int64_t start = 0;
    for (int index = 0; index < step->input_count; index++) {
        sn_tensor part = sn_bind(frame, &step->inputs[index]);
        sn_tensor place = sn_tensor_window(&whole, axis, start, part.dims[axis]);
        sn_cpu_copy(frame->device, &place, &part);
        start += part.dims[axis];
    }
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_concat = {
    .name = "concat",
    .accepts = accepts_concat,
    .launch = launch_concat,
};

/* Pad. */

enum {
    PADS = 1,
    FILL,
    AXES,
};

typedef struct pad_step {
    sn_pad_mode mode;
    int64_t cropped[SN_MAX_RANK]; /* from the start of the input */
    int64_t before[SN_MAX_RANK];
    int64_t kept[SN_MAX_RANK];
} pad_step;

static bool accepts_pad(const sn_device *device, const sn_node *node) {
    (void)device;
    return moves_plainly(node, "Pad", node->input_count);
}

static snug_status plan_pad(sn_step *step) {
    pad_step *state = sn_cpu_step_state(step, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    const char *mode = sn_node_string(step->node, "mode", "constant");
    state->mode = strcmp(mode, "reflect") == 0 ? SN_PAD_REFLECT
                  : strcmp(mode, "edge") == 0  ? SN_PAD_EDGE
                  : strcmp(mode, "wrap") == 0  ? SN_PAD_WRAP
                                               : SN_PAD_CONSTANT;
    const sn_tensor *input = &step->inputs[0].tensor;
    const sn_tensor *pads = &step->inputs[PADS].tensor;
    for (int64_t index = 0; index < sn_tensor_count(pads) / 2; index++) {
        int64_t axis =
            sn_step_has_input(step, AXES) ? sn_load_int(&step->inputs[AXES].tensor, index) : index;
        axis += axis < 0 ? input->rank : 0;
        int64_t pad = sn_load_int(pads, index);
        state->cropped[axis] = SN_MAX(-pad, 0);
        state->before[axis] = SN_MAX(pad, 0);
    }
    for (int axis = 0; axis < input->rank; axis++) {
        state->kept[axis] = SN_MIN(input->dims[axis] - state->cropped[axis],
                                   step->outputs[0].tensor.dims[axis] - state->before[axis]);
        if (state->kept[axis] <= 0) {
            return sn_cpu_decline("pads that leave nothing of the input");
        }
    }
    return SNUG_OK;
}

/* Fills positions [first, end) along an axis of `slab`, whose kept positions are filled. */
static void fill_margin(const sn_step *step, const sn_frame *frame, const sn_tensor *slab, int axis,
                        int64_t first, int64_t end) {
    const pad_step *state = step->state;
    if (state->mode == SN_PAD_CONSTANT && first < end) {
        int64_t zero = 0;
        void *fill = sn_input_address(frame, step, FILL);
        sn_tensor margin = sn_tensor_window(slab, axis, first, end - first);
        sn_tensor one = {.data = fill != NULL ? fill : &zero, .dtype = slab->dtype};
        sn_tensor repeated = sn_tensor_broadcast(&one, &margin);
        sn_cpu_copy(frame->device, &margin, &repeated);
        return;
    }
    for (int64_t at = first; at < end; at++) {
        int64_t source = sn_pad_source(state->mode, at - state->before[axis], state->kept[axis]);
        sn_tensor to = sn_tensor_window(slab, axis, at, 1);
        sn_tensor from = sn_tensor_window(slab, axis, state->before[axis] + source, 1);
        sn_cpu_copy(frame->device, &to, &from);
    }
}

/* The middle first; then each axis extends what the earlier ones have filled. */
static snug_status launch_pad(const sn_step *step, const sn_frame *frame) {
    const pad_step *state = step->state;
    sn_tensor input = sn_bind(frame, &step->inputs[0]);
    sn_tensor filled = sn_bind(frame, &step->outputs[0]);
    for (int axis = 0; axis < input.rank; axis++) {
        input = sn_tensor_window(&input, axis, state->cropped[axis], state->kept[axis]);
        filled = sn_tensor_window(&filled, axis, state->before[axis], state->kept[axis]);
    }
    sn_cpu_copy(frame->device, &filled, &input);
    for (int axis = input.rank - 1; axis >= 0; axis--) {
        int64_t size = step->outputs[0].tensor.dims[axis];
        filled = sn_tensor_window(&filled, axis, -state->before[axis], size);
        fill_margin(step, frame, &filled, axis, 0, state->before[axis]);
        fill_margin(step, frame, &filled, axis, state->before[axis] + state->kept[axis], size);
    }
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_pad = {
    .name = "pad",
    .accepts = accepts_pad,
    .plan = plan_pad,
    .release_step = sn_cpu_release_step,
    .launch = launch_pad,
};

/* Gather. */

static bool accepts_gather(const sn_device *device, const sn_node *node) {
    (void)device;
    return moves_plainly(node, "Gather", 1);
}

/* Copying a large input to pick a little of it would cost more than the element functions. */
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
