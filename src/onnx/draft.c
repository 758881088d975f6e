/* The helpers with which rewrites edit a draft. */
#include "onnx/rewrite.h"
#include "ops/registry.h"

sn_value *sn_draft_apply(sn_onnx_draft *draft, const char *op_name, sn_value *first,
                         sn_value *second) {
    if (draft->status != SNUG_OK) {
        return NULL;
    }
    const sn_op *op = sn_op_find(op_name);
    if (op == NULL) {
        draft->status = sn_fail(SNUG_UNSUPPORTED, "needs the unsupported operator %s", op_name);
        return NULL;
    }
    sn_value *inputs[] = {first, second};
    sn_node *node;
    draft->status = sn_graph_add_node(draft->node->graph, draft->node, op, draft->node->name,
                                      inputs, second != NULL ? 2 : 1, 1, &node);
    return draft->status == SNUG_OK ? node->outputs[0] : NULL;
}

sn_value *sn_draft_constant(sn_onnx_draft *draft, snug_dtype dtype, int rank, const void *items,
                            size_t count) {
    sn_type type = {.dtype = dtype, .rank = rank, .dims = {rank > 0 ? (int64_t)count : 0}};
    sn_value *value = NULL;
    if (draft->status == SNUG_OK) {
        draft->status =
            sn_graph_copy_constant(draft->node->graph, draft->node->name, &type, items, &value);
    }
    return draft->status == SNUG_OK ? value : NULL;
}

sn_value *sn_draft_int(sn_onnx_draft *draft, int64_t item) {
    return sn_draft_constant(draft, SNUG_INT64, 1, &item, 1);
}

sn_value *sn_draft_real_like(sn_onnx_draft *draft, float number, sn_value *like) {
    sn_value *scalar = sn_draft_constant(draft, SNUG_FLOAT32, 0, &number, 1);
    return sn_draft_apply(draft, "CastLike", scalar, like);
}

sn_value *sn_draft_with(sn_onnx_draft *draft, sn_value *value, const char *name,
                        sn_attribute_kind kind, const void *items, size_t count) {
    if (draft->status == SNUG_OK) {
        draft->status = sn_node_set_attribute(value->producer, name, kind, items, count);
    }
    return draft->status == SNUG_OK ? value : NULL;
}

void sn_draft_set_input(sn_onnx_draft *draft, int index, sn_value *value) {
    sn_node *node = draft->node;
    if (draft->status == SNUG_OK) {
        draft->status = sn_node_set_input(node, index, value);
    }
    while (node->input_count > 0 && node->inputs[node->input_count - 1] == NULL) {
        node->input_count--;
    }
}

const sn_attribute *sn_draft_take(sn_onnx_draft *draft, const char *name, sn_attribute_kind kind) {
    const sn_attribute *attribute = sn_node_attribute(draft->node, name);
    if (attribute == NULL || draft->status != SNUG_OK) {
        return NULL;
    }
    if (attribute->kind != kind) {
        draft->status = sn_fail(SNUG_INVALID_MODEL, "attribute '%s' is of the wrong kind", name);
        return NULL;
    }
    sn_node_remove_attribute(draft->node, name);
    return attribute;
}

int64_t sn_draft_take_int(sn_onnx_draft *draft, const char *name, int64_t fallback) {
    const sn_attribute *attribute = sn_draft_take(draft, name, SN_ATTRIBUTE_INT);
    return attribute != NULL ? *(const int64_t *)attribute->data : fallback;
}

float sn_draft_take_float(sn_onnx_draft *draft, const char *name, float fallback) {
    const sn_attribute *attribute = sn_draft_take(draft, name, SN_ATTRIBUTE_FLOAT);
    return attribute != NULL ? *(const float *)attribute->data : fallback;
}

snug_status sn_draft_expect_inputs(const sn_onnx_draft *draft, int least, int most) {
    if (draft->node->input_count > most) {
        return sn_fail(SNUG_INVALID_MODEL, "takes at most %d input%s in opset %d, not %d", most,
                       most > 1 ? "s" : "", (int)draft->opset, draft->node->input_count);
    }
    for (int i = 0; i < least; i++) {
        if (sn_node_input(draft->node, i) == NULL) {
            return sn_fail(SNUG_INVALID_MODEL, "input %d is missing", i);
        }
    }
    return SNUG_OK;
}

snug_status sn_draft_discard(sn_onnx_draft *draft, int most_outputs) {
    SN_TRY(draft->status);
    if (draft->node->attributes != NULL) {
        return sn_fail(SNUG_UNSUPPORTED, "attribute '%.200s' is not supported",
                       draft->node->attributes->name);
    }
    if (draft->result_count > most_outputs) {
        return sn_fail(SNUG_INVALID_MODEL, "has %d outputs, but may have at most %d",
                       draft->result_count, most_outputs);
    }
    sn_node_remove(draft->node);
    return SNUG_OK;
}
