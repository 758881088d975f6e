/* Col2Im of float32 in two dimensions: each tap's blocks are added to a cleared plane. */
#include "backend/cpu/kernels/reference.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "Col2Im") && sn_cpu_all_float32(node) &&
           node->outputs[0]->type.rank == 4;
}

static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    (void)step;
    inputs[0] = outputs[0] = SN_LAYOUT_ROW_MAJOR;
}

/* The blocks [first, end) along an axis whose tap lies inside the image. */
typedef struct block_range {
    int64_t first, end;
    int64_t shift; /* the position that the tap has in block 0 */
} block_range;

static block_range blocks_inside(const sn_column_args *args, int axis, int64_t tap) {
    int64_t stride = args->window.strides[axis];
    int64_t shift = tap * args->window.dilations[axis] - args->window.pads_begin[axis];
    int64_t end = sn_divide_up(SN_MAX(args->output.dims[2 + axis] - shift, 0), stride);
    return (block_range){sn_divide_up(SN_MAX(-shift, 0), stride), SN_MIN(end, args->blocks[axis]),
                         shift};
}

static void add_tap(const sn_column_args *args, float *plane, const float *blocks, int64_t tap) {
    const block_range rows = blocks_inside(args, 0, tap / args->window.kernel[1]);
    const block_range columns = blocks_inside(args, 1, tap % args->window.kernel[1]);
    int64_t stride = args->window.strides[1];
    for (int64_t row = rows.first; row < rows.end; row++) {
        float *line = plane + (row * args->window.strides[0] + rows.shift) * args->output.dims[3];
        const float *from = blocks + row * args->blocks[1];
#pragma omp simd
        for (int64_t column = columns.first; column < columns.end; column++) {
            line[column * stride + columns.shift] += from[column];
        }
    }
}

static void fold_planes(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const sn_column_args *args = context;
    int64_t taps = args->window.kernel[0] * args->window.kernel[1];
    int64_t pixels = args->output.dims[2] * args->output.dims[3];
    for (int64_t index = begin; index < end; index++) {
        float *plane =
            memset((float *)args->output.data + index * pixels, 0, (size_t)pixels * sizeof(float));
        for (int64_t tap = 0; tap < taps; tap++) {
            add_tap(args, plane,
                    (float *)args->input.data + (index * taps + tap) * args->input.dims[2], tap);
        }
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_column_args args;
    SN_TRY(SN_REFERENCE_ARGUMENTS(step, frame, column, &args));
    int64_t planes = args.output.dims[0] * args.output.dims[1];
    sn_cpu_parallel(frame->device, planes, (double)sn_tensor_count(&args.input) / (double)planes,
                    fold_planes, &args);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_col2im = {
    .name = "col2im",
    .accepts = accepts,
    .arrange = arrange,
    .launch = launch,
};
