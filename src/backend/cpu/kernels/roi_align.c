/* RoiAlign on float32 with channels innermost, so that each sample is a run of vectors. */
#include "backend/cpu/kernels.h"
#include "ops/sample/sample.h"

typedef struct pooling {
    sn_tensor output;
    sn_tensor input;
    sn_regions regions;
} pooling;

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "RoiAlign") && node->inputs[0]->type.dtype == SNUG_FLOAT32;
}

static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    if (!sn_axis_is_contiguous(&step->inputs[0].tensor, 1)) {
        inputs[0] = SN_LAYOUT_CHANNELS_LAST;
    }
    outputs[0] = SN_LAYOUT_CHANNELS_LAST;
}

static void add_sample(const pooling *job, const float *picture, sn_straddle y, sn_straddle x,
                       float *result) {
    const int64_t *strides = job->input.strides;
    int64_t channels = job->input.dims[1];
    const float *a = picture + y.low * strides[2] + x.low * strides[3];
    const float *b = picture + y.low * strides[2] + x.high * strides[3];
    const float *c = picture + y.high * strides[2] + x.low * strides[3];
    const float *d = picture + y.high * strides[2] + x.high * strides[3];
    float a_weight = (1 - y.high_weight) * (1 - x.high_weight);
    float b_weight = (1 - y.high_weight) * x.high_weight;
    float c_weight = y.high_weight * (1 - x.high_weight);
    float d_weight = y.high_weight * x.high_weight;
    bool inside = y.inside && x.inside;
    if (job->regions.takes_max) {
        for (int64_t i = 0; i < channels; i++) {
            float upper = fmaxf(a_weight * a[i], b_weight * b[i]);
            float lower = fmaxf(c_weight * c[i], d_weight * d[i]);
            result[i] = fmaxf(result[i], inside ? fmaxf(upper, lower) : 0);
        }
    } else if (inside) {
#pragma omp simd
        for (int64_t i = 0; i < channels; i++) {
            result[i] += a_weight * a[i] + b_weight * b[i] + c_weight * c[i] + d_weight * d[i];
        }
    }
}

/* `at` is the bin's region, row and column. */
static void pool_bin(const pooling *job, const int64_t *at, float *result) {
    const sn_regions *regions = &job->regions;
    int64_t channels = job->input.dims[1];
    int64_t batch = 0;
    if (!sn_region_batch(regions, at[0], &batch)) {
        memset(result, 0, (size_t)channels * sizeof *result);
        return;
    }
    const float *picture = (const float *)job->input.data + batch * job->input.strides[0];
    const sn_bin rows = sn_region_bin(regions, at[0], 0, at[1]);
    const sn_bin columns = sn_region_bin(regions, at[0], 1, at[2]);
    float initial = sn_bin_initial(regions, &rows, &columns);
#pragma omp simd
    for (int64_t i = 0; i < channels; i++) {
        result[i] = initial;
    }
    for (int32_t i = rows.first; i < rows.end; i++) {
        const sn_straddle y = sn_bin_sample(&rows, i, regions->sizes[0]);
        for (int32_t j = columns.first; j < columns.end; j++) {
            add_sample(job, picture, y, sn_bin_sample(&columns, j, regions->sizes[1]), result);
        }
    }
    float factor = sn_bin_factor(regions, &rows, &columns);
#pragma omp simd
    for (int64_t i = 0; i < channels; i++) {
        result[i] *= factor;
    }
}

static void pool_bins(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const pooling *job = context;
    const sn_tensor bins = sn_tensor_pick_axes(&job->output, ~(1u << 1));
    sn_cpu_cursor cursor = sn_cpu_cursor_at(bins.dims, bins.rank, begin);
    for (int64_t bin = begin; bin < end; bin++, sn_cpu_cursor_advance(&cursor)) {
        pool_bin(job, cursor.at, (float *)bins.data + sn_cpu_cursor_offset(&cursor, bins.strides));
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_tensor inputs[3];
    for (size_t i = 0; i < SN_COUNT_OF(inputs); i++) {
        inputs[i] = sn_bind(frame, &step->inputs[i]);
    }
    pooling job = {sn_bind(frame, &step->outputs[0]), inputs[0],
                   sn_read_regions(step->node, inputs)};
    job.regions.fault = frame->fault;
    int64_t channels = job.output.dims[1];
    sn_cpu_parallel(frame->device, sn_tensor_count(&job.output) / channels,
                    200 + 5 * (double)channels, pool_bins, &job);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_roi_align = {
    .name = "roi_align",
    .accepts = accepts,
    .arrange = arrange,
    .launch = launch,
};
