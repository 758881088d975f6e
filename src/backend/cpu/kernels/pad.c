/* Pad, Tile and CenterCropPad, as copies of whole slices. */
#include "backend/cpu/kernels/reference.h"
#include "ops/walk.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_cpu_moves_plainly(node, "Pad", node->input_count) ||
           sn_cpu_moves_plainly(node, "Tile", 1) || sn_cpu_moves_plainly(node, "CenterCropPad", 1);
}

/* Crops the input to what is kept of it, which leaves no pad negative. */
static snug_status describe(const sn_step *step, const sn_frame *frame, sn_pad_args *args) {
    SN_TRY(SN_REFERENCE_ARGUMENTS(step, frame, pad, args));
    for (int axis = 0; axis < args->input.rank; axis++) {
        int64_t cropped = SN_MAX(-args->before[axis], 0);
        args->before[axis] += cropped;
        int64_t kept =
            SN_MIN(args->input.dims[axis] - cropped, args->output.dims[axis] - args->before[axis]);
        if (kept <= 0) {
            return sn_cpu_decline("pads that leave nothing of the input");
        }
        args->input = sn_tensor_window(&args->input, axis, cropped, kept);
    }
    return SNUG_OK;
}

static snug_status plan(sn_step *step) {
    sn_pad_args args;
    return describe(step, NULL, &args);
}

/* Fills positions [first, end) along an axis of `slab`, whose kept positions are filled. */
static void fill_margin(const sn_device *device, const sn_pad_args *args, const sn_tensor *slab,
                        int axis, int64_t first, int64_t end) {
    if (args->mode == SN_PAD_CONSTANT && first < end) {
        int64_t zero = 0;
        void *fill = args->fill.dtype != SNUG_DTYPE_NONE ? args->fill.data : &zero;
        sn_tensor margin = sn_tensor_window(slab, axis, first, end - first);
        sn_tensor repeated =
            sn_tensor_broadcast(&(sn_tensor){.data = fill, .dtype = slab->dtype}, &margin);
        sn_cpu_copy(device, &margin, &repeated);
        return;
    }
    int64_t before = args->before[axis];
    int64_t kept = args->input.dims[axis];
    for (int64_t at = first, count = 1; at < end; at += count) {
        int64_t source = sn_pad_source(args->mode, at - before, kept);
        if (args->mode == SN_PAD_WRAP) {
            /* Behind the input, all that is filled so far can be repeated at once. */
            count = SN_MIN(end - at, at > before ? at - before : kept - source);
        }
        sn_tensor to = sn_tensor_window(slab, axis, at, count);
        sn_tensor from = sn_tensor_window(slab, axis, before + source, count);
        sn_cpu_copy(device, &to, &from);
    }
}

/* The middle first; then each axis extends what the earlier ones have filled. */
static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_pad_args args;
    SN_TRY(describe(step, frame, &args));
    sn_tensor filled = args.output;
    for (int axis = 0; axis < filled.rank; axis++) {
        filled = sn_tensor_window(&filled, axis, args.before[axis], args.input.dims[axis]);
    }
    sn_cpu_copy(frame->device, &filled, &args.input);
    for (int axis = filled.rank - 1; axis >= 0; axis--) {
        int64_t before = args.before[axis];
        int64_t size = args.output.dims[axis];
        filled = sn_tensor_window(&filled, axis, -before, size);
        fill_margin(frame->device, &args, &filled, axis, 0, before);
        fill_margin(frame->device, &args, &filled, axis, before + args.input.dims[axis], size);
    }
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_pad = {
    .name = "pad",
    .accepts = accepts,
    .plan = plan,
    .launch = launch,
};
