/* A Resize that doubles a picture by repeating its pixels, and the 3 x 3 convolution after it,
 * become one ConvTranspose. Each window of the doubled picture covers only 2 x 2 distinct pixels,
 * so that takes four ninths of the arithmetic, and the doubled picture is never made. */
#include <math.h>
#include <string.h>

#include "ops/conv/epilogue.h"
#include "ops/elementwise/pointwise.h"
#include "ops/resize/request.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

enum {
    WEIGHTS = 1,
    TAPS = 3,
    MERGED_TAPS = 4,
};

/* With other counts of channels, the transposed convolution would be no faster. */
#define CHANNEL_MULTIPLE 32

/* A merged tap is the sum of up to four, and must fit float16. */
#define LARGEST_TAP 1.6e4

static bool repeats_each_pixel(const sn_resize_request *request) {
    const sn_resize_axis axis = {4, 8, 2, 0, 1, true, request->transform, request->rounding};
    bool repeats = request->mode == SN_RESIZE_NEAREST && request->policy == SN_ASPECT_STRETCH &&
                   request->transform != SN_RESIZE_ALIGN_CORNERS &&
                   request->transform != SN_RESIZE_TF_CROP_AND_RESIZE;
    for (int64_t at = 0; repeats && at < axis.output; at++) {
        repeats = sn_resize_nearest(&axis, at) == at / 2;
    }
    return repeats;
}

/* Scales, where they are given, decide the coordinates, and may differ from the sizes' ratios. */
static bool has_doubling_scales(const sn_node *resize, const sn_resize_request *request) {
    const sn_value *scales = sn_node_input(resize, SN_RESIZE_SCALES_INPUT);
    if (scales == NULL || (scales->is_constant && sn_type_count(&scales->type) == 0)) {
        return true;
    }
    bool doubles = scales->is_constant && sn_type_count(&scales->type) == request->count;
    for (int i = 0; doubles && i < request->count; i++) {
        const sn_tensor numbers = sn_constant_tensor(scales);
        doubles = sn_load_real(&numbers, i) == (request->axes[i] < 2 ? 1 : 2);
    }
    return doubles;
}

static bool has_doubled_shape(const sn_node *resize) {
    sn_type doubled = resize->inputs[0]->type;
    for (int axis = 2; axis < doubled.rank; axis++) {
        doubled.dims[axis] = sn_dim_mul(resize->graph->model->dims, doubled.dims[axis], 2);
    }
    return doubled.rank == 4 && doubled.dtype == resize->outputs[0]->type.dtype &&
           sn_type_same_shape(&doubled, &resize->outputs[0]->type);
}

static bool is_plain_conv(const sn_node *conv) {
    const sn_value *weights = conv->inputs[WEIGHTS];
    const sn_value *bias = sn_node_input(conv, SN_BIAS_INPUT);
    const sn_dim *dims = weights->type.dims;
    snug_dtype dtype = conv->outputs[0]->type.dtype;
    return sn_dtype_is_half(dtype) && conv->inputs[0]->type.dtype == dtype &&
           weights->is_constant && weights->type.rank == 4 && sn_type_count(&weights->type) > 0 &&
           dims[2] == TAPS && dims[3] == TAPS && (dims[0] | dims[1]) % CHANNEL_MULTIPLE == 0 &&
           (bias == NULL || bias->is_constant) && sn_node_input(conv, SN_RESIDUAL_INPUT) == NULL &&
           !sn_layer_has_tail(conv) && !conv->quantised && sn_node_int(conv, "group", 1) == 1 &&
           sn_all_within(conv, "strides", 1, 1) && sn_all_within(conv, "dilations", 1, 1) &&
           sn_node_int_at(conv, "pads", 0, 0) == 1 && sn_all_within(conv, "pads", 1, 1) &&
           strcmp(sn_node_string(conv, "auto_pad", "NOTSET"), "NOTSET") == 0;
}

/* A transposed convolution's taps run backwards, and each of the old ones joins two of them along
 * each axis. False if a tap is too large. */
static bool merge_taps(const sn_value *weights, float *merged) {
    const sn_tensor old = sn_constant_tensor(weights);
    bool fits = true;
    for (int64_t pair = 0; pair < old.dims[0] * old.dims[1]; pair++) {
        int64_t swapped = pair % old.dims[1] * old.dims[0] + pair / old.dims[1];
        float(*taps)[MERGED_TAPS] = (float(*)[MERGED_TAPS])merged + swapped * MERGED_TAPS;
        memset(taps, 0, MERGED_TAPS * sizeof *taps);
        for (int tap = 0; tap < TAPS * TAPS; tap++) {
            double weight = sn_load_real(&old, pair * TAPS * TAPS + tap);
            fits &= fabs(weight) < LARGEST_TAP;
            for (int copy = 0; copy < 4; copy++) {
                taps[TAPS - 1 - tap / TAPS + copy / 2][TAPS - 1 - tap % TAPS + copy % 2] +=
                    (float)weight;
            }
        }
    }
    return fits;
}

static snug_status make_transposed(sn_node *conv, const sn_node *resize) {
    const sn_value *weights = conv->inputs[WEIGHTS];
    const sn_dim *dims = weights->type.dims;
    const sn_type type = {SNUG_FLOAT32, 4, {dims[1], dims[0], MERGED_TAPS, MERGED_TAPS}};
    sn_value *inputs[] = {resize->inputs[0], NULL, sn_node_input(conv, SN_BIAS_INPUT)};
    SN_TRY(sn_graph_copy_constant(conv->graph, weights->name, &type, NULL, &inputs[WEIGHTS]));
    if (!merge_taps(weights, inputs[WEIGHTS]->data->data)) {
        return SNUG_OK;
    }
    static const int64_t strides[] = {2, 2};
    static const int64_t pads[] = {1, 1, 1, 1};
    sn_node *transposed = NULL;
    SN_TRY(sn_insert_node(conv, "ConvTranspose", inputs, SN_COUNT_OF(inputs), &transposed));
    SN_TRY(sn_node_set_attribute(transposed, "strides", SN_ATTRIBUTE_INTS, strides, 2));
    SN_TRY(sn_node_set_attribute(transposed, "pads", SN_ATTRIBUTE_INTS, pads, 4));
    SN_TRY(sn_node_set_activation(transposed, sn_node_activation(conv)));
    return sn_node_supersede(transposed, conv->outputs[0]);
}

snug_status sn_fuse_upsampled_conv(sn_node *node) {
    const sn_node *resize =
        sn_node_is(node, "Conv") ? sn_made_only_by(node->inputs[0], "Resize") : NULL;
    if (resize == NULL || !is_plain_conv(node) || !has_doubled_shape(resize)) {
        return SNUG_OK;
    }
    sn_resize_request request;
    SN_TRY(sn_resize_request_read(resize, 4, &request));
    bool doubles = repeats_each_pixel(&request) && has_doubling_scales(resize, &request);
    return doubles ? make_transposed(node, resize) : SNUG_OK;
}
