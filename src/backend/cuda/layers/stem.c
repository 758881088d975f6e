/* The geometry and the weights of a stem. */
#include "backend/cuda/layers/stem.h"

#include "ops/conv/window.h"
#include "ops/element.h"

#define MOST_CHANNELS 4

/* Beyond this, the zeros that folding adds could outweigh the rest. */
#define LARGEST_FOLD 32

static int64_t divide_up(int64_t count, int64_t divisor) {
    return (count + divisor - 1) / divisor;
}

static bool is_stem(const sn_node *node) {
    const sn_value *weights = node->inputs[SN_ROLE_WEIGHTS];
    snug_dtype dtype = node->inputs[SN_ROLE_INPUT]->type.dtype;
    return weights->is_constant && weights->type.rank == 4 && sn_type_count(&weights->type) > 0 &&
           weights->type.dims[1] <= MOST_CHANNELS && sn_node_int(node, "group", 1) == 1 &&
           node->inputs[SN_ROLE_INPUT]->type.rank == 4 &&
           (dtype == SNUG_FLOAT32 || dtype == node->outputs[0]->type.dtype);
}

static sn_stem choose_shape(const sn_window *window, int64_t channels, snug_dtype dtype) {
    int64_t vector = SN_LIBRARY_ALIGNMENT / (int64_t)snug_dtype_size(dtype);
    bool is_dense = window->dilations[0] == 1 && window->dilations[1] == 1;
    sn_stem stem = {.block = 1, .channels = vector, .fold = 1};
    if (is_dense && window->strides[0] == 2 && window->strides[1] == 2) {
        stem.block = 2;
        stem.channels = divide_up(4 * channels, vector) * vector;
    } else if (is_dense && window->strides[1] % 2 == 0 && window->strides[1] <= LARGEST_FOLD) {
        stem.channels = MOST_CHANNELS;
        stem.fold = window->strides[1];
    }
    stem.kernel[0] = divide_up(window->kernel[0], stem.block);
    stem.kernel[1] = divide_up(window->kernel[1], stem.block * stem.fold);
    return stem;
}

/* `packed` is [filters, rows, packed pixels, channels]. */
static void regroup(const sn_stem *stem, const sn_tensor *original, const sn_tensor *packed) {
    int64_t count = sn_tensor_count(original);
    int64_t block = stem->block;
    for (int64_t index = 0; index < count; index++) {
        int64_t at[SN_MAX_RANK] = {0};
        sn_unravel(original, index, at);
        int64_t corner = at[2] % block * block + at[3] % block;
        const int64_t to[SN_MAX_RANK] = {at[0], at[2] / block, at[3] / block,
                                         corner * original->dims[1] + at[1]};
        sn_move(packed, sn_locate(packed, to), original, index);
    }
}

snug_status sn_stem_prepare(sn_kernel *kernel, sn_weights *weights) {
    const sn_node *node = kernel->node;
    if (!is_stem(node)) {
        return SNUG_OK;
    }
    const sn_value *constant = node->inputs[SN_ROLE_WEIGHTS];
    const sn_tensor original =
        sn_tensor_dense(&constant->type, SN_LAYOUT_ROW_MAJOR, constant->data->data);
    /* Only the pads depend on the input, so the weights can stand in for it. */
    const sn_window window = sn_node_window(node, &original, &original);
    if (window.rank != 2) {
        return SNUG_OK;
    }
    sn_stem *stem = kernel->state = sn_alloc(1, sizeof *stem);
    if (stem == NULL) {
        return sn_fail_host_memory();
    }
    snug_dtype dtype = node->outputs[0]->type.dtype;
    *stem = choose_shape(&window, original.dims[1], dtype);
    const sn_type type = {
        .dtype = dtype,
        .rank = 4,
        .dims = {original.dims[0], stem->kernel[0], stem->kernel[1] * stem->fold, stem->channels},
    };
    size_t size = 0;
    SN_TRY(sn_type_bytes(&type, &size));
    sn_tensor packed = sn_tensor_dense(&type, SN_LAYOUT_ROW_MAJOR, NULL);
    SN_TRY(weights->add(weights, size, &stem->weights_offset, &packed.data));
    regroup(stem, &original, &packed);
    kernel->packing[SN_ROLE_WEIGHTS].is_private = true;
    return SNUG_OK;
}

snug_status sn_stem_plan(const sn_step *step, sn_layer *layer) {
    const sn_stem *stem = step->kernel->state;
    sn_convolution *convolution = &layer->problem.convolution;
    sn_convolution_axis *axes = convolution->axes;
    layer->image = (sn_cuda_pack_image_args){
        .input = step->inputs[SN_ROLE_INPUT].tensor,
        .dtype = layer->problem.dtype,
        .channels = stem->channels,
        .top = axes[0].pad_begin,
        .left = axes[1].pad_begin,
        .block = stem->block,
    };
    for (int i = 0; i < 2; i++) {
        sn_convolution_axis *axis = &axes[i];
        axis->kernel = stem->kernel[i];
        axis->stride /= stem->block * (i == 1 ? stem->fold : 1);
        axis->input = (axis->output - 1) * axis->stride + (axis->kernel - 1) * axis->dilation + 1;
        axis->pad_begin = 0;
        axis->pad_end = 0;
    }
    convolution->input_channels = stem->channels * stem->fold;
    layer->image.height = axes[0].input;
    layer->image.width = axes[1].input * stem->fold;
    layer->feeds[SN_ROLE_WEIGHTS] = (sn_feed){SN_FEED_PRIVATE, stem->weights_offset, NULL};
    return sn_layer_feed_image(layer);
}
