/* Reads a snapshot. Its checksum has been verified, so only its framing is checked again. */
#include <string.h>

#include "ir/dim_table.h"
#include "onnx/custom.h"
#include "ops/registry.h"
#include "store/snapshot.h"

typedef struct snapshot_reader {
    sn_blob *content;
    size_t at;
    size_t bulk; /* where the structure ends */
    sn_model *model;
    sn_prepacked *prepacked; /* by value id */
    uint64_t imported_nodes;
} snapshot_reader;

static snug_status malformed(void) {
    return sn_fail(SNUG_INVALID_MODEL, "the cached engine is malformed");
}

static snug_status take_span(snapshot_reader *in, uint64_t size, sn_span *span) {
    if (size > in->bulk - in->at) {
        return malformed();
    }
    *span = (sn_span){(const char *)in->content->data + in->at, size};
    in->at += size;
    return SNUG_OK;
}

static snug_status take(snapshot_reader *in, void *bytes, size_t size) {
    sn_span span;
    SN_TRY(take_span(in, size, &span));
    memcpy(bytes, span.data, size);
    return SNUG_OK;
}

static snug_status take_number(snapshot_reader *in, uint64_t *number) {
    return take(in, number, sizeof *number);
}

/* A count of items that each take some of what remains. */
static snug_status take_count(snapshot_reader *in, uint64_t *count) {
    SN_TRY(take_number(in, count));
    return *count <= in->bulk - in->at ? SNUG_OK : malformed();
}

static snug_status take_bytes(snapshot_reader *in, sn_span *span) {
    uint64_t size;
    SN_TRY(take_number(in, &size));
    return take_span(in, size, span);
}

/* An aligned and terminated copy that the model owns. `copy` is the address of a pointer. */
static snug_status take_copy(snapshot_reader *in, void *copy) {
    sn_span span;
    SN_TRY(take_bytes(in, &span));
    const char *bytes = sn_arena_string(&in->model->arena, span.data, span.size);
    memcpy(copy, &bytes, sizeof bytes);
    return bytes != NULL ? SNUG_OK : sn_fail_host_memory();
}

static snug_status take_bulk(snapshot_reader *in, size_t *offset, size_t *size) {
    SN_TRY(take(in, offset, sizeof *offset));
    SN_TRY(take(in, size, sizeof *size));
    size_t available = in->content->size - in->bulk;
    if (*offset > available || *size > available - *offset) {
        return malformed();
    }
    *offset += in->bulk;
    return SNUG_OK;
}

static snug_status take_dims(snapshot_reader *in) {
    sn_dims *dims = in->model->dims;
    uint64_t input_count;
    uint64_t count;
    SN_TRY(take_number(in, &input_count));
    SN_TRY(take_count(in, &count));
    dims->input_count = (unsigned)input_count;
    dims->expressions.count = 0;
    for (size_t i = 0; i < count; i++) {
        sn_expression expression;
        SN_TRY(take(in, &expression, sizeof expression));
        SN_TRY(take_copy(in, &expression.name));
        SN_TRY(take_copy(in, &expression.terms));
        SN_TRY(sn_vector_push(&dims->expressions, expression));
    }
    return SNUG_OK;
}

static snug_status take_data(snapshot_reader *in, sn_value *value) {
    uint64_t stored;
    SN_TRY(take_number(in, &stored));
    if (stored == SN_STORED_NOTHING) {
        return SNUG_OK;
    }
    if (stored == SN_STORED_INLINE) {
        sn_span span;
        SN_TRY(take_bytes(in, &span));
        SN_TRY(sn_blob_create(span.size, &value->data));
        memcpy(value->data->data, span.data, span.size);
        return SNUG_OK;
    }
    size_t offset;
    size_t size;
    SN_TRY(take_bulk(in, &offset, &size));
    if (stored == SN_STORED_BULK) {
        return sn_blob_slice(in->content, offset, size, &value->data);
    }
    sn_prepacked *packed = &in->prepacked[value->id];
    packed->bytes = (sn_span){(const char *)in->content->data + offset, size};
    SN_TRY(take(in, &packed->form, sizeof packed->form));
    /* Untouched pages stand in for the original, in case a kernel now wants to pack it itself. */
    SN_TRY(sn_type_bytes(&value->type, &size));
    return sn_blob_create(size, &value->data);
}

static snug_status take_value(snapshot_reader *in) {
    sn_model *model = in->model;
    sn_value *value = sn_arena_alloc(&model->arena, 1, sizeof *value);
    if (value == NULL) {
        return sn_fail_host_memory();
    }
    SN_TRY(take(in, value, sizeof *value));
    if (value->id != model->values.count) {
        return malformed();
    }
    SN_TRY(sn_vector_push(&model->values, value));
    SN_TRY(take_copy(in, &value->name));
    uint64_t has_symbols;
    SN_TRY(take_number(in, &has_symbols));
    SN_TRY(has_symbols ? take_copy(in, &value->symbols) : SNUG_OK);
    return take_data(in, value);
}

static snug_status take_reference(snapshot_reader *in, sn_graph *graph, bool optional,
                                  sn_value **value) {
    uint64_t id;
    SN_TRY(take_number(in, &id));
    if (id >= in->model->values.count) {
        *value = NULL;
        return id == SN_NO_VALUE && optional ? SNUG_OK : malformed();
    }
    *value = in->model->values.items[id];
    (*value)->graph = graph;
    return SNUG_OK;
}

static snug_status take_graph(snapshot_reader *in, sn_graph *graph);

static snug_status take_attribute(snapshot_reader *in, sn_node *node, sn_attribute_kind kind) {
    const char *name;
    uint64_t count;
    SN_TRY(take_copy(in, &name));
    SN_TRY(take_number(in, &count));
    if (kind == SN_ATTRIBUTE_GRAPH) {
        sn_graph *graph = NULL;
        SN_TRY(sn_graph_create(in->model, &graph));
        SN_TRY(take_graph(in, graph));
        return sn_node_set_attribute(node, name, kind, graph, count);
    }
    sn_span items;
    SN_TRY(take_bytes(in, &items));
    if (items.size / sn_attribute_item_size(kind) != count) {
        return malformed();
    }
    return sn_node_set_attribute(node, name, kind, items.data, count);
}

static snug_status take_edges(snapshot_reader *in, sn_node *node) {
    sn_arena *arena = &in->model->arena;
    node->inputs = sn_arena_alloc(arena, (size_t)node->input_count, sizeof(sn_value *));
    node->outputs = sn_arena_alloc(arena, (size_t)node->output_count, sizeof(sn_value *));
    if (node->inputs == NULL || node->outputs == NULL) {
        return sn_fail_host_memory();
    }
    for (int i = 0; i < node->input_count; i++) {
        sn_value *input;
        SN_TRY(take_reference(in, node->graph, true, &input));
        SN_TRY(sn_node_set_input(node, i, input));
    }
    for (int i = 0; i < node->output_count; i++) {
        SN_TRY(take_reference(in, node->graph, false, &node->outputs[i]));
        node->outputs[i]->producer = node;
    }
    return SNUG_OK;
}

static snug_status take_node(snapshot_reader *in, sn_graph *graph) {
    sn_node bare;
    const char *op_name;
    SN_TRY(take(in, &bare, sizeof bare));
    SN_TRY(take_copy(in, &op_name));
    bare.op = sn_op_find(op_name);
    bare.op = bare.op != NULL ? bare.op : sn_custom_find_by_full_name(op_name);
    if (bare.op == NULL || bare.id >= in->model->nodes.count ||
        !in->model->nodes.items[bare.id]->removed) {
        return malformed();
    }
    sn_node *node = in->model->nodes.items[bare.id];
    *node = bare;
    node->graph = graph;
    node->previous = graph->last;
    *(graph->last != NULL ? &graph->last->next : &graph->first) = node;
    graph->last = node;
    SN_TRY(take_copy(in, &node->name));
    SN_TRY(take_edges(in, node));
    while (true) {
        uint64_t kind;
        SN_TRY(take_number(in, &kind));
        if (kind == 0) {
            return SNUG_OK;
        }
        SN_TRY(take_attribute(in, node, (sn_attribute_kind)kind));
    }
}

static snug_status take_graph(snapshot_reader *in, sn_graph *graph) {
    uint64_t count;
    sn_value *value;
    SN_TRY(take_count(in, &count));
    for (size_t i = 0; i < count; i++) {
        SN_TRY(take_reference(in, graph, false, &value));
        SN_TRY(sn_vector_push(&graph->inputs, value));
    }
    uint64_t has_node;
    SN_TRY(take_number(in, &has_node));
    while (has_node) {
        SN_TRY(take_node(in, graph));
        SN_TRY(take_number(in, &has_node));
    }
    SN_TRY(take_count(in, &count));
    for (size_t i = 0; i < count; i++) {
        const char *name;
        SN_TRY(take_reference(in, graph, false, &value));
        SN_TRY(take_copy(in, &name));
        SN_TRY(sn_graph_add_output(graph, name, value));
    }
    return SNUG_OK;
}

/* Each counts as removed until a graph lists it. */
static snug_status make_nodes(sn_model *model, size_t count) {
    sn_node *nodes = sn_arena_alloc(&model->arena, count, sizeof *nodes);
    if (nodes == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t i = 0; i < count; i++) {
        nodes[i].removed = true;
        SN_TRY(sn_vector_push(&model->nodes, &nodes[i]));
    }
    return SNUG_OK;
}

static snug_status take_custom_libraries(snapshot_reader *in) {
    uint64_t has_library;
    SN_TRY(take_number(in, &has_library));
    while (has_library) {
        sn_digest digest;
        SN_TRY(take(in, &digest, sizeof digest));
        if (sn_custom_find_library(digest) == NULL) {
            return sn_fail(SNUG_INVALID_MODEL, "the cached engine has other custom operators");
        }
        SN_TRY(take_number(in, &has_library));
    }
    return SNUG_OK;
}

static snug_status take_model(snapshot_reader *in) {
    size_t start = in->at;
    uint64_t size;
    SN_TRY(take_number(in, &size));
    if (size < sizeof size || size > in->content->size - start) {
        return malformed();
    }
    in->bulk = start + size;
    SN_TRY(take_custom_libraries(in));
    SN_TRY(sn_model_create(&in->model));
    SN_TRY(take_number(in, &in->imported_nodes));
    SN_TRY(take_dims(in));
    uint64_t count;
    SN_TRY(take_count(in, &count));
    SN_TRY(make_nodes(in->model, count));
    SN_TRY(take_count(in, &count));
    in->prepacked = sn_alloc(count, sizeof *in->prepacked);
    if (in->prepacked == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t i = 0; i < count; i++) {
        SN_TRY(take_value(in));
    }
    return take_graph(in, in->model->main);
}

snug_status sn_snapshot_restore(sn_blob *content, size_t offset, sn_device *device,
                                const sn_program_options *options, sn_program **program) {
    snapshot_reader in = {.content = content, .at = offset, .bulk = content->size};
    *program = NULL;
    snug_status status = take_model(&in);
    if (status == SNUG_OK) {
        status = sn_program_create(device, in.model, options, program);
    } else {
        sn_model_release(in.model);
    }
    if (status == SNUG_OK) {
        (*program)->imported_nodes = in.imported_nodes;
        status = sn_program_lower(*program, in.prepacked, options->progress);
    }
    sn_free(in.prepacked);
    if (status != SNUG_OK) {
        sn_program_release(*program);
        *program = NULL;
    }
    return status;
}
