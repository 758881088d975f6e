/* The scatters, with a plain copy wherever one index stands for a contiguous run. */
#include "backend/scatter.h"

#include "backend/cpu/kernels.h"

static void move_runs(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const sn_scatter_claimed_args *args = context;
    const sn_tensor *updates = &args->updates;
    int inner = updates->rank - 1;
    int64_t size = (int64_t)snug_dtype_size(updates->dtype);
    sn_cpu_cursor cursor = sn_cpu_cursor_at(updates->dims, inner, begin);
    for (int64_t run = begin; run < end; run++, sn_cpu_cursor_advance(&cursor)) {
        int64_t to = 0;
        if (sn_scatter_wins(args, cursor.at, &to)) {
            memcpy((char *)args->output.tensor.data + to * size,
                   (const char *)updates->data + sn_locate(updates, cursor.at) * size,
                   (size_t)(updates->dims[inner] * size));
        }
    }
}

static snug_status move(const sn_frame *frame, const sn_scatter_claimed_args *args) {
    int inner = args->updates.rank - 1;
    sn_cpu_parallel(frame->device, sn_dims_product(args->updates.dims, inner),
                    60 + (double)args->updates.dims[inner] / 2, move_runs, args);
    return SNUG_OK;
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    return sn_scatter_launch(step, frame, move, NULL);
}

const sn_kernel_class sn_cpu_scatter = {
    .name = "scatter",
    .accepts = sn_scatter_accepts,
    .prepare = sn_scatter_prepare,
    .arrange = sn_scatter_arrange,
    .plan = sn_scatter_plan,
    .launch = launch,
};
