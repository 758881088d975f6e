/* Range of int64, int32 and float32. */
#include "backend/cpu/kernels/reference.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    snug_dtype dtype = node->outputs[0]->type.dtype;
    return sn_node_is(node, "Range") &&
           (dtype == SNUG_INT64 || dtype == SNUG_INT32 || dtype == SNUG_FLOAT32);
}

static void count_up(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const sn_range_args args = *(const sn_range_args *)context;
    int64_t step = args.output.strides[0];
    uint64_t value = args.integer_start + (uint64_t)begin * args.integer_delta;
    if (args.output.dtype == SNUG_INT64) {
        for (int64_t at = begin; at < end; at++, value += args.integer_delta) {
            ((uint64_t *)args.output.data)[at * step] = value;
        }
    } else if (args.output.dtype == SNUG_INT32) {
        for (int64_t at = begin; at < end; at++, value += args.integer_delta) {
            ((uint32_t *)args.output.data)[at * step] = (uint32_t)value;
        }
    } else {
        for (int64_t at = begin; at < end; at++) {
            ((float *)args.output.data)[at * step] =
                (float)(args.real_start + (double)at * args.real_delta);
        }
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_range_args args;
    SN_TRY(SN_REFERENCE_ARGUMENTS(step, frame, range, &args));
    sn_cpu_parallel(frame->device, args.output.dims[0], 1, count_up, &args);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_range = {
    .name = "range",
    .accepts = accepts,
    .launch = launch,
};
