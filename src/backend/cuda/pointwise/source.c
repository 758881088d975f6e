/* Writes a formula as CUDA source that agrees with the reference interpreter. */
#include "backend/cuda/pointwise/source.h"

#include <inttypes.h>

#include "backend/cuda/pointwise/frame.h"
#include "base/text.h"
#include "ops/elementwise/elements.h"
#include "ops/elementwise/pointwise.h"

/* The text around an expression. */
typedef struct wrapper {
    const char *before;
    const char *after;
} wrapper;

static const char *register_type(int dtype) {
    static const char *const names[] = {
        [SN_HELD_SINGLE] = "float",
        [SN_HELD_DOUBLE] = "double",
        [SN_HELD_SIGNED] = "int64_t",
        [SN_HELD_UNSIGNED] = "uint64_t",
    };
    return names[sn_holding_of(dtype)];
}

static int bit_count(int dtype) {
    return 8 * sn_element_size((snug_dtype)dtype);
}

/* From an element's bits, or from an integer that may be wider, to its register. */
static wrapper decoder(int dtype) {
    static const wrapper decoders[] = {
        [SNUG_FLOAT32] = {"__uint_as_float(", ")"},
        [SNUG_FLOAT16] = {"from_half(", ")"},
        [SNUG_BFLOAT16] = {"from_bfloat(", ")"},
        [SNUG_FLOAT64] = {"__longlong_as_double(", ")"},
        [SNUG_BOOL] = {"((", ") != 0)"},
        [SNUG_INT8] = {"int8_t(", ")"},
        [SNUG_INT16] = {"int16_t(", ")"},
        [SNUG_INT32] = {"int32_t(", ")"},
        [SNUG_INT64] = {"int64_t(", ")"},
        [SNUG_UINT8] = {"uint8_t(", ")"},
        [SNUG_UINT16] = {"uint16_t(", ")"},
        [SNUG_UINT32] = {"uint32_t(", ")"},
        [SNUG_UINT64] = {"uint64_t(", ")"},
    };
    return decoders[dtype];
}

/* Appends the bits of register `reg`, which holds `from`, as an element of `to`. */
static void append_encoded(sn_text *text, int reg, int from, int to) {
    static const wrapper reals[] = {
        [SNUG_FLOAT32] = {"__float_as_uint(float(", "))"},
        [SNUG_FLOAT16] = {"to_half(float(", "))"},
        [SNUG_BFLOAT16] = {"to_bfloat(float(", "))"},
        [SNUG_FLOAT64] = {"__double_as_longlong(double(", "))"},
    };
    wrapper around = {"", ""};
    if (sn_dtype_is_real((snug_dtype)to)) {
        around = reals[to];
    } else if (to == SNUG_BOOL) {
        around = decoder(to);
    } else if (sn_dtype_is_real((snug_dtype)from)) {
        around = (wrapper){"to_integer(", ")"};
    }
    sn_text_append(text, "%sr%d%s", around.before, reg, around.after);
}

#define EXPRESSION(code, arity, expression) [SN_CODE_##code] = #expression,

/* NULL if the function does not exist for that dtype. */
static const char *expression_of(sn_code code, int dtype) {
    static const char *const reals[SN_CODE_COUNT] = {SN_REAL_FUNCTIONS(EXPRESSION)
                                                         SN_COMPARISONS(EXPRESSION)};
    static const char *const integers[SN_CODE_COUNT] = {SN_SHARED_INTEGER_FUNCTIONS(
        EXPRESSION) SN_BITWISE_FUNCTIONS(EXPRESSION) SN_COMPARISONS(EXPRESSION)};
    /* Exact division would cost more than the memory traffic around these two. */
    if (sn_holding_of(dtype) == SN_HELD_SINGLE && code == SN_CODE_SIGMOID) {
        return "__fdividef(1, 1 + __expf(-a))";
    }
    if (sn_holding_of(dtype) == SN_HELD_SINGLE && code == SN_CODE_SILU) {
        return "__fdividef(a, 1 + __expf(-a))";
    }
    return sn_dtype_is_real((snug_dtype)dtype) ? reals[code] : integers[code];
}

static snug_status append_function(sn_text *text, const sn_formula *formula,
                                   const sn_instruction *step) {
    int dtype = formula->instructions[step->operands[0]].dtype;
    const char *expression = expression_of((sn_code)step->code, dtype);
    if (expression == NULL) {
        return sn_fail(SNUG_INVALID_MODEL, "function %d of a formula does not take %s", step->code,
                       snug_dtype_name((snug_dtype)dtype));
    }
    sn_text_append(text, "[&] { typedef %s T; typedef uint64_t U; ", register_type(dtype));
    for (int i = 0; i < sn_code_arity((sn_code)step->code); i++) {
        sn_text_append(text, "T %c = r%d; ", 'a' + i, step->operands[i]);
    }
    bool divides = step->code == SN_CODE_DIV || step->code == SN_CODE_FMOD;
    if (divides && !sn_dtype_is_real((snug_dtype)dtype)) {
        sn_text_append(text, "if (b == 0) *args.fault = %d; ", SN_FAULT_DIVISION);
    }
    bool wraps = !sn_dtype_is_real((snug_dtype)step->dtype);
    wrapper around = wraps ? decoder(step->dtype) : (wrapper){"", ""};
    sn_text_append(text, "return %s%s%s; }()", around.before, expression, around.after);
    return SNUG_OK;
}

static void append_constant(sn_text *text, const sn_instruction *step) {
    if (sn_holding_of(step->dtype) == SN_HELD_SINGLE) {
        sn_text_append(text, "__uint_as_float(%#" PRIx32 "u)",
                       sn_bits_from_float((float)step->real));
        return;
    }
    const char *reader = step->dtype == SNUG_FLOAT64 ? "__longlong_as_double" : "";
    sn_text_append(text, "%s(int64_t(%#" PRIx64 "ull))", reader, (uint64_t)step->integer);
}

static int operand_of(const sn_pointwise_signature *signature, int input) {
    int operand = 1;
    while (operand < signature->count && signature->inputs[operand] != input) {
        operand++;
    }
    return operand;
}

static snug_status append_value(sn_text *text, const sn_formula *formula,
                                const sn_pointwise_signature *signature,
                                const sn_instruction *step) {
    const uint8_t *operands = step->operands;
    wrapper decode = decoder(step->dtype);
    switch (step->code) {
    case SN_CODE_INPUT:
        sn_text_append(text, "%soperand%d.get(lane)%s", decode.before,
                       operand_of(signature, operands[0]), decode.after);
        return SNUG_OK;
    case SN_CODE_CONSTANT:
        append_constant(text, step);
        return SNUG_OK;
    case SN_CODE_CAST:
        sn_text_append(text, "%s", decode.before);
        append_encoded(text, operands[0], formula->instructions[operands[0]].dtype, step->dtype);
        sn_text_append(text, "%s", decode.after);
        return SNUG_OK;
    case SN_CODE_SELECT:
        sn_text_append(text, "r%d != 0 ? r%d : r%d", operands[0], operands[1], operands[2]);
        return SNUG_OK;
    default:
        return append_function(text, formula, step);
    }
}

static sn_pointwise_signature signature_of(const sn_formula *formula, snug_dtype output) {
    sn_pointwise_signature signature = {.count = 1, .dtypes = {output}};
    int narrowest = bit_count(output);
    for (int i = 0; i < formula->count; i++) {
        const sn_instruction *step = &formula->instructions[i];
        if (step->code == SN_CODE_INPUT &&
            operand_of(&signature, step->operands[0]) == signature.count) {
            signature.inputs[signature.count] = step->operands[0];
            signature.dtypes[signature.count++] = (snug_dtype)step->dtype;
            narrowest = SN_MIN(narrowest, bit_count(step->dtype));
        }
    }
    signature.lanes = narrowest <= 16 ? 8 : 4;
    return signature;
}

static snug_status append_kernel(sn_text *text, const sn_formula *formula,
                                 const sn_pointwise_signature *signature) {
    sn_text_append(text,
                   "extern \"C\" __global__ void __launch_bounds__(256) " SN_POINTWISE_ENTRY
                   "(const __grid_constant__ sn_pointwise_args args) {\n%s",
                   sn_pointwise_opening);
    for (int i = 0; i < signature->count; i++) {
        sn_text_append(text, "Lanes<uint%d_t> operand%d;\n", bit_count(signature->dtypes[i]), i);
    }
    for (int i = 1; i < signature->count; i++) {
        sn_text_append(text, "operand%d.load(args.operands[%d], offsets[%d], valid);\n", i, i, i);
    }
    sn_text_append(text, "UNROLLED for (int lane = 0; lane < LANES; lane++) {\n");
    for (int i = 0; i < formula->count; i++) {
        sn_text_append(text, "%s r%d = ", register_type(formula->instructions[i].dtype), i);
        SN_TRY(append_value(text, formula, signature, &formula->instructions[i]));
        sn_text_append(text, ";\n");
    }
    int last = formula->count - 1;
    sn_text_append(text, "operand0.set(lane, ");
    append_encoded(text, last, formula->instructions[last].dtype, signature->dtypes[0]);
    sn_text_append(text, ");\n}\noperand0.store(args.operands[0], offsets[0], valid);\n}\n");
    return SNUG_OK;
}

snug_status sn_pointwise_source(const sn_formula *formula, snug_dtype output,
                                sn_pointwise_signature *signature, char **source) {
    *signature = signature_of(formula, output);
    sn_text text = {0};
    sn_text_append(&text, "#define LANES %d\n#define OPERANDS %d\n%s%s%s%s%s", signature->lanes,
                   signature->count, sn_pointwise_macros, sn_pointwise_await, sn_pointwise_numbers,
                   sn_pointwise_types, sn_pointwise_lanes);
    snug_status status = append_kernel(&text, formula, signature);
    if (status != SNUG_OK) {
        sn_text_release(&text);
        return status;
    }
    return sn_text_finish(&text, source);
}
