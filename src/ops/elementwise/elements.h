/* The reference interpreter of formulas, which serves every elementwise operator. */
#pragma once

#include "ops/element.h"
#include "ops/elementwise/formula.h"

#define SN_ELEMENTWISE_ELEMENTS(X) X(formula)

typedef union {
    float single;
    double real;
    int64_t integer; /* also the bits of a uint64 */
} sn_register;

/* How a register holds a dtype. */
typedef enum {
    SN_HELD_SINGLE,
    SN_HELD_DOUBLE,
    SN_HELD_SIGNED,
    SN_HELD_UNSIGNED,
} sn_holding;

SN_ELEMENT sn_holding sn_holding_of(int dtype) {
    switch (dtype) {
    case SNUG_FLOAT32:
    case SNUG_FLOAT16:
    case SNUG_BFLOAT16:
        return SN_HELD_SINGLE;
    case SNUG_FLOAT64:
        return SN_HELD_DOUBLE;
    case SNUG_UINT64:
        return SN_HELD_UNSIGNED;
    default:
        return SN_HELD_SIGNED;
    }
}

SN_ELEMENT int64_t sn_wrap_integer(int64_t value, int dtype) {
    switch (dtype) {
    case SNUG_INT32:
        return (int32_t)value;
    case SNUG_UINT32:
        return (uint32_t)value;
    case SNUG_INT16:
        return (int16_t)value;
    case SNUG_UINT16:
        return (uint16_t)value;
    case SNUG_INT8:
        return (int8_t)value;
    case SNUG_UINT8:
        return (uint8_t)value;
    case SNUG_BOOL:
        return value != 0;
    default:
        return value;
    }
}

SN_ELEMENT double sn_register_real(sn_register value, int dtype) {
    switch (sn_holding_of(dtype)) {
    case SN_HELD_SINGLE:
        return value.single;
    case SN_HELD_DOUBLE:
        return value.real;
    case SN_HELD_UNSIGNED:
        return (double)(uint64_t)value.integer;
    default:
        return (double)value.integer;
    }
}

SN_ELEMENT sn_register sn_register_cast(sn_register value, int from, int to) {
    double real = sn_register_real(value, from);
    sn_register result = value;
    if (to == SNUG_FLOAT64) {
        result.real = real;
    } else if (to == SNUG_FLOAT32) {
        result.single = (float)real;
    } else if (to == SNUG_FLOAT16) {
        result.single = sn_float_from_half(sn_half_from_float((float)real));
    } else if (to == SNUG_BFLOAT16) {
        result.single = sn_float_from_bfloat(sn_bfloat_from_float((float)real));
    } else if (to == SNUG_BOOL) {
        result.integer = real != 0;
    } else if (sn_holding_of(from) <= SN_HELD_DOUBLE) {
        result.integer = sn_wrap_integer(sn_int_from_real(real), to);
    } else {
        result.integer = sn_wrap_integer(value.integer, to);
    }
    return result;
}

/* Each function below applies a code to operands that are all held in one way. */

#define SN_APPLY_CASE(code, arity, expression)                                                     \
    case SN_CODE_##code:                                                                           \
        *result = expression;                                                                      \
        break;

#define SN_COMPARE_CASE(code, arity, expression)                                                   \
    case SN_CODE_##code:                                                                           \
        to->integer = expression;                                                                  \
        break;

#pragma push_macro("F")
#undef F
#define F(name) name##f

SN_ELEMENT void sn_apply_single(int code, float a, float b, float c, sn_register *to) {
    typedef float T;
    T *result = &to->single;
    switch (code) {
        SN_REAL_FUNCTIONS(SN_APPLY_CASE)
        SN_COMPARISONS(SN_COMPARE_CASE)
    }
}

#undef F
#define F(name) name

SN_ELEMENT void sn_apply_double(int code, double a, double b, double c, sn_register *to) {
    typedef double T;
    T *result = &to->real;
    switch (code) {
        SN_REAL_FUNCTIONS(SN_APPLY_CASE)
        SN_COMPARISONS(SN_COMPARE_CASE)
    }
}

#pragma pop_macro("F")

SN_ELEMENT void sn_apply_signed(int code, int64_t a, int64_t b, int64_t c, sn_register *to) {
    typedef int64_t T;
    typedef uint64_t U;
    T *result = &to->integer;
    switch (code) {
        /* NOLINTNEXTLINE(misc-redundant-expression): one list serves both signs. */
        SN_SHARED_INTEGER_FUNCTIONS(SN_APPLY_CASE)
        SN_BITWISE_FUNCTIONS(SN_APPLY_CASE)
        SN_COMPARISONS(SN_COMPARE_CASE)
    }
}

SN_ELEMENT void sn_apply_unsigned(int code, uint64_t a, uint64_t b, uint64_t c, sn_register *to) {
    typedef uint64_t T;
    typedef uint64_t U;
    T *result = (T *)&to->integer;
    switch (code) {
        /* NOLINTNEXTLINE(misc-redundant-expression): one list serves both signs. */
        SN_SHARED_INTEGER_FUNCTIONS(SN_APPLY_CASE)
        SN_BITWISE_FUNCTIONS(SN_APPLY_CASE)
        SN_COMPARISONS(SN_COMPARE_CASE)
    }
}

#undef SN_APPLY_CASE
#undef SN_COMPARE_CASE

typedef struct {
    sn_tensor output;
    sn_tensor inputs[SN_FORMULA_MAX_INPUTS]; /* the output's shape */
    sn_formula formula;
    int32_t *fault;
} sn_formula_args;

SN_ELEMENT sn_register sn_formula_function(const sn_formula_args *args, const sn_instruction *step,
                                           const sn_register *registers) {
    sn_register a = registers[step->operands[0]];
    sn_register b = registers[step->operands[1]];
    sn_register c = registers[step->operands[2]];
    sn_register result;
    result.integer = 0;
    switch (sn_holding_of(args->formula.instructions[step->operands[0]].dtype)) {
    case SN_HELD_SINGLE:
        sn_apply_single(step->code, a.single, b.single, c.single, &result);
        return result;
    case SN_HELD_DOUBLE:
        sn_apply_double(step->code, a.real, b.real, c.real, &result);
        return result;
    case SN_HELD_SIGNED:
        sn_apply_signed(step->code, a.integer, b.integer, c.integer, &result);
        break;
    case SN_HELD_UNSIGNED:
        sn_apply_unsigned(step->code, (uint64_t)a.integer, (uint64_t)b.integer, (uint64_t)c.integer,
                          &result);
        break;
    }
    if ((step->code == SN_CODE_DIV || step->code == SN_CODE_FMOD) && b.integer == 0) {
        *args->fault = SN_FAULT_DIVISION;
    }
    result.integer = sn_wrap_integer(result.integer, step->dtype);
    return result;
}

/* The value of an INPUT or CONSTANT instruction. */
SN_ELEMENT sn_register sn_formula_leaf(const sn_formula_args *args, const sn_instruction *step,
                                       const int64_t *coordinates) {
    const sn_tensor *input = &args->inputs[step->operands[0]];
    bool is_input = step->code == SN_CODE_INPUT;
    int64_t at = is_input ? sn_locate(input, coordinates) : 0;
    sn_register result;
    result.integer = 0;
    switch (sn_holding_of(step->dtype)) {
    case SN_HELD_SINGLE:
        result.single = (float)(is_input ? sn_load_real(input, at) : step->real);
        break;
    case SN_HELD_DOUBLE:
        result.real = is_input ? sn_load_real(input, at) : step->real;
        break;
    default:
        result.integer = is_input ? sn_load_int(input, at) : step->integer;
    }
    return result;
}

SN_ELEMENT sn_register sn_formula_step(const sn_formula_args *args, const sn_instruction *step,
                                       const sn_register *registers, const int64_t *coordinates) {
    const uint8_t *operands = step->operands;
    switch (step->code) {
    case SN_CODE_INPUT:
    case SN_CODE_CONSTANT:
        return sn_formula_leaf(args, step, coordinates);
    case SN_CODE_CAST:
        return sn_register_cast(registers[operands[0]],
                                args->formula.instructions[operands[0]].dtype, step->dtype);
    case SN_CODE_SELECT:
        return registers[operands[registers[operands[0]].integer != 0 ? 1 : 2]];
    default:
        return sn_formula_function(args, step, registers);
    }
}

SN_ELEMENT void sn_formula_element(const sn_formula_args *args, int64_t index) {
    int64_t coordinates[SN_MAX_RANK];
    sn_register registers[SN_FORMULA_MAX_INSTRUCTIONS];
    sn_unravel(&args->output, index, coordinates);
    int last = args->formula.count - 1;
    for (int i = 0; i <= last; i++) {
        registers[i] =
            sn_formula_step(args, &args->formula.instructions[i], registers, coordinates);
    }
    int64_t at = sn_locate(&args->output, coordinates);
    if (sn_holds_reals(&args->output)) {
        int dtype = args->formula.instructions[last].dtype;
        sn_store_real(&args->output, at, sn_register_real(registers[last], dtype));
    } else {
        sn_store_int(&args->output, at, registers[last].integer);
    }
}
