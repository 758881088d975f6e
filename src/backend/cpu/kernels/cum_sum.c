/* CumSum of float32, summed in double. Several lines advance together, so that no sum waits for
 * the one before it. */
#include "backend/cpu/kernels/runs.h"

#define BLOCK_LINES 64
#define SCATTERED_LINES 4 /* if the lines are not neighbours in memory */

typedef struct prefix_sum {
    sn_lines lines;
    bool is_exclusive;
    bool is_reversed;
} prefix_sum;

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "CumSum") && sn_cpu_all_float32(node);
}

static void sum_run(const void *context, const sn_cpu_cursor *start, int64_t count, int worker) {
    (void)worker;
    const prefix_sum *job = context;
    const sn_lines *lines = &job->lines;
    int64_t input_pitch = sn_last_stride(&lines->input);
    int64_t output_pitch = sn_last_stride(&lines->output);
    const float *inputs = sn_floats_at(&lines->input, start);
    float *outputs = sn_floats_at(&lines->output, start);
    double sums[BLOCK_LINES] = {0};
    for (int64_t turn = 0; turn < lines->length; turn++) {
        int64_t at = job->is_reversed ? lines->length - 1 - turn : turn;
        const float *input = inputs + at * lines->input_step;
        float *output = outputs + at * lines->output_step;
        if (input_pitch == 1 && output_pitch == 1 && !job->is_exclusive) {
#pragma omp simd
            for (int64_t line = 0; line < count; line++) {
                sums[line] += input[line];
                output[line] = (float)sums[line];
            }
            continue;
        }
        for (int64_t line = 0; line < count; line++) {
            double before = sums[line];
            sums[line] += input[line * input_pitch];
            output[line * output_pitch] = (float)(job->is_exclusive ? before : sums[line]);
        }
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const sn_tensor input = sn_bind(frame, &step->inputs[0]);
    const sn_tensor output = sn_bind(frame, &step->outputs[0]);
    int axis = __builtin_ctz(sn_node_reduce_axes(step->node, input.rank, &step->inputs[1].tensor));
    const prefix_sum job = {
        .lines = sn_lines_along(&output, &input, axis),
        .is_exclusive = sn_node_int(step->node, "exclusive", 0) != 0,
        .is_reversed = sn_node_int(step->node, "reverse", 0) != 0,
    };
    int64_t together = sn_last_stride(&job.lines.input) == 1 ? BLOCK_LINES : SCATTERED_LINES;
    sn_cpu_each_run(frame->device, &job.lines.input, together, 3 * (double)job.lines.length,
                    sum_run, &job);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_cum_sum = {
    .name = "cum_sum",
    .accepts = accepts,
    .launch = launch,
};
