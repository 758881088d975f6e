/* Resolves a Resize node's sizes and scales, in float arithmetic as ONNX Runtime does. */
#include "ops/resize/request.h"

#include "ops/expect.h"

/* `names` is in the order of its enum, begins with the default, and ends with NULL. */
static snug_status read_choice(const sn_node *node, const char *attribute, const char *const *names,
                               int *choice) {
    *choice = sn_node_word(node, attribute, names);
    if (names[*choice] == NULL) {
        return sn_reject("'%s' is not a known %s", sn_node_string(node, attribute, ""), attribute);
    }
    return SNUG_OK;
}

static snug_status read_axes(const sn_node *node, int rank, sn_resize_request *request) {
    size_t count = 0;
    const int64_t *listed = sn_node_ints(node, "axes", &count);
    if (count > (size_t)rank) {
        return sn_reject("%zu axes are listed, but the input has only %d", count, rank);
    }
    request->count = count > 0 ? (int)count : rank;
    unsigned seen = 0;
    for (int i = 0; i < request->count; i++) {
        SN_TRY(sn_resolve_axis(count > 0 ? listed[i] : i, rank, &request->axes[i]));
        if ((seen >> request->axes[i] & 1) != 0) {
            return sn_reject("axis %d is listed twice", request->axes[i]);
        }
        seen |= 1u << request->axes[i];
    }
    return SNUG_OK;
}

snug_status sn_resize_request_read(const sn_node *node, int rank, sn_resize_request *request) {
    static const char *const modes[] = {"nearest", "linear", "cubic", NULL};
    static const char *const transforms[] = {
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
        "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize", NULL};
    static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor",
                                            "ceil", NULL};
    static const char *const policies[] = {"stretch", "not_larger", "not_smaller", NULL};
    int mode, transform, rounding, policy;
    SN_TRY(read_choice(node, "mode", modes, &mode));
    SN_TRY(read_choice(node, "coordinate_transformation_mode", transforms, &transform));
    SN_TRY(read_choice(node, "nearest_mode", roundings, &rounding));
    SN_TRY(read_choice(node, "keep_aspect_ratio_policy", policies, &policy));
    *request = (sn_resize_request){
        .mode = (sn_resize_mode)mode,
        .transform = (sn_resize_transform)transform,
        .rounding = (sn_resize_rounding)rounding,
        .policy = (sn_aspect_policy)policy,
    };
    return read_axes(node, rank, request);
}

static float ratio(int64_t output, int64_t input) {
    return input == 0 ? 1 : (float)output / (float)input;
}

/* The one scale of all listed axes under a policy that keeps the aspect ratio. */
static float common_scale(const sn_resize_request *request, const int64_t *input) {
    bool smallest = request->policy == SN_ASPECT_NOT_LARGER;
    float scale = smallest ? INFINITY : 0;
    for (int i = 0; i < request->count; i++) {
        float own = ratio(request->sizes[i], input[request->axes[i]]);
        scale = smallest ? fminf(scale, own) : fmaxf(scale, own);
    }
    return scale;
}

/* Whole scales and negative powers of two are exact, so they carry over to symbols. */
static sn_dim scaled_size(sn_dims *dims, sn_dim size, float scale) {
    int exponent;
    if (scale == floorf(scale)) {
        return sn_dim_mul(dims, size, sn_int_from_real(scale));
    }
    if (frexpf(scale, &exponent) == 0.5f) {
        return sn_dim_floor_div(dims, size, sn_int_from_real(1.0 / scale));
    }
    return sn_dim_known(size) ? sn_int_from_real(scale * (float)size) : sn_dim_unknown(dims);
}

static sn_dim proportional_size(sn_dims *dims, const sn_resize_request *request,
                                const sn_dim *input, int axis) {
    for (int i = 0; i < request->count; i++) {
        if (!sn_dim_known(request->sizes[i]) || !sn_dim_known(input[request->axes[i]])) {
            return sn_dim_unknown(dims);
        }
    }
    return sn_int_from_real(roundf(common_scale(request, input) * (float)input[axis]));
}

void sn_resize_output_dims(sn_dims *dims, const sn_resize_request *request, const sn_dim *input,
                           sn_dim *output) {
    for (int i = 0; i < request->count; i++) {
        int axis = request->axes[i];
        if (!request->by_sizes) {
            output[axis] = scaled_size(dims, input[axis], request->scales[i]);
        } else if (request->policy == SN_ASPECT_STRETCH) {
            output[axis] = request->sizes[i];
        } else {
            output[axis] = proportional_size(dims, request, input, axis);
        }
    }
}

/* NULL if the input is omitted or empty. */
static const sn_tensor *given_list(const sn_node *node, const sn_tensor *inputs, int index) {
    bool given = index < node->input_count && inputs[index].dtype != SNUG_DTYPE_NONE &&
                 sn_tensor_count(&inputs[index]) > 0;
    return given ? &inputs[index] : NULL;
}

static float real_item(const sn_tensor *list, int index) {
    return (float)sn_load_real(list, sn_locate_index(list, index));
}

static void read_lists(const sn_node *node, const sn_tensor *inputs, sn_resize_request *request) {
    const sn_tensor *sizes = given_list(node, inputs, SN_RESIZE_SIZES_INPUT);
    request->by_sizes = sizes != NULL;
    for (int i = 0; i < request->count; i++) {
        if (request->by_sizes) {
            request->sizes[i] = sn_load_int(sizes, sn_locate_index(sizes, i));
        } else {
            request->scales[i] = real_item(&inputs[SN_RESIZE_SCALES_INPUT], i);
        }
    }
}

static float scale_of(const sn_resize_request *request, const int64_t *input, int item) {
    if (!request->by_sizes) {
        return request->scales[item];
    }
    if (request->policy != SN_ASPECT_STRETCH) {
        return common_scale(request, input);
    }
    return ratio(request->sizes[item], input[request->axes[item]]);
}

/* `roi` is NULL unless the node crops. */
static void describe_axes(const sn_resize_request *request, const sn_tensor *input,
                          const sn_tensor *roi, sn_resize_axis *axes) {
    sn_type output = sn_tensor_type(input);
    sn_resize_output_dims(NULL, request, input->dims, output.dims);
    for (int axis = 0; axis < input->rank; axis++) {
        axes[axis] = (sn_resize_axis){
            .input = input->dims[axis],
            .output = output.dims[axis],
            .scale = 1,
            .roi_end = 1,
            .transform = request->transform,
            .rounding = request->rounding,
        };
    }
    for (int i = 0; i < request->count; i++) {
        sn_resize_axis *axis = &axes[request->axes[i]];
        axis->scale = scale_of(request, input->dims, i);
        if (roi != NULL) {
            axis->roi_start = real_item(roi, i);
            axis->roi_end = real_item(roi, request->count + i);
        }
        axis->resized = axis->scale != 1 || axis->input != axis->output || axis->roi_start != 0 ||
                        axis->roi_end != 1;
    }
}

sn_resizing sn_node_resizing(const sn_node *node, const sn_tensor *inputs) {
    sn_resize_request request;
    if (sn_resize_request_read(node, inputs[0].rank, &request) != SNUG_OK) {
        return (sn_resizing){0};
    }
    read_lists(node, inputs, &request);
    sn_resizing resizing = {
        .mode = request.mode,
        .exclude_outside = sn_node_int(node, "exclude_outside", 0) != 0,
        .crops = request.transform == SN_RESIZE_TF_CROP_AND_RESIZE,
        .cubic_coefficient = sn_node_float(node, "cubic_coeff_a", -0.75f),
        .extrapolation = sn_node_float(node, "extrapolation_value", 0),
    };
    const sn_tensor *roi = resizing.crops ? given_list(node, inputs, SN_RESIZE_ROI_INPUT) : NULL;
    describe_axes(&request, &inputs[0], roi, resizing.axes);
    if (request.mode != SN_RESIZE_NEAREST && sn_node_int(node, "antialias", 0) != 0) {
        for (int axis = 0; axis < inputs[0].rank; axis++) {
            resizing.antialias |= resizing.axes[axis].scale < 1;
        }
    }
    return resizing;
}
