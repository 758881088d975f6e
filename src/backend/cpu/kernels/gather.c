/* Gather, GatherElements and GatherND. Where one index serves a whole run, that is one copy. */
#include <string.h>

#include "backend/cpu/kernels/reference.h"
#include "backend/cpu/kernels/runs.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_cpu_moves_plainly(node, "Gather", 1) ||
           sn_cpu_moves_plainly(node, "GatherElements", 1) ||
           sn_cpu_moves_plainly(node, "GatherND", 1);
}

/* Inlined for each `size`, which makes the copy of one element a single move. */
static inline __attribute__((always_inline)) void
gather_sized(const sn_gather_args *args, const sn_cpu_cursor *start, int64_t count, int64_t size) {
    static const int64_t zero = 0;
    const sn_indexed *data = &args->data;
    char *output =
        (char *)args->output.data + sn_cpu_cursor_offset(start, args->output.strides) * size;
    int64_t first = sn_cpu_cursor_offset(start, data->tensor.strides);
    int64_t tuple = sn_cpu_cursor_offset(start, data->indices.strides);
    int64_t output_step = sn_last_stride(&args->output);
    int64_t data_step = sn_last_stride(&data->tensor);
    int64_t index_step = sn_last_stride(&data->indices);
    int64_t at = 0;
    if (index_step != 0 && data->lookup.length == 1 && data->indices.dtype == SNUG_INT64) {
        const int64_t *indices = (const int64_t *)data->indices.data + tuple;
        const char *source = (const char *)data->tensor.data + first * size;
        uint64_t end = (uint64_t)data->lookup.sizes[0];
        int64_t stride = data->lookup.strides[0];
        /* The usual case goes on until an index is negative or out of range. */
        for (; at < count && (uint64_t)indices[at * index_step] < end; at++) {
            memcpy(output + at * output_step * size,
                   source + (at * data_step + indices[at * index_step] * stride) * size,
                   (size_t)size);
        }
    }
    for (; at < count; at++) {
        int64_t offset = first + at * data_step;
        bool is_found = sn_look_up(&data->lookup, &data->indices, tuple + at * index_step, &offset);
        const char *from = is_found ? (char *)data->tensor.data + offset * size : (char *)&zero;
        if (index_step == 0) {
            const sn_copy_chunk run = {
                .to = output,
                .from = from,
                .rows = 1,
                .columns = count,
                .to_column = output_step,
                .from_column = is_found ? data_step : 0,
            };
            sn_cpu_copy_chunk(run, size);
            return;
        }
        memcpy(output + at * output_step * size, from, (size_t)size);
    }
}

static void gather_run(const void *context, const sn_cpu_cursor *start, int64_t count, int worker) {
    (void)worker;
    const sn_gather_args *args = context;
    switch (sn_element_size(args->output.dtype)) {
    case 8:
        gather_sized(args, start, count, 8);
        break;
    case 4:
        gather_sized(args, start, count, 4);
        break;
    case 2:
        gather_sized(args, start, count, 2);
        break;
    default:
        gather_sized(args, start, count, 1);
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_gather_args args;
    SN_TRY(SN_REFERENCE_ARGUMENTS(step, frame, gather, &args));
    double cost = sn_last_stride(&args.data.indices) == 0 ? 0.5 : 8;
    sn_cpu_each_run(frame->device, &args.output, INT64_MAX, cost, gather_run, &args);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_gather = {
    .name = "gather",
    .accepts = accepts,
    .launch = launch,
};
