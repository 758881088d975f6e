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
typedef struct sn_phrase {
    const sn_node *node;
    sn_formula *formula;
    sn_code code;     /* from the operator's row */
    snug_dtype dtype; /* of x */
    int x;            /* the registers of the inputs, or -1 for an omitted one */
    int y;
    int z;
} sn_phrase;

/* An attribute that holds one of two words. */
typedef struct sn_choice {
    const char *attribute;
    const char *words[2];
    bool required;
} sn_choice;

typedef struct sn_elementwise_op {
    sn_op op;
    unsigned takes;
    sn_code code;
    int (*phrase)(const sn_phrase *phrase); /* returns the register of the result */
    const sn_choice *choice;                /* or NULL */
} sn_elementwise_op;

snug_status sn_express_phrase(const sn_node *node, sn_formula *formula, const int *inputs,
                              int *result);

/* The row's code, applied to the inputs in order. */
int sn_phrase_code(const sn_phrase *phrase);

int sn_phrase_bit_shift(const sn_phrase *phrase);
int sn_phrase_cast(const sn_phrase *phrase);
int sn_phrase_cast_like(const sn_phrase *phrase);
int sn_phrase_celu(const sn_phrase *phrase);
int sn_phrase_clip(const sn_phrase *phrase);
int sn_phrase_elu(const sn_phrase *phrase);
int sn_phrase_geglu(const sn_phrase *phrase);
int sn_phrase_gelu(const sn_phrase *phrase);
int sn_phrase_hard_sigmoid(const sn_phrase *phrase);
int sn_phrase_is_inf(const sn_phrase *phrase);
int sn_phrase_is_nan(const sn_phrase *phrase);
int sn_phrase_leaky_relu(const sn_phrase *phrase);
int sn_phrase_mish(const sn_phrase *phrase);
int sn_phrase_mod(const sn_phrase *phrase);
int sn_phrase_not(const sn_phrase *phrase);
int sn_phrase_pow(const sn_phrase *phrase);
int sn_phrase_prelu(const sn_phrase *phrase);
int sn_phrase_reciprocal(const sn_phrase *phrase);
int sn_phrase_selu(const sn_phrase *phrase);
int sn_phrase_shrink(const sn_phrase *phrase);
int sn_phrase_softsign(const sn_phrase *phrase);
int sn_phrase_swapped(const sn_phrase *phrase);
int sn_phrase_swiglu(const sn_phrase *phrase);
int sn_phrase_swish(const sn_phrase *phrase);
int sn_phrase_thresholded_relu(const sn_phrase *phrase);

snug_status sn_dtypes_uniform(const sn_infer *infer);   /* the inputs and the output are alike */
snug_status sn_dtypes_predicate(const sn_infer *infer); /* the inputs are alike; gives bool */
snug_status sn_dtypes_pow(const sn_infer *infer);
snug_status sn_dtypes_where(const sn_infer *infer);
snug_status sn_dtypes_cast(const sn_infer *infer);
snug_status sn_dtypes_cast_like(const sn_infer *infer);

snug_status sn_shapes_broadcast_all(const sn_infer *infer);
snug_status sn_shapes_stretch_to_first(const sn_infer *infer);
