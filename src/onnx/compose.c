/* Short runs of nodes that lowerings share. */
#include "onnx/compose.h"

#include "ops/registry.h"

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

sn_node *sn_draft_node_with_outputs(sn_onnx_draft *draft, const char *op_name,
                                    sn_value *const *inputs, int count, int output_count) {
    sn_node *node = NULL;
    if (draft->status == SNUG_OK) {
        draft->status = sn_graph_add_node(draft->node->graph, draft->node, sn_op_find(op_name),
                                          draft->node->name, inputs, count, output_count, &node);
    }
    return draft->status == SNUG_OK ? node : NULL;
}

/* Each result gets the file's name for it, so it must be a value of its own. */
snug_status sn_draft_finish(sn_onnx_draft *draft, sn_value *const *results, int count) {
    for (int i = 0; i < SN_MIN(count, draft->result_count); i++) {
        draft->results[i] = sn_draft_apply(draft, "Identity", results[i], NULL);
    }
    return sn_draft_discard(draft, count);
}

snug_status sn_draft_require(const sn_onnx_draft *draft, const char *const *names) {
    for (; *names != NULL; names++) {
        if (sn_node_attribute(draft->node, *names) == NULL) {
            return sn_fail(SNUG_INVALID_MODEL, "attribute '%s' is missing", *names);
        }
    }
    return SNUG_OK;
}

snug_status sn_draft_take_sizes(sn_onnx_draft *draft, const char *name, size_t count,
                                int64_t *sizes) {
    const sn_attribute *list = sn_draft_take(draft, name, SN_ATTRIBUTE_INTS);
    SN_TRY(draft->status);
    bool fits = list != NULL && list->count == count;
    for (size_t i = 0; fits && i < count; i++) {
        sizes[i] = ((const int64_t *)list->data)[i];
        fits = sizes[i] >= 0 && sizes[i] <= INT32_MAX;
    }
    return fits ? SNUG_OK
                : sn_fail(SNUG_INVALID_MODEL, "attribute '%s' must hold %zu sizes", name, count);
}

sn_value *sn_draft_scaled(sn_onnx_draft *draft, sn_value *value, float factor) {
    if (factor == 1) {
        return value;
    }
    return sn_draft_apply(draft, "Mul", value, sn_draft_real_like(draft, factor, value));
}

sn_value *sn_draft_plus(sn_onnx_draft *draft, sn_value *value, sn_value *addend) {
    return addend != NULL ? sn_draft_apply(draft, "Add", value, addend) : value;
}

sn_value *sn_draft_range(sn_onnx_draft *draft, sn_value *end) {
    return SN_APPLY(draft, "Range", sn_draft_scalar(draft, 0), SN_APPLY(draft, "Squeeze", end),
                    sn_draft_scalar(draft, 1));
}

sn_value *sn_draft_with_float(sn_onnx_draft *draft, sn_value *value, const char *name, float item) {
    return sn_draft_with(draft, value, name, SN_ATTRIBUTE_FLOAT, &item, 1);
}

sn_value *sn_draft_with_string(sn_onnx_draft *draft, sn_value *value, const char *name,
                               const char *text) {
    return sn_draft_with(draft, value, name, SN_ATTRIBUTE_STRING, text, strlen(text));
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
