/* Cuts a tensor's positions into runs, and into lines. */
#include "backend/cpu/kernels/runs.h"

typedef struct run_loop {
    const sn_tensor *shape;
    int64_t longest;
    sn_cpu_run_body body;
    const void *context;
} run_loop;

static void take_runs(const void *context, int64_t begin, int64_t end, int worker) {
    const run_loop *loop = context;
    int last = loop->shape->rank - 1;
    sn_cpu_cursor cursor = sn_cpu_cursor_at(loop->shape->dims, last + 1, begin);
    while (begin < end) {
        int64_t left = SN_MIN(end - begin, cursor.dims[last] - cursor.at[last]);
        int64_t count = SN_MIN(left, loop->longest);
        loop->body(loop->context, &cursor, count, worker);
        cursor.at[last] += count - 1;
        sn_cpu_cursor_advance(&cursor);
        begin += count;
    }
}

void sn_cpu_each_run(const sn_device *device, const sn_tensor *shape, int64_t longest, double cost,
                     sn_cpu_run_body body, const void *context) {
    sn_cpu_parallel(device, sn_tensor_count(shape), cost, take_runs,
                    &(run_loop){shape, longest, body, context});
}

sn_lines sn_lines_along(const sn_tensor *output, const sn_tensor *input, int axis) {
    unsigned others = ~(1u << axis);
    sn_tensor starts[] = {sn_tensor_pick_axes(input, others), sn_tensor_pick_axes(output, others)};
    sn_tensors_collapse(starts, SN_COUNT_OF(starts));
    return (sn_lines){starts[0], starts[1], input->dims[axis], input->strides[axis],
                      output->strides[axis]};
}
