/* Feeds a layer's inputs to its algorithm. */
#include "backend/cuda/autotune/layer.h"

#include "backend/cuda/autotune/autotune.h"
#include "backend/cuda/autotune/selection.h"
#include "backend/cuda/common/attributes.h"
#include "backend/cuda/common/operands.h"
#include "base/text.h"
#include "ops/elements.h"

static bool dtype_suits(snug_dtype dtype) {
    return dtype == SNUG_FLOAT32 || sn_dtype_is_half(dtype);
}

bool sn_layer_dtypes_suit(const sn_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i] != NULL && !dtype_suits(node->inputs[i]->type.dtype)) {
            return false;
        }
    }
    return dtype_suits(node->outputs[0]->type.dtype);
}

void sn_layer_prepare(sn_kernel *kernel, snug_dtype dtype, sn_layout layout) {
    snug_dtype output_dtype = kernel->node->outputs[0]->type.dtype;
    kernel->packing[SN_ROLE_INPUT] = (sn_packing){.dtype = dtype, .layout = layout};
    kernel->packing[SN_ROLE_WEIGHTS] = (sn_packing){.dtype = dtype, .layout = layout};
    kernel->packing[SN_ROLE_BIAS] = (sn_packing){.dtype = output_dtype};
    kernel->packing[SN_ROLE_RESIDUAL] = (sn_packing){.dtype = output_dtype, .layout = layout};
    /* A chain may run after the GEMM, as a kernel of its own. */
    bool is_read_late = sn_node_residual_use(kernel->node) == SN_RESIDUAL_CHAINED;
    kernel->overwritable = is_read_late ? 0 : SN_INPUT(SN_ROLE_RESIDUAL);
}

static bool gives_moments(const sn_step *step) {
    return step->output_count > SN_MOMENTS_OUTPUT &&
           step->outputs[SN_MOMENTS_OUTPUT].tensor.dtype != SNUG_DTYPE_NONE;
}

sn_layer *sn_layer_begin(sn_step *step, snug_dtype operand_dtype) {
    sn_layer *layer = step->state;
    layer->problem = (sn_problem){
        .operand_dtype = operand_dtype,
        .dtype = step->outputs[0].tensor.dtype,
        .activation = sn_cuda_activation(step),
        .has_bias = sn_step_has_input(step, SN_ROLE_BIAS),
        .has_residual = sn_step_has_input(step, SN_ROLE_RESIDUAL),
        .residual_use = sn_cuda_residual_use(step),
        .has_affine = sn_step_has_input(step, SN_AFFINE_INPUT),
        .is_strict = sn_cuda_is_strict(step->kernel, operand_dtype),
        .is_deterministic = step->kernel->is_deterministic,
        .chain = *sn_cuda_chain(step),
        .norm = sn_cuda_layer_norm_use(step),
        .gives_moments = gives_moments(step),
    };
    return layer;
}

static snug_status make_room(sn_layer *layer, sn_role role, sn_feed_kind kind,
                             const sn_type *type) {
    size_t size = 0;
    SN_TRY(sn_type_bytes(type, &size));
    layer->feeds[role].kind = kind;
    layer->feeds[role].offset = layer->feeds_size;
    layer->feeds[role].size = size;
    layer->feeds_size += sn_round_up(size, SN_BUFFER_ALIGNMENT);
    return SNUG_OK;
}

snug_status sn_layer_feed_copy(sn_layer *layer, sn_role role, const sn_tensor *view,
                               snug_dtype dtype, sn_layout layout) {
    sn_type type = sn_tensor_type(view);
    type.dtype = dtype;
    SN_TRY(make_room(layer, role, SN_FEED_COPY, &type));
    sn_tensor *copy = layer->feeds[role].copy = sn_alloc(2, sizeof *copy);
    if (copy == NULL) {
        return sn_fail_host_memory();
    }
    copy[0] = sn_tensor_dense(&type, layout, NULL);
    copy[1] = *view;
    sn_tensors_collapse(copy, 2);
    return SNUG_OK;
}

snug_status sn_layer_feed_as(const sn_step *step, sn_role role, snug_dtype dtype,
                             sn_layout layout) {
    if (!sn_step_has_input(step, (int)role)) {
        return SNUG_OK;
    }
    const sn_operand *input = &step->inputs[role];
    if (input->tensor.dtype == dtype && input->alignment >= SN_LIBRARY_ALIGNMENT &&
        sn_tensor_has_layout(&input->tensor, layout)) {
        return SNUG_OK;
    }
    return sn_layer_feed_copy(step->state, role, &input->tensor, dtype, layout);
}

snug_status sn_layer_feed_image(sn_layer *layer) {
    const sn_cuda_pack_image_args *image = &layer->image;
    const sn_type type = {
        .dtype = image->dtype,
        .rank = 4,
        .dims = {image->input.dims[0], image->height, image->width, image->channels},
    };
    return make_room(layer, SN_ROLE_INPUT, SN_FEED_IMAGE, &type);
}

static bool is_constant(const sn_step *step, sn_role role) {
    const sn_layer *layer = step->state;
    return !sn_step_has_input(step, (int)role) || (layer->feeds[role].kind != SN_FEED_COPY &&
                                                   step->inputs[role].space == SN_SPACE_WEIGHTS);
}

snug_status sn_layer_choose(const sn_step *step) {
    sn_layer *layer = step->state;
    layer->problem.has_constant_weights =
        is_constant(step, SN_ROLE_WEIGHTS) && is_constant(step, SN_ROLE_BIAS);
    sn_cuda_device *device = sn_cuda(step->kernel->device);
    snug_status status = sn_select_algorithm(device, &layer->problem, &layer->algorithm);
    /* In fp32 every layer needs a library. In the other precisions few do, so the model can go on.
     */
    if (status == SNUG_DEVICE_UNAVAILABLE && step->kernel->precision != SNUG_PRECISION_FP32) {
        sn_cuda_warn(device, SN_CUDA_WARN_OF_REFERENCE,
                     "layers that Snug's own kernels do not take run on slow reference kernels");
        return SNUG_UNSUPPORTED;
    }
    return status;
}

static bool has_extra_launches(const sn_layer *layer) {
    for (sn_role role = 0; role < SN_ROLE_COUNT; role++) {
        if (layer->feeds[role].kind == SN_FEED_COPY || layer->feeds[role].kind == SN_FEED_IMAGE) {
            return true;
        }
    }
    return false;
}

snug_status sn_layer_end(sn_step *step, const char *remark) {
    sn_layer *layer = step->state;
    if (layer->algorithm->config.form == SN_FORM_BARE) {
        step->overwritten_input = -1;
    }
    step->calls_library = sn_algorithm_calls_library(layer->algorithm);
    step->workspace_size = layer->feeds_size + layer->algorithm->config.workspace_size;
    step->variant = layer->algorithm->name;
    if (remark == NULL && !has_extra_launches(layer)) {
        return SNUG_OK;
    }

    static const char *const prefixes[] = {"", "", "copy+", "pack+"};
    sn_text variant = {0};
    for (sn_role role = 0; role < SN_ROLE_OUTPUT; role++) {
        sn_text_append(&variant, "%s", prefixes[layer->feeds[role].kind]);
    }
    sn_text_append(&variant, "%s", layer->algorithm->name);
    if (layer->feeds[SN_ROLE_OUTPUT].kind == SN_FEED_COPY) {
        sn_text_append(&variant, "+copy");
    }
    if (remark != NULL) {
        sn_text_append(&variant, " (%s)", remark);
    }
    SN_TRY(sn_text_finish(&variant, &layer->variant));
    step->variant = layer->variant;
    return SNUG_OK;
}

void sn_layer_release_step(sn_step *step) {
    sn_layer *layer = step->state;
    if (layer == NULL) {
        return;
    }
    for (sn_role role = 0; role < SN_ROLE_COUNT; role++) {
        sn_free(layer->feeds[role].copy);
    }
    /* Only cuDNN's plans need the context, and entering it would cost more than all the rest. */
    if (layer->algorithm != NULL && layer->algorithm->plan != NULL) {
        sn_cuda_scope scope = sn_cuda_enter(step->kernel->device);
        sn_algorithm_release(layer->algorithm);
        sn_cuda_leave(scope);
    } else {
        sn_algorithm_release(layer->algorithm);
    }
    sn_free(layer->variant);
}

static void *step_address(const sn_step *step, const sn_frame *frame, sn_role role) {
    return role == SN_ROLE_OUTPUT ? sn_address(frame, &step->outputs[0])
                                  : sn_input_address(frame, step, (int)role);
}

static sn_addresses locate(const sn_step *step, const sn_frame *frame) {
    const sn_layer *layer = step->state;
    sn_addresses addresses = {
        .affine = sn_input_address(frame, step, SN_AFFINE_INPUT),
        .chain = sn_cuda_separate_chain(step->kernel),
        .moments = sn_input_address(frame, step, SN_MOMENTS_INPUT),
        .result_moments =
            gives_moments(step) ? sn_address(frame, &step->outputs[SN_MOMENTS_OUTPUT]) : NULL,
    };
    addresses.upcoming = sn_cuda_upcoming_weights(step, frame, &addresses.upcoming_bytes);
    if (step->workspace_size > 0) {
        addresses.workspace = (char *)sn_workspace(frame, step) + layer->feeds_size;
    }
    for (sn_role role = 0; role < SN_ROLE_COUNT; role++) {
        const sn_feed *feed = &layer->feeds[role];
        if (feed->kind == SN_FEED_DIRECT) {
            addresses.of[role] = step_address(step, frame, role);
        } else if (feed->kind == SN_FEED_PRIVATE) {
            addresses.of[role] = frame->bases[SN_SPACE_WEIGHTS] + feed->offset;
        } else {
            addresses.of[role] = (char *)sn_workspace(frame, step) + feed->offset;
        }
    }
    return addresses;
}

static snug_status launch_copy(const sn_frame *frame, const sn_tensor *to, const sn_tensor *from) {
    if (to->dtype == from->dtype) {
        return sn_cuda_copy_tensor(frame->device, frame->stream, to, from);
    }
    const sn_copy_args args = {.output = *to, .input = *from};
    return sn_cuda_launch_elements(frame->device, frame->stream, SN_ELEMENT_copy, &args,
                                   sizeof args, sn_tensor_count(to));
}

static snug_status launch_feed(const sn_step *step, const sn_frame *frame, sn_role role,
                               const sn_addresses *addresses) {
    const sn_layer *layer = step->state;
    const sn_feed *feed = &layer->feeds[role];
    if (feed->kind == SN_FEED_IMAGE) {
        sn_cuda_pack_image_args image = layer->image;
        image.input.data = step_address(step, frame, role);
        image.output = addresses->of[role];
        return sn_cuda_pack_image(frame->stream, &image);
    }
    if (feed->kind != SN_FEED_COPY) {
        return SNUG_OK;
    }
    sn_tensor ours = feed->copy[0];
    sn_tensor theirs = feed->copy[1];
    ours.data = addresses->of[role];
    theirs.data = step_address(step, frame, role);
    return role == SN_ROLE_OUTPUT ? launch_copy(frame, &theirs, &ours)
                                  : launch_copy(frame, &ours, &theirs);
}

snug_status sn_layer_launch(const sn_step *step, const sn_frame *frame) {
    const sn_layer *layer = step->state;
    const sn_addresses addresses = locate(step, frame);
    for (sn_role role = 0; role < SN_ROLE_OUTPUT; role++) {
        SN_TRY(launch_feed(step, frame, role, &addresses));
    }
    SN_TRY(sn_algorithm_launch(sn_cuda(frame->device), &layer->problem, layer->algorithm,
                               &addresses, frame->stream));
    return launch_feed(step, frame, SN_ROLE_OUTPUT, &addresses);
}

/* From the first element to the last, in a tensor with no negative stride. */
static size_t span_of(const sn_tensor *tensor) {
    int64_t last = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        last += (tensor->dims[axis] - 1) * tensor->strides[axis];
    }
    return (size_t)(last + 1) * snug_dtype_size(tensor->dtype);
}

static size_t writable_size(const sn_step *step, sn_role role) {
    const sn_feed *feed = &((const sn_layer *)step->state)->feeds[role];
    if (feed->kind != SN_FEED_DIRECT) {
        return feed->size;
    }
    if (role == SN_ROLE_OUTPUT) {
        return span_of(&step->outputs[0].tensor);
    }
    bool varies =
        sn_step_has_input(step, (int)role) && step->inputs[role].space >= SN_SPACE_SCRATCH;
    return varies ? span_of(&step->inputs[role].tensor) : 0;
}

snug_status sn_layer_tune(const sn_step *step, const sn_frame *frame, void *workspace,
                          size_t workspace_size) {
    const sn_layer *layer = step->state;
    if (layer->algorithm->config.solver == SN_SOLVER_REFERENCE) {
        return SNUG_OK;
    }
    sn_trial trial = {
        .device = sn_cuda(frame->device),
        .stream = frame->stream,
        .problem = &layer->problem,
        .addresses = locate(step, frame),
        .workspace_size = layer->algorithm->config.workspace_size,
    };
    for (sn_role role = 0; role < SN_ROLE_COUNT; role++) {
        trial.writable_sizes[role] = writable_size(step, role);
    }
    if (trial.addresses.moments != NULL) {
        trial.moments_size = span_of(&step->inputs[SN_MOMENTS_INPUT].tensor);
    }
    if (workspace_size > trial.workspace_size) {
        trial.addresses.workspace = workspace;
        trial.workspace_size = workspace_size;
    }
    return sn_autotune(&trial, layer->algorithm);
}
