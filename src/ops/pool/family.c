/* MaxPool, AveragePool and LpPool. The global pools are reductions. */
#include <inttypes.h>

#include "ops/conv/geometry.h"
#include "ops/elements.h"
#include "ops/registry.h"
#include "ops/rules.h"

static snug_status max_pool_dtypes(const sn_infer *infer) {
    snug_dtype dtype = infer->inputs[0].type.dtype;
    if (!sn_dtype_is_real(dtype) && dtype != SNUG_INT8 && dtype != SNUG_UINT8) {
        return sn_reject("the input must hold reals, int8 or uint8, not %s",
                         snug_dtype_name(dtype));
    }
    infer->outputs[0].dtype = dtype;
    if (infer->node->output_count > 1) {
        infer->outputs[1].dtype = SNUG_INT64;
    }
    return SNUG_OK;
}

static snug_status pool_shapes(const sn_infer *infer) {
    int64_t power = sn_node_int(infer->node, "p", 2);
    if (power < 1) {
        return sn_reject("p is %" PRId64 ", but must be at least 1", power);
    }
    SN_TRY(sn_infer_window(infer, NULL));
    if (infer->node->output_count > 1) {
        sn_copy_shape(&infer->outputs[1], &infer->outputs[0]);
    }
    return SNUG_OK;
}

static sn_pool_args pool_arguments(const sn_call *call) {
    return (sn_pool_args){
        .output = call->outputs[0],
        .input = call->inputs[0],
        .window = sn_node_window(call->node, &call->inputs[0], NULL),
        .power = (double)sn_node_int(call->node, "p", 2),
    };
}

/* storage_order reverses the spatial axes alone. */
static void number_elements(const sn_tensor *input, bool column_major, int64_t *strides) {
    int64_t stride = 1;
    for (int step = input->rank - 1; step >= 0; step--) {
        int axis = column_major && step >= 2 ? input->rank + 1 - step : step;
        strides[axis] = stride;
        stride *= input->dims[axis];
    }
}

static snug_status run_max_pool(const sn_call *call) {
    sn_pool_args args = pool_arguments(call);
    args.margin_value = sn_node_float(call->node, "margin_value", NAN);
    if (sn_call_output(call, 1) != NULL) {
        args.indices = call->outputs[1];
        number_elements(&args.input, sn_node_int(call->node, "storage_order", 0) != 0,
                        args.numbering);
    }
    return SN_LAUNCH(call, max_pool, &args, sn_tensor_count(&args.output));
}

static snug_status run_average_pool(const sn_call *call) {
    sn_pool_args args = pool_arguments(call);
    return SN_LAUNCH(call, average_pool, &args, sn_tensor_count(&args.output));
}

static snug_status run_lp_pool(const sn_call *call) {
    sn_pool_args args = pool_arguments(call);
    return SN_LAUNCH(call, lp_pool, &args, sn_tensor_count(&args.output));
}

/* The indices count from the start of the batch. */
static int max_pool_rows(const sn_node *node, int axis, int input) {
    bool numbers = node->output_count > 1 && sn_value_used(node->outputs[1]);
    return numbers ? SN_ROWS_MIXED : sn_rows_per_sample(node, axis, input);
}

static const sn_op max_pool = {
    .name = "MaxPool",
    .attributes = SN_WINDOW_ATTRIBUTES " ceil_mode:i may_overhang:i storage_order:i margin_value:f",
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = 2,
    .layout = SN_PREFERS_CHANNELS_LAST,
    .rows = max_pool_rows,
    .region = &sn_window_region,
    .infer_dtypes = max_pool_dtypes,
    .infer_shapes = pool_shapes,
    .run = run_max_pool,
};

static const sn_op average_pool = {
    .name = "AveragePool",
    .attributes = SN_WINDOW_ATTRIBUTES " ceil_mode:i may_overhang:i count_include_pad:i",
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = 1,
    .layout = SN_PREFERS_CHANNELS_LAST,
    .rows = sn_rows_per_sample,
    .region = &sn_window_region,
    .infer_dtypes = sn_dtypes_real,
    .infer_shapes = pool_shapes,
    .run = run_average_pool,
};

static const sn_op lp_pool = {
    .name = "LpPool",
    .attributes = SN_WINDOW_ATTRIBUTES " ceil_mode:i may_overhang:i p:i",
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = 1,
    .rows = sn_rows_per_sample,
    .region = &sn_window_region,
    .infer_dtypes = sn_dtypes_real,
    .infer_shapes = pool_shapes,
    .run = run_lp_pool,
};

const sn_op *const sn_pool_ops[] = {&max_pool, &average_pool, &lp_pool, NULL};
