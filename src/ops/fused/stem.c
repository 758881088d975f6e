/* Stem: a network's first convolution, with its pool and its quantiser. */
#include "ops/conv/stem.h"

#include <string.h>

#include "ops/conv/epilogue.h"
#include "ops/conv/geometry.h"
#include "ops/elements.h"
#include "ops/elementwise/pointwise.h"
#include "ops/expect.h"
#include "ops/quantize/layer.h"
#include "ops/region.h"

#define LARGEST_WINDOW 7
#define FILTER_MULTIPLE 8

#define POOL_ATTRIBUTES                                                                            \
    "pool_auto_pad:s pool_kernel_shape:I pool_pads:I pool_strides:I pool_ceil_mode:i "             \
    "pool_may_overhang:i"
#define POOL_ATTRIBUTE_COUNT 6

static bool all_at_most(const sn_node *node, const char *name, int64_t most) {
    size_t count = 0;
    const int64_t *items = sn_node_ints(node, name, &count);
    return count == 0 || (count == 2 && SN_MAX(items[0], items[1]) <= most);
}

bool sn_is_simple_stem(const sn_node *conv) {
    if (!sn_node_is(conv, "Conv")) {
        return false;
    }
    const sn_type *input = &conv->inputs[0]->type;
    const sn_type *filters = &conv->inputs[1]->type;
    const sn_value *bias = sn_node_input(conv, SN_BIAS_INPUT);
    snug_dtype dtype = conv->outputs[0]->type.dtype;
    return sn_dtype_is_half(dtype) && (input->dtype == dtype || input->dtype == SNUG_FLOAT32) &&
           input->rank == 4 && conv->inputs[1]->is_constant && sn_type_count(filters) > 0 &&
           filters->dims[0] % FILTER_MULTIPLE == 0 && filters->dims[1] <= SN_STEM_CHANNELS &&
           SN_MAX(filters->dims[2], filters->dims[3]) <= LARGEST_WINDOW &&
           all_at_most(conv, "strides", 2) && all_at_most(conv, "dilations", 1) &&
           sn_node_int(conv, "group", 1) == 1 && (bias == NULL || bias->is_constant) &&
           sn_node_input(conv, SN_RESIDUAL_INPUT) == NULL;
}

bool sn_stem_has_pool(const sn_node *node) {
    return sn_node_attribute(node, SN_STEM_POOL_PREFIX "kernel_shape") != NULL;
}

snug_dtype sn_stem_dtype(const sn_node *node) {
    return (snug_dtype)sn_node_int(node, "result_dtype", node->inputs[0]->type.dtype);
}

sn_coding sn_stem_coding(const sn_node *node) {
    return sn_node_quantized_epilogue(node).output;
}

/* The node with the pool's attributes alone, under their own names, for the rules of windows. */
typedef struct pool_view {
    sn_node node;
    sn_attribute attributes[POOL_ATTRIBUTE_COUNT];
} pool_view;

static const sn_node *view_as_pool(const sn_node *node, pool_view *view) {
    const size_t prefix = strlen(SN_STEM_POOL_PREFIX);
    view->node = *node;
    view->node.input_count = 1;
    view->node.attributes = NULL;
    sn_attribute *vacant = view->attributes;
    for (const sn_attribute *at = node->attributes;
         at != NULL && vacant < view->attributes + POOL_ATTRIBUTE_COUNT; at = at->next) {
        if (strncmp(at->name, SN_STEM_POOL_PREFIX, prefix) == 0) {
            *vacant = *at;
            vacant->name += prefix;
            vacant->next = view->node.attributes;
            view->node.attributes = vacant++;
        }
    }
    return &view->node;
}

sn_stem_pool sn_stem_pool_of(const sn_node *node, const sn_tensor *input, const sn_window *window) {
    sn_type type = {sn_stem_dtype(node), 4, {input->dims[0], node->inputs[1]->type.dims[0]}};
    for (int axis = 0; axis < 2; axis++) {
        int64_t padded = input->dims[2 + axis] + window->pads_begin[axis] + window->pads_end[axis];
        int64_t stride = window->strides[axis];
        type.dims[2 + axis] = (padded - window->kernel[axis] + stride) / stride;
    }
    sn_stem_pool pool = {
        .input = sn_tensor_dense(&type, SN_LAYOUT_CHANNELS_LAST, NULL),
        .window = {.rank = 2, .kernel = {1, 1}, .strides = {1, 1}, .dilations = {1, 1}},
    };
    if (sn_stem_has_pool(node)) {
        pool_view view;
        pool.window = sn_node_window(view_as_pool(node, &view), &pool.input, NULL);
    }
    return pool;
}

static snug_status stem_dtypes(const sn_infer *infer) {
    SN_TRY(sn_dtypes_real(infer));
    sn_code_format format = sn_stem_coding(infer->node).format;
    infer->outputs[0].dtype =
        format != SN_FORMAT_NONE ? sn_format_dtype(format) : sn_stem_dtype(infer->node);
    return SNUG_OK;
}

static snug_status stem_shapes(const sn_infer *infer) {
    SN_TRY(sn_infer_convolution(infer));
    if (!sn_stem_has_pool(infer->node)) {
        return SNUG_OK;
    }
    pool_view view;
    const sn_fact convolved = {.type = infer->outputs[0]};
    const sn_infer pooling = {view_as_pool(infer->node, &view), infer->dims, &convolved,
                              infer->outputs};
    return sn_infer_window(&pooling, NULL);
}

static sn_stem_pool pool_of_inputs(const sn_node *node, const sn_tensor *inputs) {
    const sn_window window = sn_node_window(node, &inputs[0], &inputs[1]);
    return sn_stem_pool_of(node, &inputs[0], &window);
}

static bool map_stem(const sn_node *node, const sn_tensor *inputs, sn_row_map *map) {
    bool maps = sn_window_region.map_rows(node, inputs, map);
    const sn_window pool = pool_of_inputs(node, inputs).window;
    map->before += pool.pads_begin[0] * map->input_step;
    map->after += (pool.kernel[0] - pool.pads_begin[0] - pool.strides[0]) * map->input_step;
    map->input_step *= pool.strides[0];
    return maps;
}

/* Room for the convolution's result, and then for the pool's. */
static size_t stem_workspace(const sn_call *call) {
    const sn_tensor convolved = pool_of_inputs(call->node, call->inputs).input;
    size_t elements = (size_t)sn_tensor_count(&convolved) + (size_t)sn_tensor_count(call->outputs);
    size_t size = 0;
    return __builtin_mul_overflow(elements, snug_dtype_size(convolved.dtype), &size) ? SIZE_MAX
                                                                                     : size;
}

static snug_status run_stem(const sn_call *call) {
    sn_stem_pool pool = pool_of_inputs(call->node, call->inputs);
    pool.input.data = call->workspace;
    const sn_conv_args convolution = {
        .output = pool.input,
        .input = call->inputs[0],
        .weights = call->inputs[1],
        .bias = sn_input_or_absent(call, SN_BIAS_INPUT),
        .window = sn_node_window(call->node, &call->inputs[0], &call->inputs[1]),
        .activation = sn_node_activation(call->node),
    };
    int64_t convolved = sn_tensor_count(&convolution.output);
    SN_TRY(SN_LAUNCH(call, conv, &convolution, convolved));

    sn_type pooled = sn_tensor_type(&call->outputs[0]);
    pooled.dtype = pool.input.dtype;
    char *rest = (char *)call->workspace + (size_t)convolved * snug_dtype_size(pooled.dtype);
    const sn_pool_args pooling = {
        .output = sn_tensor_dense(&pooled, SN_LAYOUT_CHANNELS_LAST, rest),
        .input = convolution.output,
        .window = pool.window,
        .margin_value = NAN,
    };
    SN_TRY(SN_LAUNCH(call, max_pool, &pooling, sn_type_count(&pooled)));

    const sn_recode_args encoding = {
        .output = call->outputs[0], .input = pooling.output, .to = sn_stem_coding(call->node)};
    return SN_LAUNCH(call, recode, &encoding, sn_type_count(&pooled));
}

const sn_op sn_stem_op = {
    .name = "Stem",
    .attributes = "group:i result_dtype:i output:F " SN_WINDOW_ATTRIBUTES " " POOL_ATTRIBUTES
                  " " SN_ACTIVATION_ATTRIBUTES,
    .min_inputs = 2,
    .max_inputs = SN_BIAS_INPUT + 1,
    .max_outputs = 1,
    .flags = SN_OP_INTERNAL,
    .layout = SN_PREFERS_CHANNELS_LAST,
    .rows = sn_rows_per_sample,
    .region = &(const sn_region_rule){.map_rows = map_stem},
    .infer_dtypes = stem_dtypes,
    .infer_shapes = stem_shapes,
    .run = run_stem,
    .workspace = stem_workspace,
};
