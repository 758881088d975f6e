/* Pad, as copies of whole slices. */
#include "backend/cpu/kernels.h"
#include "ops/movement/elements.h"
#include "ops/walk.h"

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
    return sn_cpu_moves_plainly(node, "Pad", node->input_count);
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
