/* MaxRoiPool on float32 with channels innermost, so that each pixel is a run of vectors. */
#include "backend/cpu/kernels/reference.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "MaxRoiPool") && sn_cpu_all_float32(node);
}

static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    if (!sn_axis_is_contiguous(&step->inputs[0].tensor, 1)) {
        inputs[0] = SN_LAYOUT_CHANNELS_LAST;
    }
    outputs[0] = SN_LAYOUT_CHANNELS_LAST;
}

/* `at` is the bin's region, row and column. */
static void pool_bin(const sn_max_roi_pool_args *args, const int64_t *at, float *result) {
    const sn_tensor *input = &args->input;
    int64_t channels = input->dims[1];
    const sn_pooled_bin bin = sn_find_pooled_bin(args, at[0], at[1], at[2]);
    for (int64_t i = 0; i < channels; i++) {
        result[i] = bin.initial;
    }
    for (int64_t y = bin.rows[0]; y < bin.rows[1]; y++) {
        for (int64_t x = bin.columns[0]; x < bin.columns[1]; x++) {
            const float *pixel =
                (const float *)input->data + sn_offset_of(input, bin.picture, 0, y, x);
#pragma omp simd
            for (int64_t i = 0; i < channels; i++) {
                result[i] = pixel[i] > result[i] || isnan(pixel[i]) ? pixel[i] : result[i];
            }
        }
    }
}

static void pool_bins(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const sn_max_roi_pool_args *args = context;
    const sn_tensor bins = sn_tensor_pick_axes(&args->output, ~(1u << 1));
    sn_cpu_cursor cursor = sn_cpu_cursor_at(bins.dims, bins.rank, begin);
    for (int64_t bin = begin; bin < end; bin++, sn_cpu_cursor_advance(&cursor)) {
        pool_bin(args, cursor.at, (float *)bins.data + sn_cpu_cursor_offset(&cursor, bins.strides));
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_max_roi_pool_args args;
    SN_TRY(SN_REFERENCE_ARGUMENTS(step, frame, max_roi_pool, &args));
    int64_t channels = args.output.dims[1];
    sn_cpu_parallel(frame->device, sn_tensor_count(&args.output) / channels,
                    200 + 5 * (double)channels, pool_bins, &args);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_max_roi_pool = {
    .name = "max_roi_pool",
    .accepts = accepts,
    .arrange = arrange,
    .launch = launch,
};
