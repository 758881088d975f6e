/* Short runs of nodes that lowerings share. */
#include "onnx/compose.h"

sn_value *sn_draft_node(sn_onnx_draft *draft, const char *op_name, sn_value *const *inputs,
                        int count) {
    sn_value *result = sn_draft_apply(draft, op_name, inputs[0], NULL);
    for (int i = 1; i < count && draft->status == SNUG_OK; i++) {
        if (inputs[i] != NULL) {
            draft->status = sn_node_set_input(result->producer, i, inputs[i]);
        }
    }
    return draft->status == SNUG_OK ? result : NULL;
}

sn_value *sn_draft_with_int(sn_onnx_draft *draft, sn_value *value, const char *name, int64_t item) {
    return sn_draft_with(draft, value, name, SN_ATTRIBUTE_INT, &item, 1);
}

sn_value *sn_draft_ints(sn_onnx_draft *draft, const int64_t *items, size_t count) {
    return sn_draft_constant(draft, SNUG_INT64, 1, items, count);
}

sn_value *sn_draft_scalar(sn_onnx_draft *draft, int64_t item) {
    return sn_draft_constant(draft, SNUG_INT64, 0, &item, 1);
}

sn_value *sn_draft_float(sn_onnx_draft *draft, float number) {
    return sn_draft_constant(draft, SNUG_FLOAT32, 0, &number, 1);
}

sn_value *sn_draft_cast(sn_onnx_draft *draft, sn_value *value, snug_dtype dtype) {
    return sn_draft_with_int(draft, SN_APPLY(draft, "Cast", value), "to", dtype);
}

sn_value *sn_draft_transpose(sn_onnx_draft *draft, sn_value *value, const int64_t *order,
                             size_t rank) {
    return sn_draft_with(draft, SN_APPLY(draft, "Transpose", value), "perm", SN_ATTRIBUTE_INTS,
                         order, rank);
}

sn_value *sn_draft_sizes(sn_onnx_draft *draft, sn_value *value, int64_t start, int64_t end) {
    sn_value *sizes = sn_draft_with_int(draft, SN_APPLY(draft, "Shape", value), "start", start);
    return sn_draft_with_int(draft, sizes, "end", end);
}

sn_value *sn_draft_join(sn_onnx_draft *draft, sn_value *first, sn_value *second) {
    return sn_draft_with_int(draft, SN_APPLY(draft, "Concat", first, second), "axis", 0);
}

sn_value *sn_draft_reshape(sn_onnx_draft *draft, sn_value *value, sn_value *shape) {
    return sn_draft_with_int(draft, SN_APPLY(draft, "Reshape", value, shape), "allowzero", 1);
}

sn_value *sn_draft_total(sn_onnx_draft *draft, const char *op_name, sn_value *value) {
    return sn_draft_with_int(draft, SN_APPLY(draft, op_name, value), "keepdims", 0);
}

sn_value *sn_draft_with_rest(sn_onnx_draft *draft, sn_value *value) {
    while (draft->status == SNUG_OK && draft->node->attributes != NULL) {
        const sn_attribute *attribute = draft->node->attributes;
        sn_draft_with(draft, value, attribute->name, attribute->kind, attribute->data,
                      attribute->count);
        sn_node_remove_attribute(draft->node, attribute->name);
    }
    return draft->status == SNUG_OK ? value : NULL;
}
