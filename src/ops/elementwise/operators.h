/* The parts from which family.c's table builds the elementwise operators. */
#pragma once

#include "ops/elementwise/pointwise.h"

/* Sets of dtypes. */
enum {
    SN_TAKES_REALS = 1 << 0,
    SN_TAKES_INTEGERS = 1 << 1,
    SN_TAKES_BOOLEANS = 1 << 2,
    SN_TAKES_NUMBERS = SN_TAKES_REALS | SN_TAKES_INTEGERS,
    SN_TAKES_ANY = SN_TAKES_NUMBERS | SN_TAKES_BOOLEANS,
};

/* One node being written into a formula. */
typedef struct sn_emitter {
    const sn_node *node;
    sn_formula *formula;
    sn_code code;     /* from the operator's row */
    snug_dtype dtype; /* of x */
    int x;            /* the registers of the inputs, or -1 for an omitted one */
    int y;
    int z;
} sn_emitter;

/* An attribute that holds one of two words. */
typedef struct sn_word_attribute {
    const char *attribute;
    const char *words[2];
    bool required;
} sn_word_attribute;

typedef struct sn_elementwise_op {
    sn_op op;
    unsigned takes;
    sn_code code;
    int (*emit)(const sn_emitter *emitter); /* returns the register of the result */
    const sn_word_attribute *choice;        /* or NULL */
} sn_elementwise_op;

snug_status sn_emit_elementwise(const sn_node *node, sn_formula *formula, const int *inputs,
                                int *result);

/* The row's code, applied to the inputs in order. */
int sn_emit_code(const sn_emitter *emitter);

int sn_emit_bit_shift(const sn_emitter *emitter);
int sn_emit_cast(const sn_emitter *emitter);
int sn_emit_cast_like(const sn_emitter *emitter);
int sn_emit_celu(const sn_emitter *emitter);
int sn_emit_clip(const sn_emitter *emitter);
int sn_emit_elu(const sn_emitter *emitter);
int sn_emit_geglu(const sn_emitter *emitter);
int sn_emit_gelu(const sn_emitter *emitter);
int sn_emit_hard_sigmoid(const sn_emitter *emitter);
int sn_emit_is_inf(const sn_emitter *emitter);
int sn_emit_is_nan(const sn_emitter *emitter);
int sn_emit_leaky_relu(const sn_emitter *emitter);
int sn_emit_mish(const sn_emitter *emitter);
int sn_emit_mod(const sn_emitter *emitter);
int sn_emit_not(const sn_emitter *emitter);
int sn_emit_pow(const sn_emitter *emitter);
int sn_emit_prelu(const sn_emitter *emitter);
int sn_emit_reciprocal(const sn_emitter *emitter);
int sn_emit_selu(const sn_emitter *emitter);
int sn_emit_shrink(const sn_emitter *emitter);
int sn_emit_softsign(const sn_emitter *emitter);
int sn_emit_swapped(const sn_emitter *emitter);
int sn_emit_swiglu(const sn_emitter *emitter);
int sn_emit_swish(const sn_emitter *emitter);
int sn_emit_thresholded_relu(const sn_emitter *emitter);

snug_status sn_dtypes_uniform(const sn_infer *infer);   /* the inputs and the output are alike */
snug_status sn_dtypes_predicate(const sn_infer *infer); /* the inputs are alike; gives bool */
snug_status sn_dtypes_pow(const sn_infer *infer);
snug_status sn_dtypes_where(const sn_infer *infer);
snug_status sn_dtypes_cast(const sn_infer *infer);
snug_status sn_dtypes_cast_like(const sn_infer *infer);

snug_status sn_shapes_broadcast_all(const sn_infer *infer);
snug_status sn_shapes_stretch_to_first(const sn_infer *infer);
