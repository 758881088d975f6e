/* Conv, ConvTranspose and Linear through oneDNN.
 *
 * Constant weights are packed once, in the format that oneDNN chooses at a typical size. A plan
 * asks for a primitive with that format. If only the reference implementation takes it at the
 * plan's size, oneDNN chooses afresh and each launch reorders the weights into the workspace, as
 * it does for weights that are not constant. */
#include <stdio.h>

#include "backend/cpu/dnn/primitive.h"
#include "backend/cpu/kernels.h"
#include "ops/elementwise/pointwise.h"

enum {
    SOURCE,
    WEIGHTS,
    BIAS,
    RESIDUAL,
};

#define TYPICAL_SIDE 28
#define TYPICAL_ROWS 64

typedef struct packed_weights {
    sn_dnn_layout layout;
    size_t offset;
} packed_weights;

typedef struct layer_step {
    sn_dnn_primitive product;
    sn_dnn_primitive reorder; /* empty if the weights serve as they lie */
    size_t scratchpad_offset; /* in the workspace, after the reordered weights */
    char variant[96];
} layer_step;

/* Only the dims of the source and the destination matter. */
typedef struct layer_shapes {
    sn_tensor source;
    sn_tensor weights;
    sn_tensor destination;
} layer_shapes;

static bool is_linear(const sn_node *node) {
    return sn_node_is(node, "Linear");
}

static bool is_transposed(const sn_node *node) {
    return sn_node_is(node, "ConvTranspose");
}

static layer_shapes typical_linear_shapes(const sn_tensor *weights) {
    return (layer_shapes){
        .source = {.dtype = SNUG_FLOAT32, .rank = 2, .dims = {TYPICAL_ROWS, weights->dims[1]}},
        .weights = *weights,
        .destination = {.dtype = SNUG_FLOAT32, .rank = 2, .dims = {TYPICAL_ROWS, weights->dims[0]}},
    };
}

/* For a node with constant weights. */
static layer_shapes typical_shapes(const sn_node *node) {
    const sn_value *constant = node->inputs[WEIGHTS];
    sn_tensor weights = sn_tensor_dense(&constant->type, SN_LAYOUT_ROW_MAJOR, NULL);
    if (is_linear(node)) {
        return typical_linear_shapes(&weights);
    }
    bool transposed = is_transposed(node);
    int64_t all_groups = weights.dims[1] * sn_node_int(node, "group", 1);
    layer_shapes shapes = {weights, weights, weights};
    shapes.source.dims[0] = shapes.destination.dims[0] = 1;
    shapes.source.dims[1] = transposed ? weights.dims[0] : all_groups;
    shapes.destination.dims[1] = transposed ? all_groups : weights.dims[0];
    sn_window window = sn_node_window(node, &shapes.source, &weights);
    for (int axis = 0; axis < window.rank; axis++) {
        int64_t reach = (window.kernel[axis] - 1) * window.dilations[axis];
        shapes.source.dims[2 + axis] = TYPICAL_SIDE + reach + window.pads_begin[axis] +
                                       window.pads_end[axis] + window.strides[axis];
    }
    window = sn_node_window(node, &shapes.source, &weights);
    for (int axis = 0; axis < window.rank; axis++) {
        int64_t side = shapes.source.dims[2 + axis];
        int64_t slack = (window.kernel[axis] - 1) * window.dilations[axis] + 1 -
                        window.pads_begin[axis] - window.pads_end[axis];
        shapes.destination.dims[2 + axis] = transposed ? (side - 1) * window.strides[axis] + slack
                                                       : (side - slack) / window.strides[axis] + 1;
    }
    return shapes;
}

/* Negative pads are beyond oneDNN, and the bounds keep its 32-bit arithmetic safe. */
static bool window_is_plain(const sn_window *window) {
    for (int axis = 0; axis < window->rank; axis++) {
        int64_t pads[] = {window->pads_begin[axis], window->pads_end[axis]};
        if (SN_MIN(pads[0], pads[1]) < 0 || SN_MAX(pads[0], pads[1]) > 1024 ||
            window->strides[axis] > 1024 || window->dilations[axis] > 1024) {
            return false;
        }
    }
    return true;
}

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    if (!is_linear(node) && !is_transposed(node) && !sn_node_is(node, "Conv")) {
        return false;
    }
    const sn_value *weights = node->inputs[WEIGHTS];
    if (!sn_cpu_all_float32(node) || weights->type.rank > 5 ||
        sn_node_attribute(node, "output_shape") != NULL) {
        return false;
    }
    if (!weights->is_constant) {
        return true;
    }
    /* Packed weights leave no way back to the reference kernels, so they are judged now. */
    if (node->inputs[SOURCE]->type.rank == SN_UNKNOWN_RANK || sn_type_count(&weights->type) == 0) {
        return false;
    }
    if (is_linear(node)) {
        return true;
    }
    sn_tensor dims = sn_tensor_dense(&weights->type, SN_LAYOUT_ROW_MAJOR, NULL);
    sn_window window = sn_node_window(node, &dims, &dims);
    return window_is_plain(&window);
}

/* oneDNN's axes are [groups,] outputs, inputs, taps. */
static sn_tensor weights_for_dnn(const sn_node *node, const sn_tensor *weights) {
    sn_type type = sn_tensor_type(weights);
    sn_tensor view = sn_tensor_dense(&type, SN_LAYOUT_ROW_MAJOR, NULL);
    int64_t groups = sn_node_int(node, "group", 1);
    view.dims[0] /= groups;
    int64_t group_stride = view.dims[0] * view.strides[0];
    if (is_transposed(node)) {
        sn_tensor_move_axis(&view, 0, 1);
    }
    if (groups > 1) {
        sn_tensor_raise_rank(&view, view.rank + 1);
        view.dims[0] = groups;
        view.strides[0] = group_stride;
    }
    return view;
}

static sn_tensor as_matrix(const sn_tensor *tensor) {
    int last = tensor->rank - 1;
    return (sn_tensor){.dtype = SNUG_FLOAT32,
                       .rank = 2,
                       .dims = {sn_dims_product(tensor->dims, last), tensor->dims[last]}};
}

/* With NULL for `format`, oneDNN chooses that of the weights. */
static snug_status pose(const sn_node *node, const layer_shapes *shapes, sn_dnn_lent_layout format,
                        sn_dnn_problem *problem) {
    sn_tensor source = shapes->source;
    sn_tensor destination = shapes->destination;
    if (is_linear(node)) {
        problem->operation = SN_DNN_INNER_PRODUCT;
        source = as_matrix(&source);
        destination = as_matrix(&destination);
    } else {
        sn_window window = sn_node_window(node, &source, &shapes->weights);
        if (source.rank > 5 || !window_is_plain(&window)) {
            return sn_cpu_decline("this window");
        }
        problem->operation = is_transposed(node) ? SN_DNN_DECONVOLUTION : SN_DNN_CONVOLUTION;
        sn_dnn_set_window(problem, &window);
    }
    SN_TRY(sn_dnn_set_images(problem, &source, &destination));
    if (sn_node_input(node, BIAS) != NULL) {
        sn_tensor bias = {.rank = 1, .dims = {destination.dims[1]}, .strides = {1}};
        SN_TRY(sn_dnn_tensor_layout(&bias, &problem->bias));
    }
    if (format != NULL) {
        return sn_dnn_status(sn_dnn_layout_clone(format, &problem->weights));
    }
    sn_tensor weights = weights_for_dnn(node, &shapes->weights);
    return sn_dnn_status(sn_dnn_layout_create(weights.rank, weights.dims, NULL, &problem->weights));
}

static snug_status choose(const sn_kernel *kernel, const layer_shapes *shapes,
                          sn_dnn_lent_layout format, sn_dnn_primitive *primitive) {
    const sn_node *node = kernel->node;
    bool adds = sn_node_input(node, RESIDUAL) != NULL;
    double depth = (double)sn_dims_product(shapes->weights.dims + 1, shapes->weights.rank - 1);
    double cycles = (double)sn_tensor_count(&shapes->destination) * (1 + depth / 16);
    sn_dnn_problem problem = {0};
    snug_status status = pose(node, shapes, format, &problem);
    if (status == SNUG_OK) {
        status = sn_dnn_choose(kernel->device, &problem, adds, cycles, primitive);
    }
    sn_dnn_problem_release(&problem);
    return status;
}

/* From `format`, or from ONNX's own order if that is NULL. */
static snug_status compile_reorder(const sn_kernel *kernel, const sn_tensor *weights,
                                   sn_dnn_lent_layout format, sn_dnn_lent_layout to,
                                   sn_dnn_primitive *reorder) {
    sn_dnn_layout plain = NULL;
    if (format == NULL) {
        sn_tensor view = weights_for_dnn(kernel->node, weights);
        SN_TRY(sn_dnn_tensor_layout(&view, &plain));
        format = plain;
    }
    snug_status status = sn_dnn_choose_reorder(kernel->device, format, to, reorder);
    sn_dnn_layout_release(plain);
    return status == SNUG_OK ? sn_dnn_compile(reorder) : status;
}

/* The caller releases `work`, even on failure. */
static snug_status pack_weights(sn_kernel *kernel, sn_weights *image, layer_step *work) {
    packed_weights *packed = kernel->state;
    layer_shapes shapes = typical_shapes(kernel->node);
    SN_TRY(choose(kernel, &shapes, NULL, &work->product));
    sn_dnn_lent_layout format = sn_dnn_weights_layout(&work->product);
    SN_TRY(sn_dnn_status(sn_dnn_layout_clone(format, &packed->layout)));
    SN_TRY(compile_reorder(kernel, &shapes.weights, NULL, format, &work->reorder));
    sn_dnn_arguments arguments = {.source = kernel->node->inputs[WEIGHTS]->data->data};
    SN_TRY(image->add(image, dnnl_memory_desc_get_size(format), &packed->offset,
                      &arguments.destination));
    arguments.scratchpad = sn_alloc_bytes(sn_dnn_scratchpad_size(&work->reorder) + 1);
    if (arguments.scratchpad == NULL) {
        return sn_fail_host_memory();
    }
    snug_status status = sn_dnn_run(&work->reorder, &arguments);
    sn_free(arguments.scratchpad);
    return status;
}

static snug_status prepare(sn_kernel *kernel, sn_weights *image) {
    kernel->overwritable = SN_INPUT(RESIDUAL);
    if (!kernel->node->inputs[WEIGHTS]->is_constant) {
        return SNUG_OK;
    }
    kernel->packing[WEIGHTS].is_private = true;
    kernel->state = sn_alloc(1, sizeof(packed_weights));
    if (kernel->state == NULL) {
        return sn_fail_host_memory();
    }
    layer_step work = {0};
    snug_status status = pack_weights(kernel, image, &work);
    sn_dnn_release(&work.product);
    sn_dnn_release(&work.reorder);
    return status;
}

static void release(sn_kernel *kernel) {
    packed_weights *packed = kernel->state;
    if (packed != NULL) {
        sn_dnn_layout_release(packed->layout);
    }
    sn_free(packed);
}

static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    inputs[SOURCE] = is_linear(step->node) ? SN_LAYOUT_ROW_MAJOR : SN_LAYOUT_CHANNELS_LAST;
    outputs[0] = inputs[SOURCE];
    if (step->kernel->state == NULL) {
        inputs[WEIGHTS] = SN_LAYOUT_ROW_MAJOR;
    }
    if (sn_step_has_input(step, BIAS)) {
        inputs[BIAS] = SN_LAYOUT_ROW_MAJOR;
    }
}

static snug_status choose_for_step(const sn_step *step, layer_step *state) {
    const packed_weights *packed = step->kernel->state;
    sn_dnn_lent_layout format = packed != NULL ? packed->layout : NULL;
    layer_shapes shapes = {step->inputs[SOURCE].tensor, step->inputs[WEIGHTS].tensor,
                           step->outputs[0].tensor};
    if (format != NULL) {
        snug_status status = choose(step->kernel, &shapes, format, &state->product);
        if (status == SNUG_OUT_OF_MEMORY ||
            (status == SNUG_OK && !sn_dnn_is_reference(&state->product))) {
            return status;
        }
        sn_dnn_release(&state->product);
    }
    SN_TRY(choose(step->kernel, &shapes, NULL, &state->product));
    sn_dnn_lent_layout chosen = sn_dnn_weights_layout(&state->product);
    if (format != NULL && dnnl_memory_desc_equal(format, chosen)) {
        return SNUG_OK;
    }
    state->scratchpad_offset = sn_round_up(dnnl_memory_desc_get_size(chosen), SN_BUFFER_ALIGNMENT);
    return compile_reorder(step->kernel, &shapes.weights, format, chosen, &state->reorder);
}

static snug_status plan(sn_step *step) {
    layer_step *state = sn_cpu_step_state(step, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    SN_TRY(choose_for_step(step, state));
    SN_TRY(sn_dnn_compile(&state->product));
    bool reorders = state->reorder.compiled != NULL;
    size_t for_reorder = reorders ? sn_dnn_scratchpad_size(&state->reorder) : 0;
    step->workspace_size =
        state->scratchpad_offset + SN_MAX(for_reorder, sn_dnn_scratchpad_size(&state->product));
    snprintf(state->variant, sizeof state->variant, "onednn %s%s", reorders ? "reorder+" : "",
             sn_dnn_name(&state->product));
    step->variant = state->variant;
    return SNUG_OK;
}

static void release_step(sn_step *step) {
    layer_step *state = step->state;
    if (state != NULL) {
        sn_dnn_release(&state->product);
        sn_dnn_release(&state->reorder);
    }
    sn_cpu_release_step(step);
}

typedef struct activation_pass {
    const sn_routines *routines;
    sn_activation activation;
    float *data;
} activation_pass;

static void activate_range(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const activation_pass *pass = context;
    pass->routines->activate(&pass->activation, pass->data + begin, end - begin);
}

/* oneDNN's own activations differ from ONNX's at the infinities and NaN: its ReLU of -inf is NaN.
 */
static void activate(const sn_step *step, const sn_tensor *destination) {
    const activation_pass pass = {sn_cpu_routines(step), sn_node_activation(step->node),
                                  destination->data};
    if (pass.activation.code != SN_CODE_NONE) {
        sn_cpu_parallel(step->kernel->device, sn_tensor_count(destination), 1, activate_range,
                        &pass);
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const packed_weights *packed = step->kernel->state;
    const layer_step *state = step->state;
    char *workspace = step->workspace_size > 0 ? sn_workspace(frame, step) : NULL;
    sn_tensor destination = sn_bind(frame, &step->outputs[0]);
    sn_dnn_arguments arguments = {
        .source = sn_input_address(frame, step, SOURCE),
        .weights = packed != NULL ? frame->bases[SN_SPACE_WEIGHTS] + packed->offset
                                  : sn_input_address(frame, step, WEIGHTS),
        .bias = sn_input_address(frame, step, BIAS),
        .destination = destination.data,
        .scratchpad = workspace != NULL ? workspace + state->scratchpad_offset : NULL,
    };
    if (state->reorder.compiled != NULL) {
        sn_dnn_arguments reordering = {.source = arguments.weights,
                                       .destination = workspace,
                                       .scratchpad = arguments.scratchpad};
        SN_TRY(sn_dnn_run(&state->reorder, &reordering));
        arguments.weights = workspace;
    }
    if (sn_step_has_input(step, RESIDUAL) && step->overwritten_input != RESIDUAL) {
        sn_tensor residual = sn_bind(frame, &step->inputs[RESIDUAL]);
        sn_cpu_copy(frame->device, &destination, &residual);
    }
    SN_TRY(sn_dnn_run(&state->product, &arguments));
    activate(step, &destination);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_dnn_layer = {
    .name = "onednn",
    .accepts = accepts,
    .prepare = prepare,
    .release = release,
    .arrange = arrange,
    .plan = plan,
    .release_step = release_step,
    .launch = launch,
};
