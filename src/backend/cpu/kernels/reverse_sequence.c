/* ReverseSequence. What lies inside the axes of time and batch moves as one run. */
#include "backend/cpu/kernels/reference.h"
#include "backend/cpu/kernels/runs.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_cpu_moves_plainly(node, "ReverseSequence", 1);
}

static void reverse_run(const void *context, const sn_cpu_cursor *start, int64_t count,
                        int worker) {
    (void)worker;
    const sn_reverse_sequence_args *args = context;
    int64_t size = sn_element_size(args->output.dtype);
    bool moves_as_one = sn_last_stride(&args->lengths) == 0 && sn_last_stride(&args->times) == 0;
    sn_copy_chunk part = {.rows = 1,
                          .columns = moves_as_one ? count : 1,
                          .to_column = sn_last_stride(&args->output),
                          .from_column = sn_last_stride(&args->input)};
    sn_cpu_cursor cursor = *start;
    for (int64_t at = 0; at < count; at += part.columns, cursor.at[cursor.rank - 1]++) {
        int64_t length =
            sn_load_int(&args->lengths, sn_cpu_cursor_offset(&cursor, args->lengths.strides));
        int64_t time = sn_cpu_cursor_offset(&cursor, args->times.strides);
        part.to = sn_bytes_at(&args->output, &cursor);
        part.from = sn_bytes_at(&args->input, &cursor);
        if (length < 0 || length > args->time_count) {
            *args->fault = SN_FAULT_INDEX;
        } else if (time < length) {
            part.from += (length - 1 - 2 * time) * args->time_stride * size;
        }
        sn_cpu_copy_chunk(part, size);
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_reverse_sequence_args args;
    SN_TRY(SN_REFERENCE_ARGUMENTS(step, frame, reverse_sequence, &args));
    sn_cpu_each_run(frame->device, &args.output, INT64_MAX, 1, reverse_run, &args);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_reverse_sequence = {
    .name = "reverse_sequence",
    .accepts = accepts,
    .launch = launch,
};
