/* Resize. */
#include <inttypes.h>

#include "ops/elements.h"
#include "ops/region.h"
#include "ops/registry.h"
#include "ops/resize/request.h"
#include "ops/rules.h"

/* 0 for an omitted input, and a symbol if the length is not known yet. */
static sn_dim list_length(const sn_infer *infer, int index) {
    const sn_fact *list = sn_infer_input(infer, index);
    return list == NULL ? 0 : sn_dim_product(infer->dims, list->type.dims, list->type.rank);
}

static snug_status check_length(const sn_infer *infer, int index, const char *name, int wanted) {
    sn_dim length = list_length(infer, index);
    if (length != 0 && sn_dim_conflict(length, wanted)) {
        return sn_reject("%s has %" PRId64 " values, but this input needs %d", name, length,
                         wanted);
    }
    return SNUG_OK;
}

static snug_status check_lists(const sn_infer *infer, const sn_resize_request *request) {
    SN_TRY(check_length(infer, SN_RESIZE_SCALES_INPUT, "scales", request->count));
    SN_TRY(check_length(infer, SN_RESIZE_SIZES_INPUT, "sizes", request->count));
    if (request->transform == SN_RESIZE_TF_CROP_AND_RESIZE) {
        SN_TRY(check_length(infer, SN_RESIZE_ROI_INPUT, "roi", 2 * request->count));
    }
    sn_dim scales = list_length(infer, SN_RESIZE_SCALES_INPUT);
    sn_dim sizes = list_length(infer, SN_RESIZE_SIZES_INPUT);
    if (sn_dim_known(scales) && sn_dim_known(sizes) && (scales == 0) == (sizes == 0)) {
        return sn_reject("exactly one of scales and sizes must be given");
    }
    return SNUG_OK;
}

static snug_status read_scales(const sn_fact *scales, sn_resize_request *request) {
    sn_tensor list = sn_tensor_dense(&scales->type, SN_LAYOUT_ROW_MAJOR, (void *)scales->data);
    for (int i = 0; i < request->count; i++) {
        request->scales[i] = (float)sn_load_real(&list, i);
        if (!(request->scales[i] > 0) || isinf(request->scales[i])) {
            return sn_reject("scales holds %g, but must be positive and finite",
                             request->scales[i]);
        }
    }
    return SNUG_OK;
}

static snug_status read_sizes(const sn_infer *infer, sn_resize_request *request) {
    sn_list sizes;
    SN_TRY(sn_infer_list(infer, SN_RESIZE_SIZES_INPUT, &sizes));
    for (int i = 0; i < request->count; i++) {
        request->sizes[i] = i < sizes.count ? sizes.items[i] : sn_dim_unknown(infer->dims);
        if (sn_dim_known(request->sizes[i]) && request->sizes[i] < 0) {
            return sn_reject("sizes holds %" PRId64 ", which is negative", request->sizes[i]);
        }
    }
    request->by_sizes = true;
    return SNUG_OK;
}

static snug_status read_request(const sn_infer *infer, sn_resize_request *request) {
    SN_TRY(sn_resize_request_read(infer->node, infer->inputs[0].type.rank, request));
    SN_TRY(check_lists(infer, request));
    const sn_fact *scales = sn_infer_input(infer, SN_RESIZE_SCALES_INPUT);
    if (list_length(infer, SN_RESIZE_SCALES_INPUT) != 0 && scales->data != NULL) {
        return read_scales(scales, request);
    }
    /* Scales that are not known yet amount to sizes that are not. */
    return read_sizes(infer, request);
}

static snug_status resize_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    sn_type *output = &infer->outputs[0];
    sn_resize_request request;
    SN_TRY(read_request(infer, &request));
    sn_copy_shape(output, input);
    sn_resize_output_dims(infer->dims, &request, input->dims, output->dims);
    if (sn_dim_product(infer->dims, input->dims, input->rank) == 0 &&
        sn_dim_conflict(sn_dim_product(infer->dims, output->dims, output->rank), 0)) {
        return sn_reject("the empty input %s cannot be resized to %s", SN_SHAPE_OF(input),
                         SN_SHAPE_OF(output));
    }
    return SNUG_OK;
}

static snug_status run_resize(const sn_call *call) {
    sn_resize_args args = {
        .output = call->outputs[0],
        .input = call->inputs[0],
        .resizing = sn_node_resizing(call->node, call->inputs),
    };
    double span = ldexp(1, 8 * sn_element_size(args.output.dtype));
    args.lowest = sn_holds_unsigned(&args.output) ? 0 : -span / 2;
    args.highest = args.lowest + span - 1;
    int64_t count = sn_tensor_count(&args.output);
    if (args.resizing.mode == SN_RESIZE_NEAREST) {
        return SN_LAUNCH(call, resize_nearest, &args, count);
    }
    return SN_LAUNCH(call, interpolate, &args, count);
}

/* Only cropping moves the samples along an axis that keeps its size. */
static int resize_rows(const sn_node *node, int axis, int input) {
    const char *transform = sn_node_string(node, "coordinate_transformation_mode", "");
    if (strcmp(transform, "tf_crop_and_resize") == 0) {
        return SN_ROWS_MIXED;
    }
    if (input == 0) {
        return axis;
    }
    return input == SN_RESIZE_SIZES_INPUT ? SN_ROWS_SHAPE : SN_ROWS_SHARED;
}

/* Only a whole scale repeats its coordinates from row to row, and only where they are not measured
 * from both ends. */
static bool map_resize(const sn_node *node, const sn_tensor *inputs, sn_row_map *map) {
    const sn_resizing resizing = sn_node_resizing(node, inputs);
    const sn_resize_axis *rows = &resizing.axes[SN_ROW_AXIS];
    sn_resize_request request;
    if (resizing.crops || rows->input == 0 ||
        sn_resize_request_read(node, SN_PICTURE_RANK, &request) != SNUG_OK) {
        return false;
    }
    int64_t scale = rows->output / rows->input;
    int64_t margin = !rows->resized ? 0 : resizing.mode == SN_RESIZE_CUBIC ? 2 : 1;
    *map = (sn_row_map){.input_step = 1, .output_step = scale, .before = margin, .after = margin};
    const sn_call call = {.node = node, .inputs = inputs};
    const sn_tensor *sizes = sn_call_input(&call, SN_RESIZE_SIZES_INPUT);
    bool has_sizes = sizes != NULL && sn_tensor_count(sizes) > 0;
    for (int i = 0; has_sizes && i < request.count; i++) {
        if (request.axes[i] == SN_ROW_AXIS) {
            map->size_input = SN_RESIZE_SIZES_INPUT;
            map->size_index = i;
        }
    }
    return rows->output == scale * rows->input && rows->scale == (float)scale &&
           (!rows->resized || rows->transform != SN_RESIZE_ALIGN_CORNERS) &&
           (!has_sizes || (sizes->dtype == SNUG_INT64 && request.policy == SN_ASPECT_STRETCH));
}

/* A cubic has four taps along each axis. */
static double resize_rereads(const sn_node *node) {
    return pow(4, node->outputs[0]->type.rank);
}

static const sn_op resize = {
    .name = "Resize",
    .attributes = "antialias:i axes:I coordinate_transformation_mode:s cubic_coeff_a:f "
                  "exclude_outside:i extrapolation_value:f keep_aspect_ratio_policy:s mode:s "
                  "nearest_mode:s",
    .min_inputs = 1,
    .max_inputs = 4,
    .max_outputs = 1,
    .host_inputs = SN_INPUT(SN_RESIZE_ROI_INPUT) | SN_INPUT(SN_RESIZE_SCALES_INPUT) |
                   SN_INPUT(SN_RESIZE_SIZES_INPUT),
    .layout = SN_PREFERS_OUTPUT_LAYOUT,
    .rows = resize_rows,
    .region = &(const sn_region_rule){.map_rows = map_resize},
    .rereads = resize_rereads,
    .infer_shapes = resize_shapes,
    .run = run_resize,
};

const sn_op *const sn_resize_ops[] = {&resize, NULL};
