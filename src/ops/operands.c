/* Checks and readers of an operator's operands, for the rules of every family. */
#include "ops/operands.h"

#include <inttypes.h>

snug_status sn_check_alike(const sn_infer *infer, int first, int second) {
    if (sn_infer_input(infer, first) == NULL || sn_infer_input(infer, second) == NULL) {
        return SNUG_OK;
    }
    snug_dtype a = infer->inputs[first].type.dtype;
    snug_dtype b = infer->inputs[second].type.dtype;
    if (a != b && !(sn_dtype_fits_float(a) && sn_dtype_fits_float(b))) {
        return sn_reject("input %d is %s but input %d is %s, expected one type", first,
                         snug_dtype_name(a), second, snug_dtype_name(b));
    }
    return SNUG_OK;
}

snug_status sn_check_integers(const sn_infer *infer, int input, const char *name) {
    const sn_fact *fact = sn_infer_input(infer, input);
    if (fact != NULL && !sn_dtype_is_integer(fact->type.dtype)) {
        return sn_reject("'%s' is %s, expected an integer type", name,
                         snug_dtype_name(fact->type.dtype));
    }
    return SNUG_OK;
}

snug_status sn_check_count(const sn_infer *infer, int input, int64_t count, const char *name) {
    const sn_fact *fact = sn_infer_input(infer, input);
    if (fact != NULL &&
        sn_dim_conflict(sn_dim_product(infer->dims, fact->type.dims, fact->type.rank), count)) {
        return sn_reject("'%s' has shape %s, expected %" PRId64 " element%s", name,
                         SN_SHAPE_OF(&fact->type), count, count == 1 ? "" : "s");
    }
    return SNUG_OK;
}

snug_status sn_check_least_rank(const sn_infer *infer, int input, int rank) {
    const sn_type *type = &infer->inputs[input].type;
    if (type->rank < rank) {
        return sn_reject("input %d has shape %s, expected rank %d or more", input,
                         SN_SHAPE_OF(type), rank);
    }
    return SNUG_OK;
}

snug_status sn_check_result_rank(int rank) {
    if (rank > SN_MAX_RANK) {
        return sn_reject("the result would have rank %d, and the most is %d", rank, SN_MAX_RANK);
    }
    return SNUG_OK;
}

snug_status sn_read_dtype(const sn_node *node, const char *name, snug_dtype fallback,
                          snug_dtype *dtype) {
    if (fallback == SNUG_DTYPE_NONE && sn_node_attribute(node, name) == NULL) {
        return sn_reject("attribute '%s' is missing", name);
    }
    int64_t number = sn_node_int(node, name, fallback);
    if (number < 0 || number > UINT8_MAX || snug_dtype_size((snug_dtype)number) == 0) {
        return sn_fail(SNUG_UNSUPPORTED, "'%s' is element type %" PRId64 ", which is not supported",
                       name, number);
    }
    *dtype = (snug_dtype)number;
    return SNUG_OK;
}

snug_status sn_read_shape(const sn_infer *infer, int input, sn_type *shape) {
    sn_list sizes;
    SN_TRY(sn_infer_list(infer, input, &sizes));
    SN_TRY(sn_check_result_rank(sizes.count));
    for (int axis = 0; axis < sizes.count; axis++) {
        if (sn_dim_known(sizes.items[axis]) && sizes.items[axis] < 0) {
            return sn_reject("input %d holds the negative size %" PRId64, input, sizes.items[axis]);
        }
        shape->dims[axis] = sizes.items[axis];
    }
    shape->rank = sizes.count < 0 ? SN_UNKNOWN_RANK : sizes.count;
    return SNUG_OK;
}

snug_status sn_list_axes(const sn_list *list, int count, int rank, int axes[SN_MAX_RANK]) {
    if (count > rank) {
        return sn_reject("%d axes are given for an input of rank %d", count, rank);
    }
    if (list->present && list->count != count) {
        return sn_reject("'axes' has %d entries, expected %d", list->count, count);
    }
    unsigned distinct = 0;
    if (list->present) {
        SN_TRY(sn_resolve_axes(list, rank, &distinct));
    }
    for (int i = 0; i < count; i++) {
        SN_TRY(sn_resolve_axis(list->present ? list->items[i] : i, rank, &axes[i]));
    }
    return SNUG_OK;
}

snug_status sn_dtypes_of_first(const sn_infer *infer) {
    for (int i = 0; i < infer->node->output_count; i++) {
        infer->outputs[i].dtype = infer->inputs[0].type.dtype;
    }
    return SNUG_OK;
}

snug_status sn_dtypes_all_alike(const sn_infer *infer) {
    for (int i = 1; i < infer->node->input_count; i++) {
        SN_TRY(sn_check_alike(infer, 0, i));
    }
    return sn_dtypes_of_first(infer);
}
