/* Common subexpression elimination: merges equal nodes, and equal small constants. */
#include <string.h>

#include "base/map.h"
#include "passes/pipeline.h"

/* Exporters repeat axes and bounds, which would hide equal nodes. Weights are not compared. */
#define LARGEST_MERGED_CONSTANT 512

typedef struct tables {
    sn_map constants;
    sn_map nodes;
    SN_VECTOR(char) key;
} tables;

static snug_status add_to_key(tables *self, const void *bytes, size_t size) {
    SN_TRY(sn_vector_reserve(&self->key, self->key.count + size));
    if (size > 0) {
        memcpy(self->key.items + self->key.count, bytes, size);
    }
    self->key.count += size;
    return SNUG_OK;
}

static snug_status add_number(tables *self, int64_t number) {
    return add_to_key(self, &number, sizeof number);
}

static snug_status merge_constant(tables *self, sn_value *value) {
    if (value == NULL || value->data == NULL || value->data->size > LARGEST_MERGED_CONSTANT) {
        return SNUG_OK;
    }
    self->key.count = 0;
    SN_TRY(add_number(self, value->type.dtype));
    SN_TRY(add_number(self, value->type.rank));
    SN_TRY(add_to_key(self, value->type.dims, (size_t)value->type.rank * sizeof(sn_dim)));
    SN_TRY(add_to_key(self, value->data->data, value->data->size));
    sn_value *earlier = sn_map_get(&self->constants, self->key.items, self->key.count);
    if (earlier != NULL) {
        return sn_value_replace(value, earlier);
    }
    return sn_map_put(&self->constants, self->key.items, self->key.count, value);
}

static snug_status describe(tables *self, const sn_node *node) {
    self->key.count = 0;
    SN_TRY(add_to_key(self, node->op->name, strlen(node->op->name) + 1));
    SN_TRY(add_number(self, node->output_count));
    SN_TRY(add_number(self, node->input_count));
    for (int i = 0; i < node->input_count; i++) {
        SN_TRY(add_number(self, node->inputs[i] != NULL ? (int64_t)node->inputs[i]->id : -1));
    }
    for (const sn_attribute *at = node->attributes; at != NULL; at = at->next) {
        SN_TRY(add_to_key(self, at->name, strlen(at->name) + 1));
        SN_TRY(add_number(self, (int64_t)at->count));
        SN_TRY(add_to_key(self, at->data, at->count * sn_attribute_item_size(at->kind)));
    }
    return SNUG_OK;
}

static snug_status merge_equal_node(tables *self, sn_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        SN_TRY(merge_constant(self, node->inputs[i]));
    }
    if (node->op->flags & SN_OP_CONTROL) {
        return SNUG_OK;
    }
    SN_TRY(describe(self, node));
    sn_node *earlier = sn_map_get(&self->nodes, self->key.items, self->key.count);
    if (earlier == NULL) {
        return sn_map_put(&self->nodes, self->key.items, self->key.count, node);
    }
    for (int i = 0; i < node->output_count; i++) {
        SN_TRY(sn_value_replace(node->outputs[i], earlier->outputs[i]));
    }
    earlier->fp32_required |= node->fp32_required;
    sn_node_remove(node);
    return SNUG_OK;
}

static snug_status merge_in_graph(sn_graph *graph, void *user) {
    (void)user;
    tables self = {0};
    snug_status status = SNUG_OK;
    for (sn_node *node = graph->first; node && status == SNUG_OK; node = sn_node_following(node)) {
        status = merge_equal_node(&self, node);
    }
    sn_map_release(&self.constants, NULL);
    sn_map_release(&self.nodes, NULL);
    sn_vector_release(&self.key);
    return status;
}

snug_status sn_eliminate_common_subexpressions(sn_model *model) {
    return sn_visit_graphs(model, merge_in_graph, NULL);
}
