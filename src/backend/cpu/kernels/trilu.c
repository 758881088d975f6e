/* Trilu. A run is kept on one side of the boundary and cleared on the other, so it is two copies.
 */
#include "backend/cpu/kernels/reference.h"
#include "backend/cpu/kernels/runs.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_cpu_moves_plainly(node, "Trilu", 1);
}

static void mask_run(const void *context, const sn_cpu_cursor *start, int64_t count, int worker) {
    (void)worker;
    static const int64_t zero = 0;
    const sn_trilu_args *args = context;
    int64_t size = sn_element_size(args->output.dtype);
    int64_t boundary = sn_is_present(&args->boundary) ? sn_load_int(&args->boundary, 0) : 0;
    int64_t first = sn_cpu_cursor_offset(start, args->diagonals.strides);
    int64_t slope = sn_last_stride(&args->diagonals);
    sn_cpu_cursor cursor = *start;
    for (int64_t at = 0, end = 0; at < count; at = end) {
        bool keeps = args->upper ? first + at * slope >= boundary : first + at * slope <= boundary;
        /* The slope is 0, 1 or -1. The boundary's own diagonal is kept. */
        int64_t gap = 0;
        bool crosses = slope != 0 && keeps == (args->upper == (slope < 0)) &&
                       !__builtin_sub_overflow(boundary, first + at * slope, &gap) &&
                       gap > -count && gap < count;
        end = crosses ? SN_MIN(count, at + gap * slope + keeps) : count;
        const char *input =
            (char *)args->input.data + sn_cpu_cursor_offset(&cursor, args->input.strides) * size;
        const sn_copy_chunk part = {
            .to = (char *)args->output.data +
                  sn_cpu_cursor_offset(&cursor, args->output.strides) * size,
            .from = keeps ? input : (const char *)&zero,
            .rows = 1,
            .columns = end - at,
            .to_column = sn_last_stride(&args->output),
            .from_column = keeps ? sn_last_stride(&args->input) : 0,
        };
        sn_cpu_copy_chunk(part, size);
        cursor.at[cursor.rank - 1] += end - at;
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_trilu_args args;
    SN_TRY(SN_REFERENCE_ARGUMENTS(step, frame, trilu, &args));
    sn_cpu_each_run(frame->device, &args.output, INT64_MAX, 0.5, mask_run, &args);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_trilu = {
    .name = "trilu",
    .accepts = accepts,
    .launch = launch,
};
