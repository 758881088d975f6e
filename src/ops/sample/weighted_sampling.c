/* WeightedSampling: a weighted sum of bilinear samples from several pictures, which the passes make
 * of deformable attention. Input 0 holds the weights of all levels' points. Then each level has a
 * picture and a grid, which GridSample would read with its default attributes. */
#include "ops/elements.h"
#include "ops/expect.h"

static snug_status sampling_shapes(const sn_infer *infer) {
    SN_TRY(sn_expect_rank(infer, 0, "weights", 4));
    const sn_dim *weights = infer->inputs[0].type.dims;
    const sn_dim *first = infer->inputs[1].type.dims;
    sn_dim points = 0;
    for (int i = 1; i < infer->node->input_count; i += 2) {
        if (sn_infer_input(infer, i) == NULL || sn_infer_input(infer, i + 1) == NULL) {
            return sn_reject("every level needs a picture and a grid");
        }
        SN_TRY(sn_expect_rank(infer, i, "picture", 5));
        SN_TRY(sn_expect_rank(infer, i + 1, "grid", 5));
        const sn_dim *picture = infer->inputs[i].type.dims;
        sn_dim count = infer->inputs[i + 1].type.dims[3];
        SN_TRY(SN_EXPECT(infer, i, "picture", weights[0], weights[1], first[2], picture[3],
                         picture[4]));
        SN_TRY(SN_EXPECT(infer, i + 1, "grid", weights[0], weights[1], weights[2], count, 2));
        points = sn_dim_add(infer->dims, points, count);
    }
    SN_TRY(SN_EXPECT(infer, 0, "weights", weights[0], weights[1], weights[2], points));
    SN_SHAPE(infer, 0, weights[0], weights[2], weights[1], first[2]);
    return SNUG_OK;
}

static snug_status run_sampling(const sn_call *call) {
    sn_weighted_sampling_args args = {
        .output = call->outputs[0],
        .weights = call->inputs[0],
        .levels = call->node->input_count / 2,
    };
    for (int level = 0; level < args.levels; level++) {
        args.pictures[level] = call->inputs[1 + 2 * level];
        args.grids[level] = call->inputs[2 + 2 * level];
    }
    return SN_LAUNCH(call, weighted_sampling, &args, sn_tensor_count(&args.output));
}

const sn_op sn_weighted_sampling_op = {
    .name = "WeightedSampling",
    .attributes = "",
    .min_inputs = 3,
    .max_inputs = 1 + 2 * SN_MOST_SAMPLED_LEVELS,
    .max_outputs = 1,
    .flags = SN_OP_INTERNAL,
    .rereads = sn_rereads_unbounded,
    .position_inputs = SN_INPUT(2) | SN_INPUT(4) | SN_INPUT(6) | SN_INPUT(8) | SN_INPUT(10),
    .rows = sn_rows_all_per_sample,
    .infer_dtypes = sn_dtypes_real,
    .infer_shapes = sampling_shapes,
    .run = run_sampling,
};
