/* MeanVarianceNormalization of float32, whose rows may lie along any axes. Sums are in double. */
#include "backend/cpu/kernels/runs.h"
#include "ops/norm/norm.h"
#include "ops/norm/rows.h"

enum {
    OUTPUT,
    INPUT
};

typedef struct normalization {
    sn_tensor starts[2]; /* of the rows */
    sn_tensor rows[2];
    double epsilon;
} normalization;

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "MeanVarianceNormalization") && sn_cpu_all_float32(node);
}

typedef struct averages {
    double distance, square; /* from a centre */
} averages;

static averages average_row(const sn_tensor *row, const float *start, double centre) {
    int last = row->rank - 1;
    int64_t step = row->strides[last];
    double distances = 0;
    double squares = 0;
    sn_cpu_cursor line = sn_cpu_cursor_at(row->dims, last, 0);
    for (int64_t left = sn_dims_product(row->dims, last); left > 0; left--) {
        const float *input = start + sn_cpu_cursor_offset(&line, row->strides);
#pragma omp simd reduction(+ : distances, squares)
        for (int64_t at = 0; at < row->dims[last]; at++) {
            double distance = input[at * step] - centre;
            distances += distance;
            squares += distance * distance;
        }
        sn_cpu_cursor_advance(&line);
    }
    double count = (double)sn_tensor_count(row);
    return (averages){distances / count, squares / count};
}

static void normalize_row(const normalization *job, float *output, const float *input) {
    const sn_tensor *rows = job->rows;
    double mean = average_row(&rows[INPUT], input, 0).distance;
    double factor = 1 / (sqrt(average_row(&rows[INPUT], input, mean).square) + job->epsilon);
    int last = rows->rank - 1;
    sn_cpu_cursor line = sn_cpu_cursor_at(rows->dims, last, 0);
    for (int64_t left = sn_dims_product(rows->dims, last); left > 0; left--) {
        float *to = output + sn_cpu_cursor_offset(&line, rows[OUTPUT].strides);
        const float *from = input + sn_cpu_cursor_offset(&line, rows[INPUT].strides);
        for (int64_t at = 0; at < rows->dims[last]; at++) {
            to[at * rows[OUTPUT].strides[last]] =
                (float)((from[at * rows[INPUT].strides[last]] - mean) * factor);
        }
        sn_cpu_cursor_advance(&line);
    }
}

static void normalize_run(const void *context, const sn_cpu_cursor *start, int64_t count,
                          int worker) {
    (void)count;
    (void)worker;
    const normalization *job = context;
    normalize_row(job, sn_floats_at(&job->starts[OUTPUT], start),
                  sn_floats_at(&job->starts[INPUT], start));
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const sn_tensor tensors[] = {sn_bind(frame, &step->outputs[0]),
                                 sn_bind(frame, &step->inputs[0])};
    unsigned axes = 0;
    SN_TRY(sn_mean_variance_axes(step->node, tensors->rank, &axes));
    normalization job = {.epsilon = sn_node_norm(step->node, tensors).epsilon};
    for (int index = OUTPUT; index <= INPUT; index++) {
        job.starts[index] = sn_tensor_pick_axes(&tensors[index], ~axes);
        job.rows[index] = sn_tensor_pick_axes(&tensors[index], axes);
    }
    sn_tensors_collapse(job.starts, SN_COUNT_OF(job.starts));
    sn_tensors_collapse(job.rows, SN_COUNT_OF(job.rows));
    sn_cpu_each_run(frame->device, job.starts, 1, 80 + 4 * (double)sn_tensor_count(job.rows),
                    normalize_run, &job);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_mean_variance = {
    .name = "mean_variance",
    .accepts = accepts,
    .launch = launch,
};
