/* Checks for operators whose operands have fixed ranks, and readers of their scalars. */
#include "ops/expect.h"

#include <inttypes.h>

#include "ops/element.h"

snug_status sn_expect_rank(const sn_infer *infer, int input, const char *name, int rank) {
    const sn_fact *fact = sn_infer_input(infer, input);
    if (fact != NULL && fact->type.rank != rank) {
        return sn_reject("'%s' has shape %s, expected rank %d", name, SN_SHAPE_OF(&fact->type),
                         rank);
    }
    return SNUG_OK;
}

snug_status sn_expect_dims(const sn_infer *infer, int input, const char *name, int rank,
                           const sn_dim *dims) {
    const sn_fact *fact = sn_infer_input(infer, input);
    bool fits = fact == NULL || fact->type.rank == rank;
    for (int axis = 0; fact != NULL && fits && axis < rank; axis++) {
        fits = !sn_dim_conflict(fact->type.dims[axis], dims[axis]);
    }
    return fits ? SNUG_OK
                : sn_reject("'%s' has shape %s, expected %s", name, SN_SHAPE_OF(&fact->type),
                            sn_shape_text(rank, dims).chars);
}

void sn_set_dims(const sn_infer *infer, int output, int rank, const sn_dim *dims) {
    if (output < infer->node->output_count) {
        infer->outputs[output].rank = rank;
        memcpy(infer->outputs[output].dims, dims, (size_t)rank * sizeof *dims);
    }
}

snug_status sn_expect_reals(const sn_infer *infer, int input) {
    const sn_fact *fact = sn_infer_input(infer, input);
    if (fact != NULL && !sn_dtype_is_real(fact->type.dtype)) {
        return sn_reject("input %d is %s, expected a floating-point type", input,
                         snug_dtype_name(fact->type.dtype));
    }
    return SNUG_OK;
}

snug_status sn_dtypes_real_but(const sn_infer *infer, unsigned others) {
    for (int input = 0; input < infer->node->input_count; input++) {
        SN_TRY((others & SN_INPUT(input)) == 0 ? sn_expect_reals(infer, input) : SNUG_OK);
    }
    return sn_dtypes_of_first(infer);
}

snug_status sn_divide_evenly(const sn_infer *infer, sn_dim whole, sn_dim parts, const char *name,
                             sn_dim *share) {
    if (sn_dim_known(parts) && parts < 1) {
        return sn_reject("'%s' is %" PRId64 ", expected 1 or more", name, parts);
    }
    if (sn_dim_known(parts) && sn_dim_known(whole) && whole % parts != 0) {
        return sn_reject("'%s' is %" PRId64 ", expected a divisor of %" PRId64, name, parts, whole);
    }
    *share = sn_dim_floor_div(infer->dims, whole, parts);
    return SNUG_OK;
}

snug_status sn_read_size(const sn_infer *infer, int input, const char *name, int64_t least,
                         sn_dim *size) {
    sn_list list;
    SN_TRY(sn_check_count(infer, input, 1, name));
    SN_TRY(sn_infer_list(infer, input, &list));
    if (list.present) {
        *size = list.count == 1 ? list.items[0] : sn_dim_unknown(infer->dims);
        if (sn_dim_known(*size) && *size < least) {
            return sn_reject("'%s' is %" PRId64 ", expected %" PRId64 " or more", name, *size,
                             least);
        }
    }
    return SNUG_OK;
}

int sn_node_word(const sn_node *node, const char *name, const char *const *words) {
    const char *given = sn_node_string(node, name, words[0]);
    int index = 0;
    while (words[index] != NULL && strcmp(words[index], given) != 0) {
        index++;
    }
    return index;
}

snug_status sn_read_word(const sn_node *node, const char *name, const char *const *words,
                         int *index) {
    *index = sn_node_word(node, name, words);
    if (words[*index] != NULL) {
        return SNUG_OK;
    }
    sn_text known = {0};
    for (int i = 0; words[i] != NULL; i++) {
        sn_text_append(&known, "%s'%s'", i == 0 ? "" : words[i + 1] ? ", " : " or ", words[i]);
    }
    snug_status status = sn_reject("%s is '%.200s', expected %s", name,
                                   sn_node_string(node, name, ""), sn_text_peek(&known));
    sn_text_release(&known);
    return status;
}

sn_tensor sn_input_or_absent(const sn_call *call, int index) {
    const sn_tensor *input = sn_call_input(call, index);
    return input != NULL ? *input : (sn_tensor){0};
}

sn_tensor sn_output_or_absent(const sn_call *call, int index) {
    const sn_tensor *output = sn_call_output(call, index);
    return output != NULL ? *output : (sn_tensor){0};
}

int64_t sn_call_int(const sn_call *call, int index, int64_t fallback) {
    const sn_tensor *input = sn_call_input(call, index);
    return input != NULL ? sn_load_int(input, 0) : fallback;
}

size_t sn_workspace_bytes(int64_t count, int64_t size) {
    return (size_t)SN_MIN(sn_dim_mul(NULL, count, size), (int64_t)SN_MAX_BYTES);
}

sn_tensor sn_tensor_by_heads(const sn_tensor *tensor, int64_t heads) {
    if (tensor->rank != 3) {
        return *tensor;
    }
    const int64_t *strides = tensor->strides;
    int64_t width = tensor->dims[2] / heads;
    return (sn_tensor){.data = tensor->data,
                       .dtype = tensor->dtype,
                       .rank = 4,
                       .dims = {tensor->dims[0], heads, tensor->dims[1], width},
                       .strides = {strides[0], width * strides[2], strides[1], strides[2]}};
}

snug_status sn_check_word(const sn_node *node, const char *attribute, const char *const *names) {
    if (names[sn_node_word(node, attribute, names)] == NULL) {
        return sn_reject("'%s' has the unknown value \"%.100s\"", attribute,
                         sn_node_string(node, attribute, ""));
    }
    return SNUG_OK;
}
