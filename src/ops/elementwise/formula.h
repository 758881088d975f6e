/* A formula is a straight line of scalar instructions: what a Pointwise node computes for each
 * element of its broadcast inputs. In the common subset of C and CUDA.
 *
 * Instruction i writes register i, and the last register is the result. A register holds a float
 * for float32, float16 and bfloat16 (only CAST and the final store round to 16 bits), a double
 * for float64, a uint64_t for uint64, and an int64_t otherwise. The operands of one function
 * are held alike. An integer DIV or FMOD by zero also raises SN_FAULT_DIVISION. */
#pragma once

#include "ops/elementwise/scalar.h"
#include "snug/snug.h"

/* Fusion starts a new formula at these limits. */
#define SN_FORMULA_MAX_INPUTS 8
#define SN_FORMULA_MAX_INSTRUCTIONS 48

typedef struct sn_instruction {
    uint8_t code;  /* sn_code */
    uint8_t dtype; /* snug_dtype of the result */
    uint8_t operands[3];
    uint8_t unused[3]; /* zero, so that equal formulas have equal bytes */
    union {
        double real;
        int64_t integer;
    };
} sn_instruction;

typedef struct sn_formula {
    int32_t count;
    int32_t overflowed; /* an instruction did not fit; the formula is void */
    sn_instruction instructions[SN_FORMULA_MAX_INSTRUCTIONS];
} sn_formula;
