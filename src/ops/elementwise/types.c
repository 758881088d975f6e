/* The dtype and shape rules of the elementwise operators. */
#include <string.h>

#include "ops/elementwise/operators.h"
#include "ops/operands.h"
#include "ops/rules.h"

static const sn_elementwise_op *row_of(const sn_infer *infer) {
    return (const sn_elementwise_op *)infer->node->op;
}

static snug_status check_taken(const sn_infer *infer, int input) {
    static const char *const names[] = {
        [SN_TAKES_REALS] = "a real type", [SN_TAKES_INTEGERS] = "an integer type",
        [SN_TAKES_BOOLEANS] = "bool",     [SN_TAKES_NUMBERS] = "a numeric type",
        [SN_TAKES_ANY] = "any type",
    };
    snug_dtype dtype = infer->inputs[input].type.dtype;
    unsigned kind = sn_dtype_is_real(dtype) ? SN_TAKES_REALS
                    : dtype == SNUG_BOOL    ? SN_TAKES_BOOLEANS
                                            : SN_TAKES_INTEGERS;
    if ((row_of(infer)->takes & kind) == 0) {
        return sn_reject("input %d is %s, expected %s", input, snug_dtype_name(dtype),
                         names[row_of(infer)->takes]);
    }
    return SNUG_OK;
}

static snug_status check_choice(const sn_node *node, const sn_word_attribute *choice) {
    if (choice == NULL) {
        return SNUG_OK;
    }
    const char *word =
        sn_node_string(node, choice->attribute, choice->required ? "" : choice->words[0]);
    if (strcmp(word, choice->words[0]) != 0 && strcmp(word, choice->words[1]) != 0) {
        return sn_reject("%s is '%s', expected '%s' or '%s'", choice->attribute, word,
                         choice->words[0], choice->words[1]);
    }
    return SNUG_OK;
}

snug_status sn_dtypes_uniform(const sn_infer *infer) {
    SN_TRY(check_taken(infer, 0));
    SN_TRY(check_choice(infer->node, row_of(infer)->choice));
    return sn_dtypes_all_alike(infer);
}

snug_status sn_dtypes_predicate(const sn_infer *infer) {
    SN_TRY(sn_dtypes_uniform(infer));
    infer->outputs[0].dtype = SNUG_BOOL;
    return SNUG_OK;
}

snug_status sn_dtypes_pow(const sn_infer *infer) {
    SN_TRY(check_taken(infer, 0));
    SN_TRY(check_taken(infer, 1));
    return sn_dtypes_of_first(infer);
}

snug_status sn_dtypes_where(const sn_infer *infer) {
    SN_TRY(check_taken(infer, 0));
    SN_TRY(sn_check_alike(infer, 1, 2));
    infer->outputs[0].dtype = infer->inputs[1].type.dtype;
    return SNUG_OK;
}

snug_status sn_dtypes_cast(const sn_infer *infer) {
    return sn_read_dtype(infer->node, "to", SNUG_DTYPE_NONE, &infer->outputs[0].dtype);
}

snug_status sn_dtypes_cast_like(const sn_infer *infer) {
    infer->outputs[0].dtype = infer->inputs[1].type.dtype;
    return SNUG_OK;
}

snug_status sn_shapes_broadcast_all(const sn_infer *infer) {
    infer->outputs[0].rank = 0;
    for (int i = 0; i < infer->node->input_count; i++) {
        const sn_fact *input = sn_infer_input(infer, i);
        if (input != NULL) {
            SN_TRY(sn_broadcast_shapes(infer->dims, &infer->outputs[0], &input->type));
        }
    }
    return SNUG_OK;
}

snug_status sn_shapes_stretch_to_first(const sn_infer *infer) {
    for (int i = 1; i < infer->node->input_count; i++) {
        const sn_fact *input = sn_infer_input(infer, i);
        if (input != NULL) {
            SN_TRY(sn_check_stretches(&input->type, &infer->inputs[0].type));
        }
    }
    return sn_shapes_like_input(infer);
}
