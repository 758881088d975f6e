/* The kernel class of Conv and ConvTranspose. It computes in the output's dtype. */
#include "backend/cuda/autotune/layers.h"
#include "backend/cuda/common/attributes.h"
#include "backend/cuda/conv/packed_stem.h"
#include "backend/cuda/libraries/cudnn.h"

static bool is_transposed(const sn_node *node) {
    return sn_node_is(node, "ConvTranspose");
}

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return (sn_node_is(node, "Conv") || is_transposed(node)) && sn_layer_dtypes_suit(node);
}

/* True if our GEMM kernels will read and write slices of a concatenation unaided. */
static bool takes_gaps(const sn_kernel *kernel) {
    const sn_node *node = kernel->node;
    const sn_type *output = &node->outputs[0]->type;
    return output->rank == 4 && !is_transposed(node) && kernel->state == NULL &&
           !sn_cuda_is_strict(kernel, output->dtype);
}

static snug_status prepare(sn_kernel *kernel, sn_weights *weights) {
    sn_layer_prepare(kernel, kernel->node->outputs[0]->type.dtype, SN_LAYOUT_CHANNELS_LAST);
    SN_TRY(is_transposed(kernel->node) ? SNUG_OK : sn_stem_prepare(kernel, weights));
    kernel->strided_output = takes_gaps(kernel);
    return SNUG_OK;
}

static void release(sn_kernel *kernel) {
    sn_free(kernel->state);
}

/* The elements between the pixels of a picture that is a slice of the channels of a wider one, or 0
 * unless they lie evenly apart, each aligned. */
static int64_t gap_of(const sn_operand *operand) {
    const sn_tensor *slice = &operand->tensor;
    if (slice->rank != 4 || sn_tensor_has_layout(slice, SN_LAYOUT_CHANNELS_LAST)) {
        return 0;
    }
    sn_type type = sn_tensor_type(slice);
    type.dims[1] = slice->strides[slice->dims[3] > 1 ? 3 : slice->dims[2] > 1 ? 2 : 0];
    bool fits = type.dims[1] > slice->dims[1] && operand->alignment >= SN_LIBRARY_ALIGNMENT &&
                (size_t)type.dims[1] * snug_dtype_size(type.dtype) % SN_LIBRARY_ALIGNMENT == 0;
    const sn_tensor whole = sn_tensor_dense(&type, SN_LAYOUT_CHANNELS_LAST, NULL);
    for (int axis = 0; axis < slice->rank && fits; axis++) {
        fits = slice->dims[axis] == 1 || slice->strides[axis] == whole.strides[axis];
    }
    return fits ? type.dims[1] - slice->dims[1] : 0;
}

/* The same for an input that the layer can read as it lies. */
static int64_t input_gap(const sn_step *step, sn_role role) {
    bool is_read = step->kernel->strided_output && role != SN_ROLE_WEIGHTS &&
                   sn_step_has_input(step, (int)role) &&
                   step->inputs[role].tensor.dtype == step->outputs[0].tensor.dtype;
    return is_read ? gap_of(&step->inputs[role]) : 0;
}

static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    bool is_stem = step->kernel->state != NULL;
    for (int i = is_stem ? SN_ROLE_RESIDUAL : 0; i < SN_MIN(step->input_count, SN_ROLE_OUTPUT);
         i++) {
        inputs[i] = input_gap(step, (sn_role)i) > 0 ? SN_LAYOUT_ANY : SN_LAYOUT_CHANNELS_LAST;
    }
    outputs[0] = SN_LAYOUT_CHANNELS_LAST;
}

/* The end pad only decides the size of the result, and more engines take one that equals the pad
 * at the beginning. A transposed convolution is judged as the convolution that it undoes. */
static void settle_end_pad(sn_convolution_axis *axis, bool transposed) {
    int64_t wide = transposed ? axis->output : axis->input;
    int64_t narrow = transposed ? axis->input : axis->output;
    int64_t slack = wide + 2 * axis->pad_begin - (axis->kernel - 1) * axis->dilation - 1;
    bool fits = slack >= 0 && slack / axis->stride + 1 == narrow;
    axis->pad_end = fits ? axis->pad_begin : SN_MAX(axis->pad_end, 0);
}

/* One spatial axis becomes two. */
static sn_convolution pose(const sn_step *step) {
    const sn_tensor *input = &step->inputs[SN_ROLE_INPUT].tensor;
    const sn_tensor *output = &step->outputs[0].tensor;
    const sn_window window = sn_cuda_step_window(step);
    sn_convolution convolution = {
        .rank = SN_MAX(window.rank, 2),
        .is_transposed = is_transposed(step->node),
        .batch = input->dims[0],
        .input_channels = input->dims[1],
        .output_channels = output->dims[1],
        .groups = window.groups,
        .axes = {{.input = 1, .output = 1, .kernel = 1, .stride = 1, .dilation = 1}},
    };
    for (int i = 0; i < window.rank; i++) {
        sn_convolution_axis *axis = &convolution.axes[convolution.rank - window.rank + i];
        *axis = (sn_convolution_axis){
            .input = input->dims[2 + i],
            .output = output->dims[2 + i],
            .kernel = window.kernel[i],
            .stride = window.strides[i],
            .dilation = window.kernel[i] > 1 ? window.dilations[i] : 1,
            .pad_begin = window.pads_begin[i],
            .pad_end = window.pads_end[i],
        };
        settle_end_pad(axis, convolution.is_transposed);
    }
    return convolution;
}

/* A convolution that looks at one pixel at a time is a GEMM of pixels and weights. */
static void pose_as_gemm(sn_problem *problem) {
    const sn_convolution *convolution = &problem->convolution;
    bool is_gemm = convolution->groups == 1;
    for (int i = 0; i < convolution->rank; i++) {
        const sn_convolution_axis *axis = &convolution->axes[i];
        is_gemm &= axis->kernel == 1 && axis->stride == 1 && axis->pad_begin == 0 &&
                   axis->input == axis->output;
    }
    if (!is_gemm) {
        return;
    }
    int64_t depth = convolution->input_channels;
    int64_t columns = convolution->output_channels;
    problem->gemm = (sn_gemm_problem){
        .batch = 1,
        .rows = sn_problem_rows(problem),
        .columns = columns,
        .depth = depth,
        .left = {.alignment = SN_LIBRARY_ALIGNMENT, .pitch = depth + problem->gaps[SN_ROLE_INPUT]},
        .right = {.is_column_major = !convolution->is_transposed,
                  .alignment = SN_LIBRARY_ALIGNMENT,
                  .pitch = convolution->is_transposed ? columns : depth},
    };
}

static bool can_pad_by_copy(const sn_layer *layer) {
    const sn_convolution *convolution = &layer->problem.convolution;
    const sn_convolution_axis *axes = convolution->axes;
    return convolution->rank == 2 && !convolution->is_transposed &&
           layer->feeds[SN_ROLE_INPUT].kind == SN_FEED_DIRECT &&
           (axes[0].pad_begin | axes[0].pad_end | axes[1].pad_begin | axes[1].pad_end) != 0;
}

/* For pads that cuDNN declines. */
static snug_status pad_by_copy(sn_layer *layer) {
    sn_convolution *convolution = &layer->problem.convolution;
    sn_convolution_axis *axes = convolution->axes;
    layer->image = (sn_cuda_pack_image_args){
        .input = sn_convolution_tensor(&layer->problem, SN_ROLE_INPUT),
        .dtype = layer->problem.dtype,
        .channels = convolution->input_channels,
        .top = axes[0].pad_begin,
        .left = axes[1].pad_begin,
        .block = 1,
    };
    for (int i = 0; i < 2; i++) {
        axes[i].input += axes[i].pad_begin + axes[i].pad_end;
        axes[i].pad_begin = 0;
        axes[i].pad_end = 0;
    }
    layer->image.height = axes[0].input;
    layer->image.width = axes[1].input;
    return sn_layer_feed_image(layer);
}

/* The variant keeps the reason why cuDNN declined. */
static snug_status end_with_reference(sn_step *step, sn_layer *layer) {
    const sn_algorithm_search search = {.solver = SN_SOLVER_REFERENCE};
    sn_algorithms found = {0};
    snug_status status =
        sn_find_algorithms(sn_cuda(step->kernel->device), &layer->problem, &search, &found);
    if (status == SNUG_OK) {
        layer->algorithm = sn_algorithm_retain(found.items[0]);
        status = sn_layer_end(step, sn_message_buffer());
    }
    sn_algorithms_release(&found);
    return status;
}

/* Feeds the tensors that have gaps as they lie if `keeps_gaps`, and otherwise through copies. */
static snug_status feed(const sn_step *step, bool keeps_gaps) {
    sn_layer *layer = step->state;
    const sn_tensor *output = &step->outputs[0].tensor;
    int64_t *gaps = layer->problem.gaps;
    bool is_stem = step->kernel->state != NULL;
    for (sn_role role = is_stem ? SN_ROLE_RESIDUAL : 0; role < SN_ROLE_OUTPUT; role++) {
        gaps[role] = keeps_gaps ? input_gap(step, role) : 0;
        if (gaps[role] == 0 && layer->feeds[role].kind == SN_FEED_DIRECT) {
            SN_TRY(sn_layer_feed_as(step, role, output->dtype, SN_LAYOUT_CHANNELS_LAST));
        }
    }
    gaps[SN_ROLE_OUTPUT] = keeps_gaps ? gap_of(&step->outputs[0]) : 0;
    if (gaps[SN_ROLE_OUTPUT] == 0 && layer->feeds[SN_ROLE_OUTPUT].kind == SN_FEED_DIRECT &&
        !sn_tensor_has_layout(output, SN_LAYOUT_CHANNELS_LAST)) {
        SN_TRY(sn_layer_feed_copy(layer, SN_ROLE_OUTPUT, output, output->dtype,
                                  SN_LAYOUT_CHANNELS_LAST));
    }
    pose_as_gemm(&layer->problem);
    return SNUG_OK;
}

static snug_status choose(const sn_step *step, sn_layer *layer) {
    const int64_t *gaps = layer->problem.gaps;
    SN_TRY(feed(step, true));
    snug_status status = sn_layer_choose(step);
    if (status == SNUG_UNSUPPORTED &&
        (gaps[SN_ROLE_INPUT] | gaps[SN_ROLE_RESIDUAL] | gaps[SN_ROLE_OUTPUT]) != 0) {
        SN_TRY(feed(step, false));
        status = sn_layer_choose(step);
    }
    if (status != SNUG_UNSUPPORTED || !can_pad_by_copy(layer)) {
        return status;
    }
    SN_TRY(pad_by_copy(layer));
    return sn_layer_choose(step);
}

static snug_status plan(sn_step *step) {
    if (step->outputs[0].tensor.rank > 2 + SN_LIBRARY_SPATIAL_RANK) {
        return sn_fail(SNUG_UNSUPPORTED, "cuDNN takes at most three spatial axes");
    }
    sn_layer *layer = sn_layer_begin(step, step->outputs[0].tensor.dtype);
    layer->problem.convolution = pose(step);
    if (step->kernel->state != NULL) {
        SN_TRY(sn_stem_plan(step, layer));
    }
    snug_status status = choose(step, layer);
    if (status == SNUG_UNSUPPORTED) {
        return end_with_reference(step, layer);
    }
    return status == SNUG_OK ? sn_layer_end(step, NULL) : status;
}

/* cudnnCreate has the driver compile some PTX, which blocks every launch meanwhile. */
static void ready_tuning(const sn_kernel *kernel) {
    sn_cuda_device *device = sn_cuda(kernel->device);
    if (sn_cudnn_open(device) != SNUG_OK) {
        sn_cuda_warn(device, SN_CUDA_WARN_OF_CUDNN,
                     "convolutions are tuned among Snug's own kernels alone, and may be slower");
    }
}

const sn_kernel_class sn_cuda_convolution_layer = {
    .name = "convolution",
    .accepts = accepts,
    .prepare = prepare,
    .release = release,
    .arrange = arrange,
    .plan = plan,
    .release_step = sn_layer_release_step,
    .step_state_size = sizeof(sn_layer),
    .launch = sn_layer_launch,
    .tune = sn_layer_tune,
    .ready_tuning = ready_tuning,
};
