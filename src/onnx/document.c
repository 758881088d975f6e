/* Parses a ModelProto into a document. */
#include "onnx/document.h"

#include <string.h>

/* Nodes, names, attributes and tensors in one file. */
#define MAX_ITEMS ((size_t)1 << 23)
#define MAX_ATTRIBUTES 256

enum {
    MODEL_GRAPH = 7,
    MODEL_OPSET_IMPORT = 8,
    MODEL_FUNCTIONS = 25,
    OPSET_DOMAIN = 1,
    OPSET_VERSION = 2,
    GRAPH_NODE = 1,
    GRAPH_INITIALIZER = 5,
    GRAPH_INPUT = 11,
    GRAPH_OUTPUT = 12,
    GRAPH_SPARSE_INITIALIZER = 15,
    VALUE_NAME = 1,
    VALUE_TYPE = 2,
    NODE_INPUT = 1,
    NODE_OUTPUT = 2,
    NODE_NAME = 3,
    NODE_OP_TYPE = 4,
    NODE_ATTRIBUTE = 5,
    NODE_DOMAIN = 7,
    NODE_OVERLOAD = 8,
    ATTRIBUTE_NAME = 1,
    ATTRIBUTE_FLOAT = 2,
    ATTRIBUTE_INT = 3,
    ATTRIBUTE_STRING = 4,
    ATTRIBUTE_TENSOR = 5,
    ATTRIBUTE_GRAPH = 6,
    ATTRIBUTE_FLOATS = 7,
    ATTRIBUTE_INTS = 8,
    ATTRIBUTE_STRINGS = 9,
    ATTRIBUTE_TYPE = 20,
    ATTRIBUTE_REFERENCE = 21,
    ATTRIBUTE_SPARSE_TENSOR = 22,
    FUNCTION_NAME = 1,
    FUNCTION_INPUT = 4,
    FUNCTION_OUTPUT = 5,
    FUNCTION_NODE = 7,
    FUNCTION_OPSET_IMPORT = 9,
    FUNCTION_DOMAIN = 10,
    FUNCTION_DEFAULTS = 11,
    FUNCTION_OVERLOAD = 13,
};

static snug_status parse_graph(sn_onnx_document *document, sn_bytes message, int depth,
                               sn_onnx_body **graph);

/* `items` is the address of a pointer of any type. */
static snug_status allocate(sn_onnx_document *document, size_t count, size_t size, void *items) {
    document->items += count;
    if (document->items > MAX_ITEMS) {
        return sn_fail(SNUG_UNSUPPORTED, "the model has more than %zu nodes, names and attributes",
                       MAX_ITEMS);
    }
    void *memory = count > 0 ? sn_arena_alloc(&document->arena, count, size) : NULL;
    memcpy(items, &memory, sizeof memory);
    return memory != NULL || count == 0 ? SNUG_OK : sn_fail_host_memory();
}

/* Names become C strings, where two that differ only after a zero byte would collide. */
static snug_status check_name(sn_bytes name) {
    if (name.size > 0 && memchr(name.data, 0, name.size) != NULL) {
        return sn_fail(SNUG_INVALID_MODEL, "the name '%.*s' contains a zero byte", SN_SHOW(name));
    }
    return SNUG_OK;
}

static snug_status read_name(sn_bytes message, uint32_t number, sn_bytes *name) {
    *name = sn_message_field(message, number).bytes;
    return check_name(*name);
}

static snug_status read_domain(sn_bytes message, uint32_t number, sn_bytes *domain) {
    SN_TRY(read_name(message, number, domain));
    if (sn_bytes_are(*domain, "ai.onnx")) {
        domain->size = 0;
    }
    return SNUG_OK;
}

static snug_status parse_names(sn_onnx_document *document, sn_bytes message, uint32_t number,
                               sn_onnx_names *names) {
    SN_TRY(allocate(document, sn_message_count(message, number), sizeof(sn_bytes), &names->items));
    sn_wire wire = {.rest = message};
    for (sn_field field; sn_wire_seek(&wire, number, &field);) {
        SN_TRY(check_name(field.bytes));
        names->items[names->count++] = field.bytes;
    }
    return SNUG_OK;
}

/* Reads ValueInfoProtos. `types` may be NULL. */
static snug_status parse_ports(sn_onnx_document *document, sn_bytes message, uint32_t number,
                               sn_onnx_names *names, sn_bytes **types) {
    size_t count = sn_message_count(message, number);
    SN_TRY(allocate(document, count, sizeof(sn_bytes), &names->items));
    if (types != NULL) {
        SN_TRY(allocate(document, count, sizeof(sn_bytes), types));
    }
    sn_wire wire = {.rest = message};
    for (sn_field field; sn_wire_seek(&wire, number, &field); names->count++) {
        SN_TRY(sn_message_check(field.bytes));
        SN_TRY(read_name(field.bytes, VALUE_NAME, &names->items[names->count]));
        if (names->items[names->count].size == 0) {
            return sn_fail(SNUG_INVALID_MODEL, "an input or output of a graph has no name");
        }
        if (types != NULL) {
            (*types)[names->count] = sn_message_field(field.bytes, VALUE_TYPE).bytes;
        }
    }
    return SNUG_OK;
}

static const struct {
    sn_onnx_kind kind;
    uint32_t field;
} attribute_fields[] = {
    {SN_ONNX_FLOAT, ATTRIBUTE_FLOAT},     {SN_ONNX_INT, ATTRIBUTE_INT},
    {SN_ONNX_STRING, ATTRIBUTE_STRING},   {SN_ONNX_TENSOR, ATTRIBUTE_TENSOR},
    {SN_ONNX_GRAPH, ATTRIBUTE_GRAPH},     {SN_ONNX_FLOATS, ATTRIBUTE_FLOATS},
    {SN_ONNX_INTS, ATTRIBUTE_INTS},       {SN_ONNX_SPARSE_TENSOR, ATTRIBUTE_SPARSE_TENSOR},
    {SN_ONNX_STRINGS, ATTRIBUTE_STRINGS},
};

/* Early exporters state no type, which then follows from the field that is present. */
static sn_onnx_kind attribute_kind(sn_bytes message, uint32_t *field) {
    uint64_t stated = sn_message_field(message, ATTRIBUTE_TYPE).value;
    for (size_t i = 0; i < SN_COUNT_OF(attribute_fields); i++) {
        *field = attribute_fields[i].field;
        if (stated != 0 ? stated == attribute_fields[i].kind
                        : sn_message_count(message, *field) > 0) {
            return attribute_fields[i].kind;
        }
    }
    return SN_ONNX_OTHER;
}

/* A proto3 writer leaves out a single number that is zero. */
static snug_status parse_numbers(sn_onnx_document *document, sn_numbers numbers, bool single,
                                 sn_onnx_attribute *attribute) {
    size_t size = numbers.type == SN_WIRE_FIXED32 ? sizeof(float) : sizeof(int64_t);
    size_t count;
    SN_TRY(sn_numbers_count(numbers, &count));
    attribute->count = single ? 1 : count;
    uint8_t *items = sn_arena_alloc(&document->arena, SN_MAX(attribute->count, 1), size);
    if (items == NULL) {
        return sn_fail_host_memory();
    }
    attribute->items = items;
    for (uint64_t value; sn_numbers_next(&numbers, &value); items += single ? 0 : size) {
        memcpy(items, &value, size);
    }
    return SNUG_OK;
}

/* Each string's tag in the message leaves room for its comma. */
static snug_status parse_strings(sn_onnx_document *document, sn_bytes message,
                                 sn_onnx_attribute *attribute) {
    char *chars = sn_arena_alloc(&document->arena, message.size + 1, 1);
    if (chars == NULL) {
        return sn_fail_host_memory();
    }
    size_t length = 0;
    sn_wire wire = {.rest = message};
    for (sn_field field; sn_wire_seek(&wire, ATTRIBUTE_STRINGS, &field);) {
        memcpy(chars + length, sn_bytes_chars(field.bytes), field.bytes.size);
        length += field.bytes.size;
        chars[length++] = ',';
    }
    attribute->kind = SN_ONNX_STRING;
    attribute->items = chars;
    attribute->count = length > 0 ? length - 1 : 0;
    return SNUG_OK;
}

static snug_status parse_attribute(sn_onnx_document *document, sn_bytes message, int depth,
                                   sn_onnx_attribute *attribute) {
    SN_TRY(sn_message_check(message));
    SN_TRY(read_name(message, ATTRIBUTE_NAME, &attribute->name));
    SN_TRY(read_name(message, ATTRIBUTE_REFERENCE, &attribute->reference));
    if (attribute->reference.size > 0) {
        return SNUG_OK;
    }
    uint32_t field;
    sn_onnx_kind kind = attribute->kind = attribute_kind(message, &field);
    sn_bytes content = sn_message_field(message, field).bytes;
    switch (kind) {
    case SN_ONNX_FLOAT:
    case SN_ONNX_FLOATS:
        return parse_numbers(document, sn_numbers_of(message, field, SN_WIRE_FIXED32),
                             kind == SN_ONNX_FLOAT, attribute);
    case SN_ONNX_INT:
    case SN_ONNX_INTS:
        return parse_numbers(document, sn_numbers_of(message, field, SN_WIRE_VARINT),
                             kind == SN_ONNX_INT, attribute);
    case SN_ONNX_STRING:
        attribute->items = sn_bytes_chars(content);
        attribute->count = content.size;
        return SNUG_OK;
    case SN_ONNX_STRINGS:
        return parse_strings(document, message, attribute);
    case SN_ONNX_TENSOR:
    case SN_ONNX_SPARSE_TENSOR:
        SN_TRY(allocate(document, 1, sizeof(sn_onnx_tensor), &attribute->tensor));
        attribute->tensor->message = content;
        attribute->tensor->sparse = kind == SN_ONNX_SPARSE_TENSOR;
        return SNUG_OK;
    case SN_ONNX_GRAPH:
        return parse_graph(document, content, depth + 1, &attribute->graph);
    default:
        return SNUG_OK;
    }
}

static snug_status parse_attributes(sn_onnx_document *document, sn_bytes message, uint32_t number,
                                    int depth, sn_onnx_attributes *attributes) {
    size_t count = sn_message_count(message, number);
    if (count > MAX_ATTRIBUTES) {
        return sn_fail(SNUG_UNSUPPORTED, "a node has more than %d attributes", MAX_ATTRIBUTES);
    }
    SN_TRY(allocate(document, count, sizeof(sn_onnx_attribute), &attributes->items));
    sn_wire wire = {.rest = message};
    for (sn_field field; sn_wire_seek(&wire, number, &field); attributes->count++) {
        sn_onnx_attribute *attribute = &attributes->items[attributes->count];
        SN_TRY(parse_attribute(document, field.bytes, depth, attribute));
        for (const sn_onnx_attribute *other = attributes->items; other < attribute; other++) {
            if (sn_bytes_equal(other->name, attribute->name)) {
                return sn_fail(SNUG_INVALID_MODEL, "a node sets attribute '%.*s' twice",
                               SN_SHOW(other->name));
            }
        }
    }
    return SNUG_OK;
}

static snug_status parse_node(sn_onnx_document *document, sn_bytes message, int depth,
                              sn_onnx_node *node) {
    SN_TRY(sn_message_check(message));
    node->name = sn_message_field(message, NODE_NAME).bytes;
    SN_TRY(read_name(message, NODE_OP_TYPE, &node->callee.name));
    SN_TRY(read_domain(message, NODE_DOMAIN, &node->callee.domain));
    SN_TRY(read_name(message, NODE_OVERLOAD, &node->callee.overload));
    SN_TRY(parse_names(document, message, NODE_INPUT, &node->inputs));
    SN_TRY(parse_names(document, message, NODE_OUTPUT, &node->outputs));
    return parse_attributes(document, message, NODE_ATTRIBUTE, depth, &node->attributes);
}

/* Creates a body with the nodes that field `number` holds. */
static snug_status parse_body(sn_onnx_document *document, sn_bytes message, uint32_t number,
                              int depth, sn_onnx_body **created) {
    SN_TRY(sn_message_check(message));
    SN_TRY(allocate(document, 1, sizeof(sn_onnx_body), created));
    sn_onnx_body *body = *created;
    SN_TRY(sn_vector_push(&document->bodies, body));
    size_t count = sn_message_count(message, number);
    SN_TRY(allocate(document, count, sizeof(sn_onnx_node), &body->nodes));
    sn_wire wire = {.rest = message};
    for (sn_field field; sn_wire_seek(&wire, number, &field);) {
        SN_TRY(parse_node(document, field.bytes, depth, &body->nodes[body->node_count++]));
    }
    return SNUG_OK;
}

static snug_status parse_initializers(sn_onnx_document *document, sn_bytes message,
                                      sn_onnx_body *body) {
    size_t count = sn_message_count(message, GRAPH_INITIALIZER) +
                   sn_message_count(message, GRAPH_SPARSE_INITIALIZER);
    SN_TRY(allocate(document, count, sizeof(sn_onnx_tensor), &body->initializers));
    sn_wire wire = {.rest = message};
    for (sn_field field; sn_wire_next(&wire, &field);) {
        if (field.number == GRAPH_INITIALIZER || field.number == GRAPH_SPARSE_INITIALIZER) {
            SN_TRY(sn_message_check(field.bytes));
            sn_onnx_tensor *tensor = &body->initializers[body->initializer_count++];
            tensor->message = field.bytes;
            tensor->sparse = field.number == GRAPH_SPARSE_INITIALIZER;
            tensor->name = sn_onnx_tensor_name(field.bytes, tensor->sparse);
        }
    }
    return SNUG_OK;
}

static snug_status parse_graph(sn_onnx_document *document, sn_bytes message, int depth,
                               sn_onnx_body **graph) {
    if (depth > SN_ONNX_MAX_DEPTH) {
        return sn_fail(SNUG_UNSUPPORTED, "subgraphs are nested more than %d deep",
                       SN_ONNX_MAX_DEPTH);
    }
    SN_TRY(parse_body(document, message, GRAPH_NODE, depth, graph));
    sn_onnx_body *body = *graph;
    SN_TRY(parse_ports(document, message, GRAPH_INPUT, &body->inputs, &body->input_types));
    SN_TRY(parse_ports(document, message, GRAPH_OUTPUT, &body->outputs, NULL));
    return parse_initializers(document, message, body);
}

/* Leaves *opset as it is if the default domain is not imported. */
static snug_status parse_opset(sn_bytes message, uint32_t number, int64_t *opset) {
    sn_wire wire = {.rest = message};
    for (sn_field field; sn_wire_seek(&wire, number, &field);) {
        sn_bytes domain;
        SN_TRY(sn_message_check(field.bytes));
        SN_TRY(read_domain(field.bytes, OPSET_DOMAIN, &domain));
        if (domain.size == 0) {
            *opset = (int64_t)sn_message_field(field.bytes, OPSET_VERSION).value;
        }
    }
    return SNUG_OK;
}

/* The three names, each followed by a zero byte. */
static snug_status callee_key(const sn_onnx_callee *callee, char **key, size_t *size) {
    const sn_bytes parts[] = {callee->domain, callee->name, callee->overload};
    *key = sn_alloc(parts[0].size + parts[1].size + parts[2].size + SN_COUNT_OF(parts), 1);
    if (*key == NULL) {
        return sn_fail_host_memory();
    }
    *size = 0;
    for (size_t i = 0; i < SN_COUNT_OF(parts); i++) {
        memcpy(*key + *size, sn_bytes_chars(parts[i]), parts[i].size);
        *size += parts[i].size + 1;
    }
    return SNUG_OK;
}

snug_status sn_onnx_find_function(const sn_onnx_document *document, const sn_onnx_callee *callee,
                                  sn_onnx_function **function) {
    char *key;
    size_t size;
    SN_TRY(callee_key(callee, &key, &size));
    *function = sn_map_get(&document->functions, key, size);
    sn_free(key);
    return SNUG_OK;
}

static snug_status register_function(sn_onnx_document *document, sn_onnx_function *function) {
    char *key;
    size_t size;
    SN_TRY(callee_key(&function->callee, &key, &size));
    snug_status status = sn_map_get(&document->functions, key, size) == NULL
                             ? sn_map_put(&document->functions, key, size, function)
                             : sn_fail(SNUG_INVALID_MODEL, "function '%.*s' is defined twice",
                                       SN_SHOW(function->callee.name));
    sn_free(key);
    return status;
}

static snug_status parse_function(sn_onnx_document *document, sn_bytes message) {
    sn_onnx_function *function;
    SN_TRY(allocate(document, 1, sizeof *function, &function));
    SN_TRY(parse_body(document, message, FUNCTION_NODE, 0, &function->body));
    SN_TRY(parse_names(document, message, FUNCTION_INPUT, &function->body->inputs));
    SN_TRY(parse_names(document, message, FUNCTION_OUTPUT, &function->body->outputs));
    SN_TRY(parse_attributes(document, message, FUNCTION_DEFAULTS, 0, &function->defaults));
    SN_TRY(read_name(message, FUNCTION_NAME, &function->callee.name));
    SN_TRY(read_domain(message, FUNCTION_DOMAIN, &function->callee.domain));
    SN_TRY(read_name(message, FUNCTION_OVERLOAD, &function->callee.overload));
    function->opset = document->opset;
    SN_TRY(parse_opset(message, FUNCTION_OPSET_IMPORT, &function->opset));
    return register_function(document, function);
}

/* Tells a model that was cut short from a file that is something else. */
static snug_status check_outline(sn_bytes file) {
    sn_wire wire = {.rest = file};
    sn_field field;
    bool starts_well = sn_wire_next(&wire, &field) && field.number == 1 &&
                       field.type == SN_WIRE_VARINT && field.value < 128;
    while (sn_wire_next(&wire, &field)) {
    }
    if (starts_well && wire.truncated) {
        return sn_fail(SNUG_INVALID_MODEL,
                       "the ONNX model is truncated: it ends within a field, after %zu bytes",
                       file.size);
    }
    if (wire.truncated || wire.malformed) {
        return sn_fail(SNUG_INVALID_MODEL, "this is not an ONNX model, or a damaged or truncated "
                                           "one: it is not valid protobuf data");
    }
    if (sn_message_field(file, MODEL_GRAPH).type != SN_WIRE_BYTES) {
        return sn_fail(SNUG_INVALID_MODEL,
                       "this is not an ONNX model, or a truncated one: it holds no graph");
    }
    if (sn_message_count(file, MODEL_OPSET_IMPORT) == 0) {
        return sn_fail(SNUG_INVALID_MODEL, "the ONNX model declares no opset; it may be truncated");
    }
    return SNUG_OK;
}

snug_status sn_onnx_parse(sn_bytes file, sn_onnx_document *document) {
    SN_TRY(check_outline(file));
    SN_TRY(parse_opset(file, MODEL_OPSET_IMPORT, &document->opset));
    SN_TRY(parse_graph(document, sn_message_field(file, MODEL_GRAPH).bytes, 0, &document->graph));
    sn_wire wire = {.rest = file};
    for (sn_field field; sn_wire_seek(&wire, MODEL_FUNCTIONS, &field);) {
        SN_TRY(parse_function(document, field.bytes));
    }
    return SNUG_OK;
}

void sn_onnx_document_release(sn_onnx_document *document) {
    for (size_t i = 0; i < document->bodies.count; i++) {
        sn_onnx_body *body = document->bodies.items[i];
        sn_map_release(&body->definitions, NULL);
        sn_vector_release(&body->order);
        sn_vector_release(&body->outside);
    }
    sn_vector_release(&document->bodies);
    sn_map_release(&document->functions, NULL);
    sn_arena_release(&document->arena);
}
