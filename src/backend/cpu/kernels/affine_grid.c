/* AffineGrid of float32. Along a row, each coordinate grows by a fixed step. */
#include "backend/cpu/kernels/reference.h"
#include "backend/cpu/kernels/runs.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "AffineGrid") && sn_cpu_all_float32(node);
}

/* Where a pixel lies between -1 and 1. */
static double normalized(const sn_affine_grid_args *args, int axis, int64_t place) {
    double size = (double)args->output.dims[axis];
    if (!args->align_corners) {
        return (2 * (double)place + 1) / size - 1;
    }
    return size > 1 ? 2 * (double)place / (size - 1) - 1 : -1;
}

static void fill_run(const void *context, const sn_cpu_cursor *start, int64_t count, int worker) {
    (void)worker;
    const sn_affine_grid_args *args = context;
    int axes = args->output.rank - 2;
    double leftmost = normalized(args, axes, 0);
    double spacing = normalized(args, axes, 1) - leftmost;
    for (int row = 0; row < axes; row++) {
        double rest = sn_get(&args->matrices, start->at[0], row, axes, 0);
        for (int column = 1; column < axes; column++) {
            rest += sn_get(&args->matrices, start->at[0], row, column, 0) *
                    normalized(args, axes - column, start->at[axes - column]);
        }
        double slope = sn_get(&args->matrices, start->at[0], row, 0, 0);
        float *output = sn_floats_at(&args->output, start) + row * args->output.strides[axes + 1];
        for (int64_t at = 0; at < count; at++) {
            double x = leftmost + (double)(start->at[axes] + at) * spacing;
            output[at * args->output.strides[axes]] = (float)(rest + slope * x);
        }
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_affine_grid_args args;
    SN_TRY(SN_REFERENCE_ARGUMENTS(step, frame, affine_grid, &args));
    sn_tensor points = args.output;
    points.rank--;
    sn_cpu_each_run(frame->device, &points, INT64_MAX, 8, fill_run, &args);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_affine_grid = {
    .name = "affine_grid",
    .accepts = accepts,
    .launch = launch,
};
