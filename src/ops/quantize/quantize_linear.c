/* Linear quantisation as elementwise operators, so that it fuses with its neighbours and folds
 * into weights. Import gives scales and zero points shapes that broadcast, with AlongAxis.
 * The attribute `small_type` is ONNX's number for a type that a wider dtype holds. */

#include <math.h>

#include "ops/elementwise/operators.h"
#include "ops/expect.h"
#include "ops/quantize/small_types.h"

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
    const sn_small_type *small = sn_node_small_type(infer->node);
    snug_dtype implied = small != NULL  ? small->holder
                         : zero != NULL ? zero->type.dtype
                                        : SNUG_UINT8;
    snug_dtype *dtype = &infer->outputs[0].dtype;
    SN_TRY(read_dtype_or(infer->node, "output_dtype", implied, dtype));
    if (zero != NULL && *dtype != implied) {
        return sn_reject("the zero point is %s, but output_dtype is %s", snug_dtype_name(implied),
                         snug_dtype_name(*dtype));
    }
    if (small == NULL && (!sn_dtype_is_integer(*dtype) || snug_dtype_size(*dtype) > 2)) {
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

static int with_number(sn_formula *formula, sn_code code, int reg, double number) {
    return combine(formula, code, reg, sn_formula_real(formula, number, SNUG_FLOAT32));
}

static int clipped(sn_formula *formula, int reg, double lowest, double highest) {
    int low = sn_formula_real(formula, lowest, SNUG_FLOAT32);
    int high = sn_formula_real(formula, highest, SNUG_FLOAT32);
    return sn_formula_apply(formula, SN_CODE_CLIP, SNUG_FLOAT32, reg, low, high);
}

/* Rounding makes an inexact power exact, up to this exponent. */
#define LARGEST_EXACT_EXPONENT 15

static int power_of_two(sn_formula *formula, int exponent) {
    int power = combine(formula, SN_CODE_POW, sn_formula_real(formula, 2, SNUG_FLOAT32), exponent);
    return combine(formula, SN_CODE_ROUND, power, 0);
}

/* To a multiple of the step that the type has at this size. Where the logarithm errs, x is so close
 * to a power of two that either step gives it. */
static int rounded_as_real(sn_formula *formula, int x, const sn_small_type *type) {
    x = clipped(formula, x, type->lowest, type->highest);
    double smallest_normal = ldexp(1, 1 - type->bias);
    int size =
        with_number(formula, SN_CODE_MUL, combine(formula, SN_CODE_ABS, x, 0), 1 / smallest_normal);
    int logarithm = combine(formula, SN_CODE_LOG, with_number(formula, SN_CODE_MAX, size, 1), 0);
    int octave =
        combine(formula, SN_CODE_FLOOR, with_number(formula, SN_CODE_MUL, logarithm, M_LOG2E), 0);
    int step = sn_formula_real(formula, ldexp(smallest_normal, -type->mantissa_bits), SNUG_FLOAT32);
    if (type->highest / smallest_normal >= 2 << LARGEST_EXACT_EXPONENT) {
        int part = with_number(formula, SN_CODE_MIN, octave, LARGEST_EXACT_EXPONENT);
        step = combine(formula, SN_CODE_MUL, step, power_of_two(formula, part));
        octave = combine(formula, SN_CODE_SUB, octave, part);
    }
    step = combine(formula, SN_CODE_MUL, step, power_of_two(formula, octave));
    int steps = combine(formula, SN_CODE_ROUND, combine(formula, SN_CODE_DIV, x, step), 0);
    return combine(formula, SN_CODE_MUL, steps, step);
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
    const sn_small_type *small = sn_node_small_type(node);
    if (small != NULL && small->holder == SNUG_FLOAT32) {
        *result = rounded_as_real(formula, steps, small);
        return SNUG_OK;
    }
    if (sn_dtype_is_half(precision)) {
        steps = in_float(formula, sn_formula_cast(formula, steps, precision));
    }
    steps = combine(formula, SN_CODE_ROUND, steps, 0);
    if (has_zero_point(node)) {
        steps = combine(formula, SN_CODE_ADD, steps, in_float(formula, inputs[ZERO_POINT]));
    }
    double levels = snug_dtype_size(dtype) == 1 ? 256 : 65536;
    double lowest = sn_dtype_is_unsigned(dtype) ? 0 : -levels / 2;
    steps = small != NULL ? clipped(formula, steps, small->lowest, small->highest)
                          : clipped(formula, steps, lowest, lowest + levels - 1);
    *result = sn_formula_cast(formula, steps, small != NULL ? small->holder : dtype);
    return SNUG_OK;
}

static snug_status dequantize_dtypes(const sn_infer *infer) {
    SN_TRY(sn_node_small_type(infer->node) == NULL ? sn_check_integers(infer, DATA, "x") : SNUG_OK);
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
    .attributes = "output_dtype:i precision:i saturate:i small_type:i",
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
    .attributes = "output_dtype:i small_type:i",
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
