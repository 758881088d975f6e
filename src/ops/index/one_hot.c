/* OneHot. As ONNX specifies, an index out of range gives a row of off values and no fault. */
#include <inttypes.h>

#include "ops/elements.h"
#include "ops/operands.h"
#include "ops/walk.h"

enum {
    INDICES,
    DEPTH,
    VALUES,
};

static snug_status one_hot_dtypes(const sn_infer *infer) {
    infer->outputs[0].dtype = infer->inputs[VALUES].type.dtype;
    return SNUG_OK;
}

/* The depth may be a real, which is truncated. */
static snug_status read_depth(const sn_infer *infer, sn_dim *depth) {
    const sn_fact *fact = &infer->inputs[DEPTH];
    SN_TRY(sn_check_count(infer, DEPTH, 1, "depth"));
    if (fact->data != NULL) {
        sn_tensor scalar = {.data = (void *)fact->data, .dtype = fact->type.dtype};
        *depth = sn_dim_number(sn_int_from_real(sn_load_real(&scalar, 0)));
    } else {
        *depth = fact->symbols != NULL ? fact->symbols[0] : sn_dim_unknown(infer->dims);
    }
    if (sn_dim_known(*depth) && *depth < 0) {
        return sn_reject("'depth' is %" PRId64 ", expected a size", *depth);
    }
    return SNUG_OK;
}

static snug_status one_hot_shapes(const sn_infer *infer) {
    const sn_type *indices = &infer->inputs[INDICES].type;
    int rank = indices->rank + 1;
    int added = 0;
    sn_dim depth = 0;
    SN_TRY(sn_check_result_rank(rank));
    SN_TRY(sn_resolve_axis(sn_node_int(infer->node, "axis", -1), rank, &added));
    SN_TRY(sn_check_count(infer, VALUES, 2, "values"));
    SN_TRY(read_depth(infer, &depth));
    infer->outputs[0].rank = rank;
    for (int axis = 0; axis < rank; axis++) {
        infer->outputs[0].dims[axis] = axis == added ? depth : indices->dims[axis - (axis > added)];
    }
    return SNUG_OK;
}

static snug_status one_hot_run(const sn_call *call) {
    const sn_tensor *output = &call->outputs[0];
    const sn_tensor *indices = &call->inputs[INDICES];
    int added = sn_node_axis(call->node, -1, output->rank);
    sn_one_hot_args args = {
        .output = *output,
        .indices = sn_tensor_spread(indices, output),
        .classes = sn_tensor_counter(output, added),
        .values = call->inputs[VALUES],
        .depth = output->dims[added],
    };
    for (int axis = 0; axis < indices->rank; axis++) {
        args.indices.strides[axis + (axis >= added)] = indices->strides[axis];
    }
    SN_WALK_TOGETHER(&args.output, &args.indices, &args.classes);
    return SN_LAUNCH(call, one_hot, &args, sn_tensor_count(output));
}

const sn_op sn_one_hot_op = {
    .name = "OneHot",
    .attributes = "axis:i",
    .min_inputs = 3,
    .max_inputs = 3,
    .max_outputs = 1,
    .host_inputs = SN_INPUT(DEPTH),
    .infer_dtypes = one_hot_dtypes,
    .infer_shapes = one_hot_shapes,
    .run = one_hot_run,
};
