/* TensorScatter, as copies of whole slices, in place where the cache is not needed afterwards. */
#include "backend/cpu/kernels/reference.h"
#include "ops/walk.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_cpu_moves_plainly(node, "TensorScatter", 2);
}

/* Copies `count` positions of one sample's update, from `first` on, to position `start`. */
static void write_part(const sn_device *device, const sn_cache_update_args *args, int64_t sample,
                       int64_t first, int64_t count, int64_t start) {
    sn_tensor to = sn_tensor_window(&args->output, 0, sample, 1);
    sn_tensor from = sn_tensor_window(&args->update, 0, sample, 1);
    to = sn_tensor_window(&to, args->axis, start, count);
    from = sn_tensor_window(&from, args->axis, first, count);
    sn_cpu_copy(device, &to, &from);
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_cache_update_args args;
    SN_TRY(SN_REFERENCE_ARGUMENTS(step, frame, cache_update, &args));
    if (args.output.data != args.cache.data) {
        sn_cpu_copy(frame->device, &args.output, &args.cache);
    }
    int64_t room = args.cache.dims[args.axis];
    int64_t length = args.update.dims[args.axis];
    int64_t end = args.circular ? INT64_MAX : room - length + 1;
    for (int64_t sample = 0; sample < args.output.dims[0]; sample++) {
        int64_t start = sn_is_present(&args.starts)
                            ? sn_get_index(&args.starts, sample, 0, end, args.fault)
                            : 0;
        if (start >= 0) {
            int64_t before_wrap = SN_MIN(length, room - start % room);
            write_part(frame->device, &args, sample, 0, before_wrap, start % room);
            write_part(frame->device, &args, sample, before_wrap, length - before_wrap, 0);
        }
    }
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_tensor_scatter = {
    .name = "tensor_scatter",
    .accepts = accepts,
    .prepare = sn_cpu_prepare_in_place,
    .launch = launch,
};
