/* Linear quantisation as elementwise operators, so that it fuses with its neighbours and folds
 * into weights. Import gives scales and zero points shapes that broadcast, with AlongAxis. */

#include "ops/elementwise/operators.h"
#include "ops/expect.h"

enum {
    DATA,
    SCALE,
    ZERO_POINT
};

/* ONNX writes 0 for "not given". */
static snug_status read_dtype_or(const sn_node *node, const char *name, snug_dtype fallback,
                                 snug_dtype *dtype) {
    *dtype = fallback;
    return sn_node_int(node, name, 0) != 0 ? sn_read_dtype(node, name, fallback, dtype) : SNUG_OK;
}

static snug_status quantize_dtypes(const sn_infer *infer) {
    const sn_fact *zero = sn_infer_input(infer, ZERO_POINT);
    snug_dtype implied = zero != NULL ? zero->type.dtype : SNUG_UINT8;
    snug_dtype *dtype = &infer->outputs[0].dtype;
    SN_TRY(read_dtype_or(infer->node, "output_dtype", implied, dtype));
    if (zero != NULL && *dtype != implied) {
        return sn_reject("the zero point is %s, but output_dtype is %s", snug_dtype_name(implied),
                         snug_dtype_name(*dtype));
    }
    if (!sn_dtype_is_integer(*dtype) || snug_dtype_size(*dtype) > 2) {
        return sn_reject("it would give %s, expected integers of 8 or 16 bits",
                         snug_dtype_name(*dtype));
    }
    snug_dtype precision;
    return read_dtype_or(infer->node, "precision", SNUG_FLOAT32, &precision);
}

static int in_float(sn_formula *formula, int reg) {
    return sn_formula_cast(formula, reg, SNUG_FLOAT32);
}

static int combine(sn_formula *formula, sn_code code, int a, int b) {
    return sn_formula_apply(formula, code, SNUG_FLOAT32, a, b, 0);
}

static bool has_zero_point(const sn_node *node) {
    return sn_node_input(node, ZERO_POINT) != NULL;
}

static snug_status emit_quantize(const sn_node *node, sn_formula *formula, const int *inputs,
                                 int *result) {
    snug_dtype dtype =
        has_zero_point(node) ? sn_formula_dtype(formula, inputs[ZERO_POINT]) : SNUG_UINT8;
    snug_dtype precision = sn_formula_dtype(formula, inputs[SCALE]);
    SN_TRY(read_dtype_or(node, "output_dtype", dtype, &dtype));
    SN_TRY(read_dtype_or(node, "precision", precision, &precision));
    int data = in_float(formula, inputs[DATA]);
    int steps = combine(formula, SN_CODE_DIV, data, in_float(formula, inputs[SCALE]));
    if (sn_dtype_is_half(precision)) {
        steps = in_float(formula, sn_formula_cast(formula, steps, precision));
    }
    steps = combine(formula, SN_CODE_ROUND, steps, 0);
    if (has_zero_point(node)) {
        steps = combine(formula, SN_CODE_ADD, steps, in_float(formula, inputs[ZERO_POINT]));
    }
    double levels = snug_dtype_size(dtype) == 1 ? 256 : 65536;
    double lowest = sn_dtype_is_unsigned(dtype) ? 0 : -levels / 2;
    int low = sn_formula_real(formula, lowest, SNUG_FLOAT32);
    int high = sn_formula_real(formula, lowest + levels - 1, SNUG_FLOAT32);
    steps = sn_formula_apply(formula, SN_CODE_CLIP, SNUG_FLOAT32, steps, low, high);
    *result = sn_formula_cast(formula, steps, dtype);
    return SNUG_OK;
}

static snug_status dequantize_dtypes(const sn_infer *infer) {
    SN_TRY(sn_check_integers(infer, DATA, "x"));
    SN_TRY(sn_check_alike(infer, DATA, ZERO_POINT));
    SN_TRY(sn_expect_reals(infer, SCALE));
    return read_dtype_or(infer->node, "output_dtype", infer->inputs[SCALE].type.dtype,
                         &infer->outputs[0].dtype);
}

static snug_status emit_dequantize(const sn_node *node, sn_formula *formula, const int *inputs,
                                   int *result) {
    snug_dtype dtype = sn_formula_dtype(formula, inputs[SCALE]);
    SN_TRY(read_dtype_or(node, "output_dtype", dtype, &dtype));
    int steps = in_float(formula, inputs[DATA]);
    if (has_zero_point(node)) {
        steps = combine(formula, SN_CODE_SUB, steps, in_float(formula, inputs[ZERO_POINT]));
    }
    int value = combine(formula, SN_CODE_MUL, steps, in_float(formula, inputs[SCALE]));
    *result = sn_formula_cast(formula, value, dtype);
    return SNUG_OK;
}

/* Input 1 is the shape of the data. A scalar stays, and so does a parameter of several axes. */
static snug_status along_axis_shapes(const sn_infer *infer) {
    const sn_type *parameter = &infer->inputs[0].type;
    sn_type *output = &infer->outputs[0];
    if (parameter->rank != 1) {
        return sn_shapes_like_input(infer);
    }
    SN_TRY(sn_read_shape(infer, 1, output));
    for (int axis = 0; axis < output->rank; axis++) {
        output->dims[axis] = 1;
    }
    int64_t given = sn_node_int(infer->node, "axis", 1);
    bool has_axis = given >= -output->rank && given < output->rank;
    if (output->rank == SN_UNKNOWN_RANK || (!has_axis && !sn_dim_conflict(parameter->dims[0], 1))) {
        return SNUG_OK;
    }
    int axis = 0;
    SN_TRY(sn_resolve_axis(given, output->rank, &axis));
    output->dims[axis] = parameter->dims[0];
    return SNUG_OK;
}

const sn_op sn_quantize_op = {
    .name = "QuantizeLinear",
    .attributes = "output_dtype:i precision:i saturate:i",
    .min_inputs = 2,
    .max_inputs = 3,
    .max_outputs = 1,
    .layout = SN_PREFERS_OUTPUT_LAYOUT,
    .rows = sn_rows_broadcast,
    .infer_dtypes = quantize_dtypes,
    .infer_shapes = sn_shapes_stretch_to_first,
    .emit = emit_quantize,
};

const sn_op sn_dequantize_op = {
    .name = "DequantizeLinear",
    .attributes = "output_dtype:i",
    .min_inputs = 2,
    .max_inputs = 3,
    .max_outputs = 1,
    .layout = SN_PREFERS_OUTPUT_LAYOUT,
    .rows = sn_rows_broadcast,
    .infer_dtypes = dequantize_dtypes,
    .infer_shapes = sn_shapes_stretch_to_first,
    .emit = emit_dequantize,
};

const sn_op sn_along_axis_op = {
    .name = "AlongAxis",
    .attributes = "axis:i",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .flags = SN_OP_INTERNAL | SN_OP_RESHAPES | SN_OP_MOVES,
    .host_inputs = SN_INPUT(1),
    .infer_dtypes = sn_dtypes_of_first,
    .infer_shapes = along_axis_shapes,
};
