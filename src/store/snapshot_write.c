/* Writes a snapshot. A failed append is remembered until the end. */
#include <string.h>

#include "ir/dim_table.h"
#include "onnx/custom.h"
#include "store/snapshot.h"

static const char padding[SN_SNAPSHOT_ALIGNMENT];

static void put(sn_snapshot *self, const void *bytes, size_t size) {
    self->failed |= sn_vector_reserve(&self->structure, self->structure.count + size) != SNUG_OK;
    if (!self->failed && size > 0) {
        memcpy(self->structure.items + self->structure.count, bytes, size);
        self->structure.count += size;
    }
}

static void put_number(sn_snapshot *self, uint64_t number) {
    put(self, &number, sizeof number);
}

static void put_bytes(sn_snapshot *self, const void *bytes, size_t size) {
    put_number(self, size);
    put(self, bytes, size);
}

static void put_string(sn_snapshot *self, const char *string) {
    put_bytes(self, string, string != NULL ? strlen(string) : 0);
}

static void put_bulk(sn_snapshot *self, const void *bytes, size_t size) {
    size_t padded = sn_round_up(size, SN_SNAPSHOT_ALIGNMENT);
    put_number(self, self->bulk_size);
    put_number(self, size);
    self->failed |= sn_vector_push(&self->pieces, (sn_span){bytes, size}) != SNUG_OK ||
                    sn_vector_push(&self->pieces, (sn_span){padding, padded - size}) != SNUG_OK;
    self->bulk_size += padded;
}

static void put_dims(sn_snapshot *self, const sn_dims *dims) {
    put_number(self, dims->input_count);
    put_number(self, dims->expressions.count);
    for (size_t i = 0; i < dims->expressions.count; i++) {
        const sn_expression *expression = &dims->expressions.items[i];
        sn_expression bare = *expression;
        bare.name = NULL;
        bare.terms = NULL;
        put(self, &bare, sizeof bare);
        put_string(self, expression->name);
        put_bytes(self, expression->terms, (size_t)expression->term_count * sizeof(sn_term));
    }
}

/* Where the constant lies in the image, if it lies there alone and packing it changed its form. */
static const sn_operand *packed_form(const sn_program *program, const sn_value *value) {
    const sn_node *user = sn_value_sole_user(value);
    if (user == NULL || value->data != NULL || program->constants[user->id] == NULL) {
        return NULL;
    }
    int input = value->uses.items[0].input;
    const sn_kernel *kernel = program->kernels[user->id];
    const sn_operand *operand = program->constants[user->id][input];
    if (operand == NULL || kernel == NULL || input >= SN_PACKED_INPUTS ||
        kernel->packing[input].is_private) {
        return NULL;
    }
    bool changed = operand->tensor.dtype != value->type.dtype ||
                   !sn_tensor_has_layout(&operand->tensor, SN_LAYOUT_ROW_MAJOR);
    return changed ? operand : NULL;
}

static void put_data(sn_snapshot *self, const sn_program *program, const sn_value *value) {
    const sn_blob *data = self->constants.items[value->id];
    const sn_operand *packed = packed_form(program, value);
    if (data == NULL) {
        put_number(self, SN_STORED_NOTHING);
    } else if (data->size < SN_SMALLEST_BULK) {
        put_number(self, SN_STORED_INLINE);
        put_bytes(self, data->data, data->size);
    } else if (packed == NULL) {
        put_number(self, SN_STORED_BULK);
        put_bulk(self, data->data, data->size);
    } else {
        const sn_tensor *form = &packed->tensor;
        put_number(self, SN_STORED_PACKED);
        put_bulk(self, (const char *)program->image + packed->offset,
                 (size_t)sn_tensor_count(form) * snug_dtype_size(form->dtype));
        put(self, form, sizeof *form);
    }
}

static void put_value(sn_snapshot *self, const sn_program *program, const sn_value *value) {
    sn_value bare = *value;
    bare.name = NULL;
    bare.graph = NULL;
    bare.producer = NULL;
    bare.data = NULL;
    bare.symbols = NULL;
    bare.output_uses = 0;
    memset(&bare.uses, 0, sizeof bare.uses);
    put(self, &bare, sizeof bare);
    put_string(self, value->name);
    bool has_symbols = value->symbols != NULL && sn_type_known(&value->type);
    put_number(self, has_symbols);
    if (has_symbols) {
        put_bytes(self, value->symbols, (size_t)sn_type_count(&value->type) * sizeof(sn_dim));
    }
    put_data(self, program, value);
}

static void put_references(sn_snapshot *self, sn_value *const *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        put_number(self, values[i] != NULL ? values[i]->id : SN_NO_VALUE);
    }
}

static void put_graph(sn_snapshot *self, const sn_graph *graph);

static void put_attribute(sn_snapshot *self, const sn_attribute *attribute) {
    put_number(self, attribute->kind);
    put_string(self, attribute->name);
    put_number(self, attribute->count);
    if (attribute->kind == SN_ATTRIBUTE_GRAPH) {
        put_graph(self, attribute->data);
        return;
    }
    put_bytes(self, attribute->data, attribute->count * sn_attribute_item_size(attribute->kind));
}

static void put_node(sn_snapshot *self, const sn_node *node) {
    sn_node bare = *node;
    bare.op = NULL;
    bare.name = NULL;
    bare.graph = NULL;
    bare.previous = NULL;
    bare.next = NULL;
    bare.inputs = NULL;
    bare.outputs = NULL;
    bare.attributes = NULL;
    put(self, &bare, sizeof bare);
    put_string(self, node->op->name);
    put_string(self, node->name);
    put_references(self, node->inputs, (size_t)node->input_count);
    put_references(self, node->outputs, (size_t)node->output_count);
    for (const sn_attribute *at = node->attributes; at != NULL; at = at->next) {
        put_attribute(self, at);
    }
    put_number(self, 0);
}

static void put_graph(sn_snapshot *self, const sn_graph *graph) {
    put_number(self, graph->inputs.count);
    put_references(self, graph->inputs.items, graph->inputs.count);
    SN_FOR_EACH_NODE (node, graph) {
        put_number(self, true);
        put_node(self, node);
    }
    put_number(self, false);
    put_number(self, graph->outputs.count);
    for (size_t i = 0; i < graph->outputs.count; i++) {
        put_references(self, &graph->outputs.items[i], 1);
        put_string(self, graph->output_names.items[i]);
    }
}

void sn_snapshot_open(sn_snapshot *self, const sn_model *model) {
    put_number(self, 0); /* the structure's size, which is known last */
    for (const sn_custom_library *library = sn_custom_libraries(); library;
         library = library->next) {
        bool is_used = false;
        for (size_t i = 0; i < model->nodes.count && !is_used; i++) {
            const sn_custom_op *custom = sn_custom_of(model->nodes.items[i]);
            is_used = custom != NULL && custom->library == library;
        }
        if (is_used) {
            put_number(self, true);
            put(self, &library->digest, sizeof library->digest);
        }
    }
    put_number(self, false);
}

snug_status sn_snapshot_begin(sn_snapshot *snapshot, const sn_model *model) {
    SN_TRY(sn_vector_reserve(&snapshot->constants, model->values.count));
    for (size_t i = 0; i < model->values.count; i++) {
        const sn_value *value = model->values.items[i];
        snapshot->constants.items[snapshot->constants.count++] =
            sn_value_used(value) ? sn_blob_retain(value->data) : NULL;
    }
    return SNUG_OK;
}

snug_status sn_snapshot_finish(sn_snapshot *snapshot, const sn_program *program) {
    const sn_model *model = program->model;
    SN_TRY(sn_vector_push(&snapshot->pieces, (sn_span){0}));
    put_number(snapshot, program->imported_nodes);
    put_dims(snapshot, model->dims);
    put_number(snapshot, model->nodes.count);
    put_number(snapshot, model->values.count);
    for (size_t i = 0; i < model->values.count; i++) {
        put_value(snapshot, program, model->values.items[i]);
    }
    put_graph(snapshot, model->main);
    uint64_t size = sn_round_up(snapshot->structure.count, SN_SNAPSHOT_ALIGNMENT);
    put(snapshot, padding, size - snapshot->structure.count);
    if (snapshot->failed) {
        return sn_fail_host_memory();
    }
    memcpy(snapshot->structure.items, &size, sizeof size);
    snapshot->pieces.items[0] = (sn_span){snapshot->structure.items, size};
    return SNUG_OK;
}

void sn_snapshot_release(sn_snapshot *snapshot) {
    for (size_t i = 0; i < snapshot->constants.count; i++) {
        sn_blob_release(snapshot->constants.items[i]);
    }
    sn_vector_release(&snapshot->constants);
    sn_vector_release(&snapshot->structure);
    sn_vector_release(&snapshot->pieces);
}
