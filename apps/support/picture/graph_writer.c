/* Spells the parts of a graph in protobuf. */
#include "support/picture/graph_writer.h"

#include <stdio.h>
#include <stdlib.h>

#include "support/onnx_fields.h"
#include "support/protobuf.h"

value_name name_of(const char *text) {
    value_name name;
    snprintf(name.text, sizeof name.text, "%s", text);
    return name;
}

static value_name next_name(graph_writer *self) {
    value_name name;
    snprintf(name.text, sizeof name.text, "value%d", self->value_count++);
    return name;
}

void add_input(graph_writer *self, const char *name, snug_dtype dtype, const char *const *sizes) {
    buffer *out = &self->out;
    size_t input = wire_open(out, GRAPH_INPUT);
    wire_string(out, VALUE_NAME, name);
    size_t type = wire_open(out, VALUE_TYPE);
    size_t tensor = wire_open(out, TYPE_TENSOR);
    wire_integer(out, TYPE_ELEMENT, dtype);
    size_t shape = wire_open(out, TYPE_SHAPE);
    for (; *sizes != NULL; sizes++) {
        size_t dim = wire_open(out, SHAPE_DIM);
        int64_t size = strtoll(*sizes, NULL, 10);
        if (size > 0) {
            wire_integer(out, DIM_VALUE, size);
        } else {
            wire_string(out, DIM_PARAM, *sizes);
        }
        wire_close(out, dim);
    }
    wire_close(out, shape);
    wire_close(out, tensor);
    wire_close(out, type);
    wire_close(out, input);
}

value_name add_constant(graph_writer *self, snug_dtype dtype, const void *values, size_t count) {
    value_name name = next_name(self);
    size_t start = wire_open(&self->out, GRAPH_INITIALIZER);
    if (count > 0) {
        wire_integer(&self->out, TENSOR_DIM, (int64_t)count);
    }
    wire_integer(&self->out, TENSOR_DTYPE, dtype);
    wire_string(&self->out, TENSOR_NAME, name.text);
    wire_bytes(&self->out, TENSOR_RAW_DATA, values,
               (count > 0 ? count : 1) * snug_dtype_size(dtype));
    wire_close(&self->out, start);
    return name;
}

value_name add_scalar(graph_writer *self, float value) {
    return add_constant(self, SNUG_FLOAT32, &value, 0);
}

void write_node(graph_writer *self, const char *op, const value_name *inputs, size_t count,
                node_attribute attribute, const char *output) {
    buffer *out = &self->out;
    size_t node = wire_open(out, GRAPH_NODE);
    for (size_t i = 0; i < count; i++) {
        wire_string(out, NODE_INPUT, inputs[i].text);
    }
    wire_string(out, NODE_OUTPUT, output);
    wire_string(out, NODE_OP, op);
    if (attribute.name != NULL) {
        int kind = attribute.text != NULL ? KIND_STRING
                   : attribute.count > 1  ? KIND_INTS
                                          : KIND_INT;
        size_t start = wire_open(out, NODE_ATTRIBUTE);
        wire_string(out, ATTRIBUTE_NAME, attribute.name);
        wire_integer(out, ATTRIBUTE_KIND, kind);
        for (int i = 0; i < attribute.count; i++) {
            wire_integer(out, FIELD_OF(kind), attribute.values[i]);
        }
        if (attribute.text != NULL) {
            wire_string(out, FIELD_OF(kind), attribute.text);
        }
        wire_close(out, start);
    }
    wire_close(out, node);
}

value_name add_node(graph_writer *self, const char *op, const value_name *inputs, size_t count,
                    node_attribute attribute) {
    value_name name = next_name(self);
    write_node(self, op, inputs, count, attribute, name.text);
    return name;
}
