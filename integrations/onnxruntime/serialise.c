/* Writes ONNX's messages. What ONNX Runtime keeps in hash tables is sorted by name, since the
 * engine cache knows a model by its bytes. */
#include "serialise.h"

#include <string.h>

#include "boundary.h"
#include "support/onnx_fields.h"
#include "support/protobuf.h"

typedef struct model_writer {
    buffer *out;
    arena memory;
} model_writer;

typedef struct named {
    const char *name;
    const void *item;
} named;

static OrtStatus *write_subgraph(model_writer *self, const OrtGraph *graph);

static int compare_names(const void *left, const void *right) {
    return strcmp(((const named *)left)->name, ((const named *)right)->name);
}

/* ---- Values ---- */

static OrtStatus *write_name(buffer *out, int field, const OrtValueInfo *value) {
    const char *name = "";
    RETURN_IF_ERROR(value != NULL ? ort->GetValueInfoName(value, &name) : NULL);
    wire_string(out, field, name);
    return NULL;
}

static OrtStatus *write_shape(buffer *out, const OrtTensorTypeAndShapeInfo *info, bool has_sizes) {
    snug_shape shape = {0};
    const char *names[SNUG_MAX_RANK] = {0};
    RETURN_IF_ERROR(read_shape(info, &shape));
    if (shape.rank == 0 && !is_known_scalar(info)) {
        return NULL;
    }
    RETURN_IF_ERROR(ort->GetSymbolicDimensions(info, names, (size_t)shape.rank));
    size_t start = wire_open(out, TYPE_SHAPE);
    for (int axis = 0; axis < shape.rank; axis++) {
        size_t dim = wire_open(out, SHAPE_DIM);
        if (has_sizes && shape.dims[axis] >= 0) {
            wire_integer(out, DIM_VALUE, shape.dims[axis]);
        } else if (has_sizes && names[axis] != NULL) {
            wire_string(out, DIM_PARAM, names[axis]);
        }
        wire_close(out, dim);
    }
    wire_close(out, start);
    return NULL;
}

/* ONNX Runtime checks the sizes of the graph's own inputs. Those of any other value may come from
 * value_info, which real files get wrong, and Snug would require them of a piece's input. */
static OrtStatus *has_sure_sizes(const OrtValueInfo *value, bool *is_sure) {
    RETURN_IF_ERROR(ort->ValueInfo_IsRequiredGraphInput(value, is_sure));
    return *is_sure ? NULL : ort->ValueInfo_IsOptionalGraphInput(value, is_sure);
}

/* Only a subgraph's ports may be other than tensors. Snug works out what those hold. */
static OrtStatus *write_type(const model_writer *self, const OrtValueInfo *value, bool is_nested) {
    buffer *out = self->out;
    const OrtTypeInfo *type = NULL;
    const OrtTensorTypeAndShapeInfo *info = NULL;
    if (kind_of(value, &type) != ONNX_TYPE_TENSOR) {
        return is_nested ? NULL : fail(ORT_NOT_IMPLEMENTED, "Snug: takes and gives only tensors");
    }
    ONNXTensorElementDataType element;
    RETURN_IF_ERROR(ort->CastTypeInfoToTensorInfo(type, &info));
    RETURN_IF_ERROR(ort->GetTensorElementType(info, &element));
    size_t start = wire_open(out, VALUE_TYPE);
    size_t tensor = wire_open(out, TYPE_TENSOR);
    wire_integer(out, TYPE_ELEMENT, element);
    bool has_sizes = is_nested;
    RETURN_IF_ERROR(has_sizes ? NULL : has_sure_sizes(value, &has_sizes));
    RETURN_IF_ERROR(write_shape(out, info, has_sizes));
    wire_close(out, tensor);
    wire_close(out, start);
    return NULL;
}

static OrtStatus *write_ports(const model_writer *self, int field, value_list values,
                              bool is_nested) {
    buffer *out = self->out;
    for (size_t i = 0; i < values.count; i++) {
        size_t start = wire_open(out, field);
        RETURN_IF_ERROR(write_name(out, VALUE_NAME, values.items[i]));
        RETURN_IF_ERROR(write_type(self, values.items[i], is_nested));
        wire_close(out, start);
    }
    return NULL;
}

/* Protobuf's own limit. */
static OrtStatus *check_room(const buffer *out, size_t more) {
    return out->size + more <= INT32_MAX
               ? NULL
               : fail(ORT_NOT_IMPLEMENTED, "Snug: one engine takes at most 2 GiB of weights here");
}

static OrtStatus *write_tensor(buffer *out, int field, const char *name, const OrtValue *value) {
    snug_tensor tensor;
    size_t bytes;
    RETURN_IF_ERROR(borrow_tensor(value, &tensor));
    RETURN_IF_ERROR(ort->GetTensorSizeInBytes(value, &bytes));
    RETURN_IF_ERROR(check_room(out, bytes));
    size_t start = wire_open(out, field);
    for (int axis = 0; axis < tensor.shape.rank; axis++) {
        wire_integer(out, TENSOR_DIM, tensor.shape.dims[axis]);
    }
    wire_integer(out, TENSOR_DTYPE, tensor.dtype);
    wire_string(out, TENSOR_NAME, name);
    wire_bytes(out, TENSOR_RAW_DATA, tensor.data, bytes);
    wire_close(out, start);
    return NULL;
}

/* ONNX Runtime maps external data when asked for the value. */
static OrtStatus *write_constants(model_writer *self, value_list values) {
    named *sorted = arena_take(&self->memory, values.count, sizeof *sorted);
    if (sorted == NULL) {
        return fail_host_memory();
    }
    for (size_t i = 0; i < values.count; i++) {
        sorted[i].item = values.items[i];
        RETURN_IF_ERROR(ort->GetValueInfoName(values.items[i], &sorted[i].name));
    }
    qsort(sorted, values.count, sizeof *sorted, compare_names);
    for (size_t i = 0; i < values.count; i++) {
        const OrtValue *value = NULL;
        RETURN_IF_ERROR(ort->ValueInfo_GetInitializerValue(sorted[i].item, &value));
        if (value == NULL) {
            return fail(ORT_NOT_IMPLEMENTED, "Snug: cannot read '%s'", sorted[i].name);
        }
        RETURN_IF_ERROR(write_tensor(self->out, GRAPH_INITIALIZER, sorted[i].name, value));
    }
    return NULL;
}

/* ---- Attributes ---- */

static void write_items(buffer *out, int kind, const char *data, size_t size) {
    int field = FIELD_OF(kind);
    if (kind == KIND_STRING) {
        wire_bytes(out, field, data, size);
    } else if (kind == KIND_STRINGS) {
        for (size_t at = 0; at < size; at += strlen(data + at) + 1) {
            wire_string(out, field, data + at);
        }
    } else if (kind == KIND_INT || kind == KIND_INTS) {
        for (size_t i = 0; i < size / sizeof(int64_t); i++) {
            wire_integer(out, field, ((const int64_t *)data)[i]);
        }
    } else {
        for (size_t i = 0; i < size / sizeof(float); i++) {
            wire_float(out, field, ((const float *)data)[i]);
        }
    }
}

static OrtStatus *write_plain(model_writer *self, const OrtOpAttr *attribute, OrtOpAttrType type,
                              int kind) {
    /* This fails for want of room, and tells how much is needed. */
    size_t size = 0;
    ort->ReleaseStatus(ort->ReadOpAttr(attribute, type, NULL, 0, &size));
    char *data = arena_take(&self->memory, size + 1, 1);
    if (data == NULL) {
        return fail_host_memory();
    }
    RETURN_IF_ERROR(ort->ReadOpAttr(attribute, type, data, size, &size));
    wire_integer(self->out, ATTRIBUTE_KIND, kind);
    write_items(self->out, kind, data, size);
    return NULL;
}

static OrtStatus *write_tensor_attribute(buffer *out, const OrtOpAttr *attribute) {
    OrtValue *value;
    RETURN_IF_ERROR(ort->OpAttr_GetTensorAttributeAsOrtValue(attribute, &value));
    wire_integer(out, ATTRIBUTE_KIND, KIND_TENSOR);
    OrtStatus *status = write_tensor(out, FIELD_OF(KIND_TENSOR), "", value);
    ort->ReleaseValue(value);
    return status;
}

static OrtStatus *write_graph_attribute(model_writer *self, const OrtNode *node, const char *name) {
    size_t count;
    RETURN_IF_ERROR(ort->Node_GetNumSubgraphs(node, &count));
    const OrtGraph **graphs = arena_take(&self->memory, count, sizeof *graphs);
    const char **names = arena_take(&self->memory, count, sizeof *names);
    if (graphs == NULL || names == NULL) {
        return fail_host_memory();
    }
    RETURN_IF_ERROR(ort->Node_GetSubgraphs(node, graphs, count, names));
    wire_integer(self->out, ATTRIBUTE_KIND, KIND_GRAPH);
    for (size_t i = 0; i < count; i++) {
        RETURN_IF_ERROR(strcmp(names[i], name) == 0 ? write_subgraph(self, graphs[i]) : NULL);
    }
    return NULL;
}

static OrtStatus *write_attribute(model_writer *self, const OrtNode *node, named attribute) {
    static const int plain_kinds[] = {
        [ORT_OP_ATTR_INT] = KIND_INT,       [ORT_OP_ATTR_INTS] = KIND_INTS,
        [ORT_OP_ATTR_FLOAT] = KIND_FLOAT,   [ORT_OP_ATTR_FLOATS] = KIND_FLOATS,
        [ORT_OP_ATTR_STRING] = KIND_STRING, [ORT_OP_ATTR_STRINGS] = KIND_STRINGS,
    };
    /* Sparse tensors, types and lists of tensors have no kind in ONNX Runtime's interface. */
    OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
    ort->ReleaseStatus(ort->OpAttr_GetType(attribute.item, &type));
    wire_string(self->out, ATTRIBUTE_NAME, attribute.name);
    if (type == ORT_OP_ATTR_GRAPH) {
        return write_graph_attribute(self, node, attribute.name);
    }
    if (type == ORT_OP_ATTR_TENSOR) {
        return write_tensor_attribute(self->out, attribute.item);
    }
    if (type >= ORT_OP_ATTR_INT && type <= ORT_OP_ATTR_STRINGS) {
        return write_plain(self, attribute.item, type, plain_kinds[type]);
    }
    return fail(ORT_NOT_IMPLEMENTED, "Snug: cannot read attribute '%s'", attribute.name);
}

static OrtStatus *write_attributes(model_writer *self, const OrtNode *node) {
    struct {
        const OrtOpAttr **items;
        size_t count;
    } attributes;
    FETCH(&self->memory, Node, Attributes, node, &attributes);
    named *sorted = arena_take(&self->memory, attributes.count, sizeof *sorted);
    if (sorted == NULL) {
        return fail_host_memory();
    }
    for (size_t i = 0; i < attributes.count; i++) {
        sorted[i].item = attributes.items[i];
        RETURN_IF_ERROR(ort->OpAttr_GetName(attributes.items[i], &sorted[i].name));
    }
    qsort(sorted, attributes.count, sizeof *sorted, compare_names);
    for (size_t i = 0; i < attributes.count; i++) {
        size_t start = wire_open(self->out, NODE_ATTRIBUTE);
        RETURN_IF_ERROR(write_attribute(self, node, sorted[i]));
        wire_close(self->out, start);
    }
    return NULL;
}

/* ---- Nodes and graphs ---- */

static OrtStatus *write_node(model_writer *self, const OrtNode *node) {
    value_list values;
    FETCH(&self->memory, Node, Inputs, node, &values);
    for (size_t i = 0; i < values.count; i++) {
        RETURN_IF_ERROR(write_name(self->out, NODE_INPUT, values.items[i]));
    }
    FETCH(&self->memory, Node, Outputs, node, &values);
    for (size_t i = 0; i < values.count; i++) {
        RETURN_IF_ERROR(write_name(self->out, NODE_OUTPUT, values.items[i]));
    }
    const char *text;
    RETURN_IF_ERROR(ort->Node_GetName(node, &text));
    wire_string(self->out, NODE_NAME, text);
    RETURN_IF_ERROR(ort->Node_GetOperatorType(node, &text));
    wire_string(self->out, NODE_OP, text);
    /* Snug would give the same random numbers in every run. */
    bool is_random = strncmp(text, "Random", strlen("Random")) == 0;
    RETURN_IF_ERROR(ort->Node_GetDomain(node, &text));
    if (is_random || (text[0] != '\0' && strcmp(text, "ai.onnx") != 0)) {
        return ort->CreateStatus(ORT_NOT_IMPLEMENTED,
                                 "random and contrib operators keep their own kernels");
    }
    wire_string(self->out, NODE_DOMAIN, text);
    return write_attributes(self, node);
}

static OrtStatus *write_graph(model_writer *self, node_list nodes, const boundary *ports,
                              bool is_nested) {
    size_t graph = wire_open(self->out, is_nested ? FIELD_OF(KIND_GRAPH) : MODEL_GRAPH);
    RETURN_IF_ERROR(write_ports(self, GRAPH_INPUT, ports->inputs, is_nested));
    RETURN_IF_ERROR(write_ports(self, GRAPH_OUTPUT, ports->outputs, is_nested));
    for (size_t i = 0; i < nodes.count; i++) {
        size_t start = wire_open(self->out, GRAPH_NODE);
        RETURN_IF_ERROR(write_node(self, nodes.items[i]));
        wire_close(self->out, start);
    }
    RETURN_IF_ERROR(write_constants(self, ports->constants));
    wire_close(self->out, graph);
    return NULL;
}

static OrtStatus *write_subgraph(model_writer *self, const OrtGraph *graph) {
    node_list nodes;
    boundary ports = {0};
    FETCH(&self->memory, Graph, Nodes, graph, &nodes);
    FETCH(&self->memory, Graph, Inputs, graph, &ports.inputs);
    FETCH(&self->memory, Graph, Outputs, graph, &ports.outputs);
    FETCH(&self->memory, Graph, Initializers, graph, &ports.constants);
    return write_graph(self, nodes, &ports, true);
}

/* ONNX Runtime lists every domain that it knows, but only ONNX's own has operators of Snug's. */
static OrtStatus *write_opset(model_writer *self, const OrtGraph *graph) {
    size_t count;
    RETURN_IF_ERROR(ort->Graph_GetNumOperatorSets(graph, &count));
    const char **domains = arena_take(&self->memory, count, sizeof *domains);
    int64_t *versions = arena_take(&self->memory, count, sizeof *versions);
    if (domains == NULL || versions == NULL) {
        return fail_host_memory();
    }
    RETURN_IF_ERROR(ort->Graph_GetOperatorSets(graph, domains, versions, count));
    for (size_t i = 0; i < count; i++) {
        if (domains[i][0] == '\0') {
            size_t start = wire_open(self->out, MODEL_OPSET);
            wire_string(self->out, OPSET_DOMAIN, domains[i]);
            wire_integer(self->out, OPSET_VERSION, versions[i]);
            wire_close(self->out, start);
        }
    }
    return NULL;
}

static OrtStatus *write_model(model_writer *self, const OrtGraph *graph, node_list nodes) {
    int64_t version;
    RETURN_IF_ERROR(ort->Graph_GetOnnxIRVersion(graph, &version));
    wire_integer(self->out, MODEL_IR_VERSION, version);
    RETURN_IF_ERROR(write_opset(self, graph));
    boundary ports;
    RETURN_IF_ERROR(find_boundary(&self->memory, nodes, &ports));
    if (ports.has_hidden_input && host_is_before(27)) {
        return fail(ORT_NOT_IMPLEMENTED, "Snug: ONNX Runtime before 1.27 would not pass a value "
                                         "that only a body reads");
    }
    RETURN_IF_ERROR(write_graph(self, nodes, &ports, false));
    return self->out->failed ? fail_host_memory() : check_room(self->out, 0);
}

OrtStatus *serialise(const OrtGraph *graph, node_list nodes, buffer *model) {
    model_writer self = {.out = model};
    OrtStatus *status = write_model(&self, graph, nodes);
    arena_release(&self.memory);
    return status;
}
