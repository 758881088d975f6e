/* Reads a window's attributes and resolves its sizes, for shape rules and kernels alike. */
#include <inttypes.h>
#include <string.h>

#include "ops/conv/geometry.h"
#include "ops/rules.h"

/* These keep all arithmetic on coordinates within 64 bits. */
#define MAX_ATTRIBUTE INT32_MAX
#define MAX_TRANSPOSED_SIZE ((int64_t)1 << 60)

typedef enum padding {
    PADDING_EXPLICIT,
    PADDING_VALID,
    PADDING_SAME_UPPER,
    PADDING_SAME_LOWER,
} padding;

/* What a node says of its window. The window's pads are as written, and its kernel may hold
 * symbols. */
typedef struct window_attributes {
    sn_window window;
    padding padding;
    bool transposed;
    bool may_overhang;
    bool ceil_mode;
    const int64_t *output_shape; /* NULL if not given */
    int64_t output_padding[SN_MAX_SPATIAL_RANK];
} window_attributes;

static snug_status check_range(const char *name, const int64_t *items, size_t count,
                               int64_t lowest) {
    for (size_t i = 0; i < count; i++) {
        if (items[i] < lowest || items[i] > MAX_ATTRIBUTE) {
            return sn_reject("%s holds %" PRId64 ", but must lie between %" PRId64 " and %d", name,
                             items[i], lowest, MAX_ATTRIBUTE);
        }
    }
    return SNUG_OK;
}

/* An absent list gives `lowest` throughout. */
static snug_status read_list(const sn_node *node, const char *name, int count, int64_t lowest,
                             int64_t *values) {
    size_t given = 0;
    const int64_t *items = sn_node_ints(node, name, &given);
    if (given != 0 && given != (size_t)count) {
        return sn_reject("%s has %zu values, but this input needs %d", name, given, count);
    }
    SN_TRY(check_range(name, items, given, lowest));
    for (int i = 0; i < count; i++) {
        values[i] = given == 0 ? lowest : items[i];
    }
    return SNUG_OK;
}

static snug_status read_kernel(const sn_node *node, const sn_type *weights, sn_window *window) {
    size_t given = 0;
    sn_node_ints(node, "kernel_shape", &given);
    SN_TRY(read_list(node, "kernel_shape", window->rank, 1, window->kernel));
    if (weights == NULL) {
        return given == 0 ? sn_reject("kernel_shape is missing") : SNUG_OK;
    }
    for (int axis = 0; axis < window->rank; axis++) {
        sn_dim size = weights->dims[axis + 2];
        if (given == 0) {
            window->kernel[axis] = size;
        } else if (sn_dim_conflict(window->kernel[axis], size)) {
            return sn_reject("kernel_shape is %s, but the weights are %s",
                             sn_shape_text(window->rank, window->kernel).chars,
                             SN_SHAPE_OF(weights));
        }
    }
    return SNUG_OK;
}

static snug_status read_padding(const sn_node *node, window_attributes *described) {
    static const char *const names[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"};
    const char *name = sn_node_string(node, "auto_pad", "");
    size_t found = 0;
    while (name[0] != '\0' && strcmp(name, names[found]) != 0) {
        if (++found == SN_COUNT_OF(names)) {
            return sn_reject("auto_pad is '%s', not NOTSET, VALID, SAME_UPPER or SAME_LOWER", name);
        }
    }
    described->padding = (padding)found;

    sn_window *window = &described->window;
    int64_t pads[2 * SN_MAX_SPATIAL_RANK] = {0};
    SN_TRY(read_list(node, "pads", 2 * window->rank, 0, pads));
    for (int axis = 0; axis < window->rank && described->padding == PADDING_EXPLICIT; axis++) {
        window->pads_begin[axis] = pads[axis];
        window->pads_end[axis] = pads[window->rank + axis];
    }
    return SNUG_OK;
}

/* Some exporters put the batch and the channels in front of output_shape. */
static snug_status read_output_shape(const sn_node *node, window_attributes *described) {
    size_t rank = (size_t)described->window.rank;
    size_t given = 0;
    const int64_t *items = sn_node_ints(node, "output_shape", &given);
    if (given == 0) {
        return SNUG_OK;
    }
    if (given != rank && given != rank + 2) {
        return sn_reject("output_shape has %zu values, but this input needs %zu", given, rank);
    }
    described->output_shape = items + (given - rank);
    return check_range("output_shape", described->output_shape, rank, 1);
}

static snug_status describe(const sn_node *node, int input_rank, const sn_type *weights,
                            window_attributes *described) {
    *described = (window_attributes){
        .window = {.rank = input_rank - 2,
                   .count_include_pad = sn_node_int(node, "count_include_pad", 0) != 0,
                   .groups = sn_node_int(node, "group", 1)},
        .transposed = sn_node_is(node, "ConvTranspose"),
        .may_overhang = sn_node_int(node, "may_overhang", 0) != 0,
        .ceil_mode = sn_node_int(node, "ceil_mode", 0) != 0,
    };
    sn_window *window = &described->window;
    for (int axis = 0; axis < SN_MAX_SPATIAL_RANK; axis++) {
        window->kernel[axis] = window->strides[axis] = window->dilations[axis] = 1;
    }
    SN_TRY(check_range("group", &window->groups, 1, 1));
    SN_TRY(read_kernel(node, weights, window));
    SN_TRY(read_list(node, "strides", window->rank, 1, window->strides));
    SN_TRY(read_list(node, "dilations", window->rank, 1, window->dilations));
    SN_TRY(read_list(node, "output_padding", window->rank, 0, described->output_padding));
    SN_TRY(read_padding(node, described));
    return read_output_shape(node, described);
}

static bool pads_to_same(const window_attributes *described) {
    return described->padding == PADDING_SAME_UPPER || described->padding == PADDING_SAME_LOWER;
}

static sn_dim extent_of(sn_dims *dims, const sn_window *window, int axis) {
    sn_dim gaps = sn_dim_sub(dims, window->kernel[axis], 1);
    return sn_dim_add(dims, sn_dim_mul(dims, gaps, window->dilations[axis]), 1);
}

/* Every mode is floor((size + slack) / stride) + 1, so that equal geometries give equal
 * expressions however they were spelled. */
static sn_dim forward_size(sn_dims *dims, const window_attributes *described, int axis,
                           sn_dim size) {
    const sn_window *window = &described->window;
    int64_t stride = window->strides[axis];
    sn_dim slack = -1;
    if (!pads_to_same(described)) {
        slack = sn_dim_sub(dims, window->pads_end[axis], extent_of(dims, window, axis));
        if (described->ceil_mode) {
            /* Rounds up, but adds no window that would start past the input. */
            slack = SN_MAX(slack, SN_MIN(slack + stride - 1, -1));
        }
        slack = sn_dim_add(dims, slack, window->pads_begin[axis]);
    }
    sn_dim count =
        sn_dim_add(dims, sn_dim_floor_div(dims, sn_dim_add(dims, size, slack), stride), 1);
    if (!described->may_overhang || stride == 1 || slack >= -1) {
        return count;
    }
    /* ONNX Runtime rounds towards zero, so a window that overhangs by less than a stride counts. */
    sn_dim margin = SN_MIN(slack + stride, 0);
    return sn_dim_max(dims, count, sn_dim_min(dims, sn_dim_add(dims, size, margin), 1));
}

/* From the start of the first of `count` windows to the end of the last. */
static sn_dim covered_size(sn_dims *dims, const sn_window *window, int axis, sn_dim count) {
    sn_dim last_start = sn_dim_mul(dims, sn_dim_sub(dims, count, 1), window->strides[axis]);
    return sn_dim_add(dims, last_start, extent_of(dims, window, axis));
}

static sn_dim transposed_size(sn_dims *dims, const window_attributes *described, int axis,
                              sn_dim size) {
    const sn_window *window = &described->window;
    if (described->output_shape != NULL) {
        return described->output_shape[axis];
    }
    if (pads_to_same(described)) {
        return sn_dim_mul(dims, size, window->strides[axis]);
    }
    int64_t trimmed =
        window->pads_begin[axis] + window->pads_end[axis] - described->output_padding[axis];
    return sn_dim_sub(dims, covered_size(dims, window, axis, size), trimmed);
}

static snug_status infer_axis(sn_dims *dims, const window_attributes *described,
                              const sn_type *input, int axis, sn_dim *output) {
    const sn_window *window = &described->window;
    sn_dim size = input->dims[axis + 2];
    sn_dim extent = extent_of(dims, window, axis);
    if (sn_dim_known(extent) && (window->kernel[axis] < 1 || extent > MAX_ATTRIBUTE)) {
        return sn_reject("a window of %" PRId64 " with dilation %" PRId64 " is out of range",
                         window->kernel[axis], window->dilations[axis]);
    }
    if (described->transposed && sn_dim_known(size) &&
        size > MAX_TRANSPOSED_SIZE / window->strides[axis]) {
        return sn_reject("a stride of %" PRId64 " is too large for an input of %s",
                         window->strides[axis], SN_SHAPE_OF(input));
    }
    *output = described->transposed ? transposed_size(dims, described, axis, size)
                                    : forward_size(dims, described, axis, size);
    if (!sn_dim_known(*output) || *output > 0 || (*output == 0 && size == 0)) {
        return SNUG_OK;
    }
    int64_t pads = window->pads_begin[axis] + window->pads_end[axis];
    if (described->transposed) {
        return sn_reject("pads of %" PRId64 " on axis %d leave no output from an input of %s", pads,
                         axis + 2, SN_SHAPE_OF(input));
    }
    return sn_reject("the input %s is smaller than the window: axis %d has size %" PRId64
                     " and %" PRId64 " of padding, but the window spans %" PRId64,
                     SN_SHAPE_OF(input), axis + 2, size, pads, extent);
}

snug_status sn_infer_window(const sn_infer *infer, const sn_type *weights) {
    const sn_type *input = &infer->inputs[0].type;
    if (input->rank < 3) {
        return sn_reject("the input needs a batch, channels and a spatial axis, but is %s",
                         SN_SHAPE_OF(input));
    }
    if (weights != NULL && weights->rank != input->rank) {
        return sn_reject("the input %s and the weights %s differ in rank", SN_SHAPE_OF(input),
                         SN_SHAPE_OF(weights));
    }
    window_attributes described;
    SN_TRY(describe(infer->node, input->rank, weights, &described));
    sn_type *output = &infer->outputs[0];
    sn_copy_shape(output, input);
    for (int axis = 0; axis < described.window.rank; axis++) {
        SN_TRY(infer_axis(infer->dims, &described, input, axis, &output->dims[axis + 2]));
    }
    return SNUG_OK;
}

/* The share of automatic padding that goes in front. */
static int64_t leading_pad(const window_attributes *described, int64_t total) {
    if (total <= 0) {
        return 0;
    }
    return described->padding == PADDING_SAME_UPPER ? total / 2 : total - total / 2;
}

static void resolve_forward(window_attributes *described, int axis, int64_t size) {
    sn_window *window = &described->window;
    int64_t output = forward_size(NULL, described, axis, size);
    int64_t excess = covered_size(NULL, window, axis, output) - size;
    if (pads_to_same(described)) {
        window->pads_begin[axis] = leading_pad(described, excess);
        window->pads_end[axis] = SN_MAX(excess, 0) - window->pads_begin[axis];
    }
    window->overhang[axis] = SN_MAX(excess - window->pads_begin[axis] - window->pads_end[axis], 0);
}

static void resolve_transposed(window_attributes *described, int axis, int64_t size) {
    sn_window *window = &described->window;
    int64_t output = transposed_size(NULL, described, axis, size);
    int64_t excess = covered_size(NULL, window, axis, size) - output;
    if (described->output_shape != NULL || pads_to_same(described)) {
        window->pads_begin[axis] = leading_pad(described, excess + described->output_padding[axis]);
    }
    window->pads_end[axis] = excess - window->pads_begin[axis];
}

sn_window sn_node_window(const sn_node *node, const sn_tensor *input, const sn_tensor *weights) {
    sn_type weights_type = weights != NULL ? sn_tensor_type(weights) : (sn_type){0};
    window_attributes described;
    if (describe(node, input->rank, weights != NULL ? &weights_type : NULL, &described) !=
        SNUG_OK) {
        return (sn_window){0};
    }
    for (int axis = 0; axis < described.window.rank; axis++) {
        if (described.transposed) {
            resolve_transposed(&described, axis, input->dims[axis + 2]);
        } else {
            resolve_forward(&described, axis, input->dims[axis + 2]);
        }
    }
    return described.window;
}
