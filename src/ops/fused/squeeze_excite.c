/* SqueezeExcite. */
#include "ops/elements.h"
#include "ops/fused/fused.h"
#include "ops/operands.h"
#include "ops/region.h"

static bool layer_maps(const sn_fact *weights, sn_dim from, sn_dim to) {
    const sn_type *bias = &weights[1].type;
    return weights->type.rank == 2 && !sn_dim_conflict(weights->type.dims[0], from) &&
           !sn_dim_conflict(weights->type.dims[1], to) && bias->rank == 1 &&
           !sn_dim_conflict(bias->dims[0], to);
}

static snug_status excite_shapes(const sn_infer *infer) {
    SN_TRY(sn_check_least_rank(infer, 0, 3));
    const sn_type *input = &infer->inputs[0].type;
    const sn_fact *first = &infer->inputs[SN_EXCITE_FIRST];
    sn_dim hidden = first->type.dims[1];
    if (!layer_maps(first, input->dims[1], hidden) ||
        !layer_maps(&infer->inputs[SN_EXCITE_SECOND], hidden, input->dims[1])) {
        return sn_reject("the input %s does not suit the weights %s", SN_SHAPE_OF(input),
                         SN_SHAPE_OF(&first->type));
    }
    return sn_shapes_like_input(infer);
}

static size_t excite_workspace(const sn_call *call) {
    const int64_t *first = call->inputs[SN_EXCITE_FIRST].dims;
    size_t size = 0;
    bool overflows = __builtin_mul_overflow((size_t)call->inputs[0].dims[0],
                                            (size_t)(first[0] + first[1]) * sizeof(float), &size);
    return overflows ? SIZE_MAX : size;
}

static snug_status run_layer(const sn_call *call, int weights, sn_activation activation,
                             const float *input, float *output) {
    sn_gate_layer_args args = {
        .input = input,
        .weights = call->inputs[weights],
        .bias = call->inputs[weights + 1],
        .activation = activation,
    };
    args.output = output;
    return SN_LAUNCH(call, gate_layer, &args, call->inputs[0].dims[0] * args.weights.dims[1]);
}

/* The gates take the place of the means, at the start of the workspace. */
static snug_status find_gates(const sn_call *call, int64_t planes) {
    float *per_plane = call->workspace;
    float *hidden = per_plane + planes;
    SN_TRY(
        run_layer(call, SN_EXCITE_FIRST, sn_node_inner_activation(call->node), per_plane, hidden));
    return run_layer(call, SN_EXCITE_SECOND, sn_node_activation(call->node), hidden, per_plane);
}

static snug_status run_excite(const sn_call *call) {
    const sn_tensor *input = &call->inputs[0];
    int64_t planes = input->dims[0] * input->dims[1];
    int64_t pixels = sn_tensor_count(input) / planes;
    const sn_squeeze_planes_args squeeze = {call->workspace, *input, pixels};
    SN_TRY(SN_LAUNCH(call, squeeze_planes, &squeeze, planes));
    SN_TRY(find_gates(call, planes));
    const sn_scale_planes_args scale = {call->outputs[0], *input, call->workspace, pixels};
    return SN_LAUNCH(call, scale_planes, &scale, planes * pixels);
}

static snug_status find_rescalings(const sn_call *call) {
    const sn_tensor *moments = &call->inputs[0];
    int64_t planes = moments->dims[0] * moments->dims[1];
    const sn_take_means_args means = {call->workspace, moments->data};
    SN_TRY(SN_LAUNCH(call, take_means, &means, planes));
    SN_TRY(find_gates(call, planes));
    const sn_gate_rescaling_args gates = {call->outputs[0].data, call->workspace, moments->dims[1]};
    return SN_LAUNCH(call, gate_rescaling, &gates, planes);
}

static const sn_region_rule excite_region = {.find_rescalings = find_rescalings,
                                             .workspace = excite_workspace};

const sn_op sn_squeeze_excite_op = {
    .name = "SqueezeExcite",
    .attributes = SN_FUSED_ATTRIBUTES,
    .min_inputs = SN_EXCITE_INPUTS,
    .max_inputs = SN_EXCITE_INPUTS,
    .max_outputs = 1,
    .flags = SN_OP_INTERNAL,
    .precision = SN_PRECISION_LAYER,
    .layout = SN_PREFERS_CHANNELS_LAST,
    .rows = sn_rows_per_sample,
    .region = &excite_region,
    .infer_dtypes = sn_dtypes_real,
    .infer_shapes = excite_shapes,
    .run = run_excite,
    .workspace = excite_workspace,
};
