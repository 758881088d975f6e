/* A formula as a list of calls of vector loops, each over one tile of elements. */
#pragma once

#include "backend/cpu/kernels.h"
#include "ops/elementwise/formula.h"

/* An instruction becomes at most five calls, and the result may need one more. */
#define SN_MAX_CALLS (5 * SN_FORMULA_MAX_INSTRUCTIONS + 1)

/* The tensors, a slot for each instruction, and four for conversions. */
#define SN_MAX_SLOTS (1 + SN_FORMULA_MAX_INPUTS + SN_FORMULA_MAX_INSTRUCTIONS + 4)

/* A slot holds a tile. Slot 0 is the output, and the inputs that are read come next. */
typedef struct sn_loop_call {
    sn_vector_loop loop;
    uint8_t result;
    uint8_t operands[3];
    bool divides; /* integers, so a zero in its second operand is a fault */
} sn_loop_call;

typedef struct sn_slot_constant {
    int slot;
    bool is_real;
    float real;
    int64_t integer;
} sn_slot_constant;

typedef struct sn_pointwise_program {
    int input_count;
    int inputs[SN_FORMULA_MAX_INPUTS]; /* the node's input behind slot 1, 2, ... */
    int slot_count;
    int64_t widest; /* bytes of the largest element in any slot */
    int constant_count;
    sn_slot_constant constants[SN_FORMULA_MAX_INSTRUCTIONS];
    int call_count;
    sn_loop_call calls[SN_MAX_CALLS];
} sn_pointwise_program;

/* Codes of the CPU's own, for sn_coding_loops. A round trip is a quantiser and its dequantiser. */
enum {
    SN_CODE_QUANTIZE = SN_CODE_COUNT,
    SN_CODE_DEQUANTIZE,
    SN_CODE_UINT8_ROUND_TRIP,
    SN_CODE_INT8_ROUND_TRIP,
};

int sn_pointwise_arity(int code);

/* Brings those codes into the node's formula. */
void sn_pointwise_join_codings(const sn_node *node, sn_formula *formula);

/* False for what the vector loops cannot do: float64, uint64, and reals as booleans. */
bool sn_pointwise_translate(const sn_routines *routines, const sn_node *node,
                            sn_pointwise_program *program);
