/* Finds the steps that run as an inverted bottleneck. */
#include "backend/cuda/fused/bottleneck.h"

#include "backend/cuda/common/attributes.h"
#include "backend/cuda/conv/filters.h"
#include "backend/cuda/fused/merging.h"
#include "backend/cuda/fused/steps.h"
#include "ops/fused/fused.h"

#define LEAST_OUTPUTS_ALONE (1 << 19)

static bool is_dense_picture(const sn_operand *operand) {
    return operand->tensor.rank == 4 && operand->alignment >= SN_PORT_ALIGNMENT &&
           sn_tensor_has_layout(&operand->tensor, SN_LAYOUT_CHANNELS_LAST) &&
           sn_cuda_has_small_count(operand);
}

static bool has_small_window(const sn_step *step) {
    const sn_window window = sn_cuda_step_window(step);
    bool fits = (window.kernel[0] == 3 || window.kernel[0] == 5) && window.strides[0] <= 2;
    for (int i = 0; i < 2; i++) {
        fits &= window.kernel[i] == window.kernel[0] && window.strides[i] == window.strides[0] &&
                window.dilations[i] == 1 && window.pads_begin[i] >= 0 &&
                window.pads_begin[i] <= window.kernel[0];
    }
    return fits;
}

/* Either an ExpandedDepthwise or a depthwise Conv. */
static bool describe_depthwise(const sn_merge_part *part, const sn_frame *frame,
                               sn_cuda_bottleneck_job *job) {
    const sn_step *step = &part->step;
    bool expands = sn_cuda_part_is(part, "ExpandedDepthwise");
    bool is_plain = sn_cuda_part_is(part, "Conv") && !sn_step_has_input(step, SN_RESIDUAL_INPUT) &&
                    sn_cuda_class_of(step->kernel) == &sn_cuda_depthwise_kernel;
    if ((!expands && !is_plain) || !sn_dtype_is_half(step->outputs[0].tensor.dtype) ||
        !is_dense_picture(step->inputs) || !is_dense_picture(step->outputs) ||
        step->outputs[0].tensor.dims[1] % SN_FUSED_MULTIPLE != 0 || !has_small_window(step)) {
        return false;
    }
    *job = (sn_cuda_bottleneck_job){.input = sn_cuda_input(step, frame, 0).data,
                                    .output = sn_cuda_output(step, frame).data};
    bool fits = sn_cuda_describe_fused_shape(step, &job->shape);
    if (expands) {
        job->depth = (int)step->inputs[0].tensor.dims[1];
        job->expansion =
            sn_cuda_fused_layer_at(step, frame, SN_EXPANSION, sn_cuda_inner_activation(step));
        job->depthwise = sn_cuda_fused_layer_at(step, frame, 1, sn_cuda_activation(step));
        job->filter_strides[0] = job->shape.window * job->shape.window;
        job->filter_strides[1] = 1;
        return fits && sn_cuda_fused_layers_fit(step);
    }
    job->depthwise.activation = sn_cuda_activation(step);
    job->filter_strides[0] = 1;
    job->filter_strides[1] = job->shape.channels;
    if (frame != NULL) {
        const sn_cuda_filters *filters = step->kernel->state;
        const char *image = frame->bases[SN_SPACE_WEIGHTS];
        job->depthwise.weights = image + filters->weights;
        job->depthwise.bias = (const float *)(image + filters->bias);
    }
    return fits;
}

/* True if the part after `writer` alone reads its output, just as that lies. */
static bool feeds_next(const sn_merge_part *writer) {
    return writer->lifetime == 1 && sn_part_reads(writer + 1, 0, writer);
}

static bool describe_projection(const sn_merge_part *part, const sn_frame *frame,
                                const sn_cuda_fused_shape *shape, sn_cuda_dense_layer *layer) {
    return feeds_next(part - 1) && sn_cuda_describe_dense_layer(part, frame, layer) &&
           layer->dtype == shape->dtype && layer->depth == shape->channels &&
           layer->input.pitch == shape->channels &&
           layer->rows == shape->images * shape->output_size[0] * shape->output_size[1];
}

/* The gated job lacks its sums. */
static bool describe_gating(const sn_merge_part *parts, const sn_frame *frame,
                            sn_cuda_bottleneck_job *job, sn_cuda_gated_projection_job *gated) {
    const sn_step *step = &parts[1].step;
    const int64_t *dims = parts[0].step.outputs[0].tensor.dims;
    if (!sn_cuda_part_is(&parts[1], "SqueezeExcite") || !feeds_next(parts) ||
        !is_dense_picture(step->inputs) || !sn_cuda_fused_layers_fit(step) ||
        memcmp(step->inputs[0].tensor.dims, dims, 4 * sizeof *dims) != 0) {
        return false;
    }
    *gated = (sn_cuda_gated_projection_job){
        .images = job->shape.images,
        .hidden = (int)step->inputs[SN_EXCITE_FIRST].tensor.dims[1],
        .first =
            sn_cuda_fused_layer_at(step, frame, SN_EXCITE_FIRST, sn_cuda_inner_activation(step)),
        .second = sn_cuda_fused_layer_at(step, frame, SN_EXCITE_SECOND, sn_cuda_activation(step)),
    };
    job->sums_tiles = true;
    bool fits = describe_projection(&parts[2], frame, &job->shape, &gated->projection);
    gated->projection.input.data = job->output;
    return fits;
}

typedef struct bottleneck_jobs {
    sn_cuda_bottleneck_job first;
    sn_cuda_gated_projection_job gated;
} bottleneck_jobs;

/* One part is the depthwise convolution alone. Two have a projection, and three a gated one. */
static bool describe_rest(const sn_merge_part *parts, int count, const sn_frame *frame,
                          bottleneck_jobs *jobs) {
    sn_cuda_bottleneck_job *job = &jobs->first;
    return (count != 2 || describe_projection(&parts[1], frame, &job->shape, &job->projection)) &&
           (count != 3 || describe_gating(parts, frame, job, &jobs->gated));
}

static snug_status launch_bottleneck(const sn_step *step, const sn_frame *frame) {
    const sn_merged *merged = step->state;
    bottleneck_jobs jobs;
    SN_TRY(sn_cuda_verdict(describe_depthwise(merged->parts, frame, &jobs.first) &&
                           describe_rest(merged->parts, merged->merge.count, frame, &jobs)));
    const sn_cuda_bottleneck_tiling tiling =
        sn_cuda_tile_bottleneck(&jobs.first, merged->merge.choice);
    jobs.gated.sums = jobs.first.sums = sn_workspace(frame, step);
    jobs.gated.tiles = tiling.tiles;
    SN_TRY(sn_cuda_bottleneck(frame->stream, &jobs.first, &tiling));
    if (!jobs.first.sums_tiles) {
        return SNUG_OK;
    }
    const sn_cuda_gated_tiling gated_tiling = sn_cuda_tile_gated_projection(&jobs.gated);
    return sn_cuda_gated_projection(frame->stream, &jobs.gated, &gated_tiling);
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    return sn_cuda_launch_merged(step, frame, launch_bottleneck);
}

/* Otherwise the step's own kernel is as fast. */
static bool pays_alone(const sn_merge_part *part, const sn_cuda_bottleneck_job *job) {
    return job->depth > 0 && sn_tensor_count(&part->step.outputs[0].tensor) >= LEAST_OUTPUTS_ALONE;
}

/* By the count of parts, less one. */
static const sn_kernel_class classes[] = {
    {.name = "expanded strips", .launch = launch},
    {.name = "bottleneck", .launch = launch},
    {.name = "gated bottleneck", .launch = launch},
};

/* The most tiles of the first `count` parts as one step, or 0 if they make none. */
static int try_parts(const sn_merge_part *parts, int count,
                     const sn_cuda_bottleneck_job *depthwise) {
    bottleneck_jobs jobs;
    jobs.first = *depthwise;
    if (!describe_rest(parts, count, NULL, &jobs) ||
        (count == 1 && !pays_alone(parts, depthwise))) {
        return 0;
    }
    int most_tiles = jobs.gated.tiles = sn_cuda_most_bottleneck_tiles(&jobs.first);
    return count != 3 || sn_cuda_gated_projection_pays(&jobs.gated) ? most_tiles : 0;
}

bool sn_cuda_merge_bottleneck(const sn_merge_part *parts, size_t count, sn_merge *merge) {
    sn_cuda_bottleneck_job depthwise;
    if (!describe_depthwise(parts, NULL, &depthwise)) {
        return false;
    }
    int taken = (int)SN_MIN(count, SN_COUNT_OF(classes));
    int most_tiles = try_parts(parts, taken, &depthwise);
    while (most_tiles == 0 && taken > 1) {
        most_tiles = try_parts(parts, --taken, &depthwise);
    }
    if (most_tiles == 0) {
        return false;
    }
    *merge = (sn_merge){
        .kind = &classes[taken - 1], .count = taken, .links = taken - 1, .choice = most_tiles};
    if (taken == 2) {
        merge->skipped = 1 << 0;
    } else if (taken == 3) {
        const sn_cuda_fused_shape *shape = &depthwise.shape;
        merge->skipped = 1 << 1;
        merge->in_place = 1 << 2;
        merge->workspace_size =
            (size_t)shape->images * (size_t)most_tiles * (size_t)shape->channels * sizeof(float);
    }
    return true;
}
