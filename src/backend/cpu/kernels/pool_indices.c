/* MaxPool of float32 in two dimensions, where its indices are used. */
#include "backend/cpu/kernels/reference.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "MaxPool") && sn_cpu_all_float32(node) && !sn_cpu_one_result(node) &&
           node->outputs[0]->type.rank == 4;
}

/* The first of equal elements wins, and so does a NaN. */
static void pool_window(const sn_pool_args *args, const int64_t *at, sn_reach rows,
                        sn_reach columns) {
    const float *plane = (float *)args->input.data + sn_offset_of(&args->input, at[0], at[1], 0, 0);
    float best = -INFINITY;
    int64_t best_y = rows.position;
    int64_t best_x = columns.position;
    for (int64_t row = 0, y = rows.position; row < rows.count; row++, y += rows.position_step) {
        for (int64_t column = 0; column < columns.count && !isnan(best); column++) {
            int64_t x = columns.position + column * columns.position_step;
            float value = plane[y * args->input.strides[2] + x * args->input.strides[3]];
            bool wins = !(value <= best);
            best = wins ? value : best;
            best_y += wins * (y - best_y);
            best_x += wins * (x - best_x);
        }
    }
    const int64_t *numbering = args->numbering;
    ((float *)args->output.data)[sn_offset_of(&args->output, at[0], at[1], at[2], at[3])] = best;
    ((int64_t *)args->indices.data)[sn_offset_of(&args->indices, at[0], at[1], at[2], at[3])] =
        at[0] * numbering[0] + at[1] * numbering[1] + best_y * numbering[2] + best_x * numbering[3];
}

/* A task is one row of one image's output. Its windows are worked out once for all channels. */
static void pool_rows(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const sn_pool_args *args = context;
    const int64_t *dims = args->output.dims;
    for (int64_t index = begin; index < end; index++) {
        int64_t at[] = {index / dims[2], 0, index % dims[2], 0};
        sn_reach rows = sn_window_reach(&args->window, 0, at[2], 0, args->input.dims[2]);
        for (; at[3] < dims[3]; at[3]++) {
            sn_reach columns = sn_window_reach(&args->window, 1, at[3], 0, args->input.dims[3]);
            for (at[1] = 0; at[1] < dims[1]; at[1]++) {
                if (rows.count > 0 && columns.count > 0) {
                    pool_window(args, at, rows, columns);
                } else {
                    sn_max_pool_element(
                        args, ((at[0] * dims[1] + at[1]) * dims[2] + at[2]) * dims[3] + at[3]);
                }
            }
        }
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_pool_args args;
    SN_TRY(SN_REFERENCE_ARGUMENTS(step, frame, max_pool, &args));
    const int64_t *dims = args.output.dims;
    double taps = (double)args.window.kernel[0] * (double)args.window.kernel[1];
    sn_cpu_parallel(frame->device, dims[0] * dims[2], (double)(dims[1] * dims[3]) * (20 + 4 * taps),
                    pool_rows, &args);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_pool_indices = {
    .name = "pool_indices",
    .accepts = accepts,
    .launch = launch,
};
