/* RoiAlign. */
#include <inttypes.h>

#include "ops/elements.h"
#include "ops/expect.h"
#include "ops/sample/sample.h"

/* The work for one result grows with the square of this, whatever the tensors' sizes. */
#define MOST_SAMPLES 256

static const char *const pooling_modes[] = {"avg", "max", NULL};
static const char *const corner_modes[] = {"half_pixel", "output_half_pixel", NULL};

static snug_status roi_align_dtypes(const sn_infer *infer) {
    SN_TRY(sn_expect_reals(infer, 0));
    SN_TRY(sn_expect_reals(infer, 1));
    return sn_check_integers(infer, 2, "batch_indices");
}

static snug_status read_bins(const sn_node *node, const char *name, sn_dim *bins) {
    int64_t given = sn_node_int(node, name, 1);
    if (given < 1) {
        return sn_reject("'%s' is %" PRId64 ", expected 1 or more", name, given);
    }
    *bins = given;
    return SNUG_OK;
}

static snug_status roi_align_shapes(const sn_infer *infer) {
    const sn_node *node = infer->node;
    const sn_type *input = &infer->inputs[0].type;
    const sn_type *corners = &infer->inputs[1].type;
    const sn_type *batches = &infer->inputs[2].type;
    if (input->rank != 4 || corners->rank != 2 || batches->rank != 1 ||
        sn_dim_conflict(corners->dims[1], 4) ||
        sn_dim_conflict(corners->dims[0], batches->dims[0])) {
        return sn_reject("the inputs are %s, %s and %s, expected [N, C, H, W], [region, 4] and "
                         "[region]",
                         SN_SHAPE_OF(input), SN_SHAPE_OF(corners), SN_SHAPE_OF(batches));
    }
    if (input->dims[2] > INT32_MAX || input->dims[3] > INT32_MAX) {
        return sn_reject("a side of the picture %s is over %d", SN_SHAPE_OF(input), INT32_MAX);
    }
    SN_TRY(sn_check_word(node, "mode", pooling_modes));
    SN_TRY(sn_check_word(node, "coordinate_transformation_mode", corner_modes));
    int64_t samples = sn_node_int(node, "sampling_ratio", 0);
    if (samples < 0 || samples > MOST_SAMPLES) {
        return sn_reject("'sampling_ratio' is %" PRId64 ", expected 0 to %d", samples,
                         MOST_SAMPLES);
    }
    sn_type *output = &infer->outputs[0];
    *output = (sn_type){output->dtype, 4, {corners->dims[0], input->dims[1]}};
    SN_TRY(read_bins(node, "output_height", &output->dims[2]));
    return read_bins(node, "output_width", &output->dims[3]);
}

sn_regions sn_read_regions(const sn_node *node, const sn_tensor *inputs) {
    return (sn_regions){
        .corners = inputs[1],
        .batches = inputs[2],
        .batch_count = inputs[0].dims[0],
        .sizes = {inputs[0].dims[2], inputs[0].dims[3]},
        .bins = {sn_node_int(node, "output_height", 1), sn_node_int(node, "output_width", 1)},
        .scale = sn_node_float(node, "spatial_scale", 1),
        .samples = (int32_t)sn_node_int(node, "sampling_ratio", 0),
        .half_pixel = sn_node_word(node, "coordinate_transformation_mode", corner_modes) == 0,
        .takes_max = sn_node_word(node, "mode", pooling_modes) == 1,
    };
}

static snug_status roi_align_run(const sn_call *call) {
    sn_roi_align_args args = {call->outputs[0], call->inputs[0],
                              sn_read_regions(call->node, call->inputs)};
    args.regions.fault = call->fault;
    return SN_LAUNCH(call, roi_align, &args, sn_tensor_count(&args.output));
}

const sn_op sn_roi_align_op = {
    .name = "RoiAlign",
    .attributes = "coordinate_transformation_mode:s mode:s output_height:i output_width:i "
                  "sampling_ratio:i spatial_scale:f",
    .min_inputs = 3,
    .max_inputs = 3,
    .max_outputs = 1,
    .flags = SN_OP_CAN_FAULT,
    .rereads = sn_rereads_unbounded,
    .position_inputs = SN_INPUT(1),
    .infer_dtypes = roi_align_dtypes,
    .infer_shapes = roi_align_shapes,
    .run = roi_align_run,
};
