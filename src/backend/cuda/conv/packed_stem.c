/* The geometry and the weights of a stem. */
#include "backend/cuda/conv/packed_stem.h"

#include "backend/cuda/common/items.h"
#include "ops/conv/stem.h"
#include "ops/element.h"

#define LARGEST_BLOCK 64

/* Pixels are joined in ones, twos or fours, whichever divides the output's width, within limits
 * beyond which the zeros cost more than the wider pixels gain. */
#define JOININGS 3
#define MOST_JOINED_INPUT_BYTES 128
#define MOST_JOINED_OUTPUTS 256

typedef struct stem {
    int block;        /* as sn_cuda_pack_image takes it */
    int64_t channels; /* of a packed pixel */
    int64_t kernel[2];
    int joinings; /* there are weights for joining 1 << i pixels, for each i below this */
    size_t weights_offsets[JOININGS];
    size_t bias_offset; /* repeated for the widest joining */
} stem;

static bool is_stem(const sn_node *node) {
    const sn_value *weights = node->inputs[SN_ROLE_WEIGHTS];
    const sn_value *bias = sn_node_input(node, SN_ROLE_BIAS);
    snug_dtype dtype = node->inputs[SN_ROLE_INPUT]->type.dtype;
    return weights->is_constant && weights->type.rank == 4 && sn_type_count(&weights->type) > 0 &&
           weights->type.dims[1] <= SN_STEM_CHANNELS && sn_node_int(node, "group", 1) == 1 &&
           (bias == NULL || bias->is_constant) && node->inputs[SN_ROLE_INPUT]->type.rank == 4 &&
           (dtype == SNUG_FLOAT32 || dtype == node->outputs[0]->type.dtype);
}

static stem choose_shape(const sn_kernel *kernel, const sn_window *window,
                         const sn_tensor *filters) {
    snug_dtype dtype = kernel->node->outputs[0]->type.dtype;
    int64_t size = (int64_t)snug_dtype_size(dtype);
    int64_t stride = window->strides[1];
    bool is_dense = window->dilations[0] == 1 && window->dilations[1] == 1;
    bool has_blocks = is_dense && window->strides[0] == stride && stride <= LARGEST_BLOCK &&
                      stride <= SN_MIN(window->kernel[0], window->kernel[1]);
    int64_t block = has_blocks ? stride : 1;
    int64_t vector = SN_LIBRARY_ALIGNMENT / size;
    stem shape = {
        .block = (int)block,
        .channels = sn_divide_up(block * block * filters->dims[1], vector) * vector,
        .kernel = {sn_divide_up(window->kernel[0], block), sn_divide_up(window->kernel[1], block)},
        .joinings = 1,
    };
    bool has_tensor_cores = !sn_cuda_is_strict(kernel, dtype);
    bool joins = has_tensor_cores && has_blocks && shape.kernel[1] > 1;
    while (joins && shape.joinings < JOININGS &&
           (shape.channels * size) << shape.joinings <= MOST_JOINED_INPUT_BYTES &&
           filters->dims[0] << shape.joinings <= MOST_JOINED_OUTPUTS) {
        shape.joinings++;
    }
    return shape;
}

/* In joined pixels. The last of the joined outputs reaches furthest. */
static int64_t joined_kernel_width(const stem *self, int64_t joined) {
    return sn_divide_up(self->kernel[1] + joined - 1, joined);
}

static snug_status add_constant(sn_weights *weights, const sn_type *type, size_t *offset,
                                sn_tensor *packed) {
    size_t size = 0;
    SN_TRY(sn_type_bytes(type, &size));
    *packed = sn_tensor_dense(type, SN_LAYOUT_ROW_MAJOR, NULL);
    return weights->add(weights, size, offset, &packed->data);
}

static snug_status pack_filters(stem *self, int joining, const sn_tensor *filters, snug_dtype dtype,
                                sn_weights *weights) {
    int64_t joined = (int64_t)1 << joining;
    const sn_type type = {
        .dtype = dtype,
        .rank = 5,
        .dims = {joined, filters->dims[0], self->kernel[0],
                 joined_kernel_width(self, joined) * joined, self->channels},
    };
    sn_tensor packed;
    SN_TRY(add_constant(weights, &type, &self->weights_offsets[joining], &packed));
    int64_t count = sn_tensor_count(filters);
    int64_t block = self->block;
    for (int64_t index = 0; index < count; index++) {
        int64_t at[SN_MAX_RANK] = {0};
        sn_unravel(filters, index, at);
        int64_t channel = (at[2] % block * block + at[3] % block) * filters->dims[1] + at[1];
        for (int64_t pixel = 0; pixel < joined; pixel++) {
            const int64_t to[SN_MAX_RANK] = {pixel, at[0], at[2] / block, pixel + at[3] / block,
                                             channel};
            sn_move(&packed, sn_locate(&packed, to), filters, index);
        }
    }
    return SNUG_OK;
}

static snug_status pack_bias(stem *self, const sn_value *bias, snug_dtype dtype,
                             sn_weights *weights) {
    const sn_tensor original = sn_tensor_dense(&bias->type, SN_LAYOUT_ROW_MAJOR, bias->data->data);
    int64_t count = sn_tensor_count(&original);
    const sn_type type = {.dtype = dtype, .rank = 1, .dims = {count << (self->joinings - 1)}};
    sn_tensor packed;
    SN_TRY(add_constant(weights, &type, &self->bias_offset, &packed));
    for (int64_t index = 0; index < type.dims[0]; index++) {
        sn_move(&packed, index, &original, index % count);
    }
    return SNUG_OK;
}

snug_status sn_stem_prepare(sn_kernel *kernel, sn_weights *weights) {
    const sn_node *node = kernel->node;
    if (!is_stem(node)) {
        return SNUG_OK;
    }
    const sn_value *constant = node->inputs[SN_ROLE_WEIGHTS];
    const sn_tensor filters =
        sn_tensor_dense(&constant->type, SN_LAYOUT_ROW_MAJOR, constant->data->data);
    /* Only the pads depend on the input, so the weights can stand in for it. */
    const sn_window window = sn_node_window(node, &filters, &filters);
    if (window.rank != 2) {
        return SNUG_OK;
    }
    stem *self = kernel->state = sn_alloc(1, sizeof *self);
    if (self == NULL) {
        return sn_fail_host_memory();
    }
    *self = choose_shape(kernel, &window, &filters);
    kernel->packing[SN_ROLE_WEIGHTS].is_private = true;
    kernel->packing[SN_ROLE_BIAS].is_private = true;
    snug_dtype dtype = node->outputs[0]->type.dtype;
    for (int joining = 0; joining < self->joinings; joining++) {
        SN_TRY(pack_filters(self, joining, &filters, dtype, weights));
    }
    const sn_value *bias = sn_node_input(node, SN_ROLE_BIAS);
    return bias != NULL ? pack_bias(self, bias, dtype, weights) : SNUG_OK;
}

snug_status sn_stem_plan(const sn_step *step, sn_layer *layer) {
    const stem *self = step->kernel->state;
    sn_convolution *convolution = &layer->problem.convolution;
    sn_convolution_axis *axes = convolution->axes;
    layer->image = (sn_cuda_pack_image_args){
        .input = step->inputs[SN_ROLE_INPUT].tensor,
        .dtype = layer->problem.dtype,
        .channels = self->channels,
        .top = axes[0].pad_begin,
        .left = axes[1].pad_begin,
        .block = self->block,
    };
    int joining = self->joinings - 1;
    while (axes[1].output % ((int64_t)1 << joining) != 0) {
        joining--;
    }
    int64_t joined = (int64_t)1 << joining;
    convolution->input_channels = self->channels * joined;
    convolution->output_channels *= joined;
    axes[1].output /= joined;
    axes[0].kernel = self->kernel[0];
    axes[1].kernel = joined_kernel_width(self, joined);
    for (sn_convolution_axis *axis = axes; axis < axes + 2; axis++) {
        axis->stride /= self->block;
        axis->input = (axis->output - 1) * axis->stride + (axis->kernel - 1) * axis->dilation + 1;
        axis->pad_begin = 0;
        axis->pad_end = 0;
    }
    layer->image.height = axes[0].input;
    layer->image.width = axes[1].input * joined;
    layer->feeds[SN_ROLE_WEIGHTS].kind = SN_FEED_PRIVATE;
    layer->feeds[SN_ROLE_WEIGHTS].offset = self->weights_offsets[joining];
    if (layer->problem.has_bias) {
        layer->feeds[SN_ROLE_BIAS].kind = SN_FEED_PRIVATE;
        layer->feeds[SN_ROLE_BIAS].offset = self->bias_offset;
    }
    return sn_layer_feed_image(layer);
}
