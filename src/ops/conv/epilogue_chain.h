/* A chain: an elementwise formula that a layer's epilogue applies after its activation. In the
 * common subset of C and CUDA.
 *
 * Its steps run in order, and each replaces the running value, which starts as the layer's result.
 * Booleans are 0 and 1. Constants are rows of the layer's `terms`, which have an element for each
 * channel. */
#pragma once

#include "ops/elementwise/activation.h"

#define SN_CHAIN_STEPS 16
#define SN_CHAIN_SLOTS 2

/* The functions that a step may apply, beside SN_CODE_SELECT and the comparisons. */
#define SN_CHAIN_FUNCTIONS                                                                         \
    SN_CODE_ADD, SN_CODE_MUL, SN_CODE_SUB, SN_CODE_DIV, SN_CODE_MIN, SN_CODE_MAX, SN_CODE_NEG,     \
        SN_CODE_ABS, SN_CODE_SIGN, SN_CODE_RELU, SN_CODE_CLIP, SN_CODE_LEAKY_RELU, SN_CODE_FLOOR,  \
        SN_CODE_CEIL, SN_CODE_ROUND, SN_CODE_SQRT, SN_CODE_EXP, SN_CODE_EXPM1, SN_CODE_LOG,        \
        SN_CODE_ERF, SN_CODE_TANH, SN_CODE_SOFTPLUS, SN_CODE_SIGMOID, SN_CODE_SILU,                \
        SN_CODE_HARD_SIGMOID, SN_CODE_HARD_SWISH, SN_CODE_GELU, SN_CODE_GELU_TANH

/* Where an operand comes from. */
enum {
    SN_CHAIN_VALUE,
    SN_CHAIN_RESIDUAL,
    SN_CHAIN_FIRST_SLOT,
    SN_CHAIN_FIRST_TERM = SN_CHAIN_FIRST_SLOT + SN_CHAIN_SLOTS,
    SN_CHAIN_SOURCES = 64,
};

typedef struct sn_chain_step {
    uint32_t code : 8; /* an sn_code; SN_CODE_NONE ends the chain */
    uint32_t a : 6;
    uint32_t b : 6;
    uint32_t c : 6;
    uint32_t keep : 6; /* a slot that first takes the running value, or SN_CHAIN_VALUE for none */
} sn_chain_step;

typedef struct sn_chain {
    sn_chain_step steps[SN_CHAIN_STEPS];
} sn_chain;

SN_HOST_OR_DEVICE bool sn_chain_is_empty(const sn_chain *chain) {
    return chain->steps[0].code == SN_CODE_NONE;
}

#pragma push_macro("F")
#undef F
#define F(name) name
#define SN_CHAIN_CASE(code, arity, expression)                                                     \
    case SN_CODE_##code:                                                                           \
        return expression;

SN_ELEMENT double sn_chain_function(int code, double a, double b, double c) {
    typedef double T;
    switch (code) {
        SN_REAL_FUNCTIONS(SN_CHAIN_CASE)
        SN_COMPARISONS(SN_CHAIN_CASE)
    default:
        return a != 0 ? b : c;
    }
}

#undef SN_CHAIN_CASE
#pragma pop_macro("F")

/* For reference kernels. */
SN_ELEMENT double sn_run_chain(const sn_chain *chain, double value, double residual,
                               const sn_tensor *terms, int64_t channel) {
    double held[SN_CHAIN_FIRST_TERM] = {value, residual};
    for (int i = 0; i < SN_CHAIN_STEPS && chain->steps[i].code != SN_CODE_NONE; i++) {
        const sn_chain_step step = chain->steps[i];
        const int sources[] = {(int)step.a, (int)step.b, (int)step.c};
        double operands[3];
        held[step.keep] = held[SN_CHAIN_VALUE];
        for (int j = 0; j < 3; j++) {
            int64_t row = sources[j] - SN_CHAIN_FIRST_TERM;
            operands[j] =
                row < 0
                    ? held[sources[j]]
                    : sn_load_real(terms, row * terms->strides[0] + channel * terms->strides[1]);
        }
        held[SN_CHAIN_VALUE] = sn_chain_function(step.code, operands[0], operands[1], operands[2]);
    }
    return held[SN_CHAIN_VALUE];
}
