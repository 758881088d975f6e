/* For writing ONNX files. */
#pragma once

/* Field numbers, from onnx.proto. */
enum {
    MODEL_IR_VERSION = 1,
    MODEL_GRAPH = 7,
    MODEL_OPSET = 8,
    OPSET_DOMAIN = 1,
    OPSET_VERSION
};
enum {
    GRAPH_NODE = 1,
    GRAPH_INITIALIZER = 5,
    GRAPH_INPUT = 11,
    GRAPH_OUTPUT
};
enum {
    NODE_INPUT = 1,
    NODE_OUTPUT,
    NODE_NAME,
    NODE_OP,
    NODE_ATTRIBUTE,
    NODE_DOMAIN = 7
};
enum {
    TENSOR_DIM = 1,
    TENSOR_DTYPE,
    TENSOR_NAME = 8,
    TENSOR_RAW_DATA
};
enum {
    VALUE_NAME = 1,
    VALUE_TYPE
};
enum {
    TYPE_TENSOR = 1,
    TYPE_ELEMENT = 1,
    TYPE_SHAPE
};
enum {
    SHAPE_DIM = 1,
    DIM_VALUE = 1,
    DIM_PARAM
};
enum {
    ATTRIBUTE_NAME = 1,
    ATTRIBUTE_KIND = 20
};

/* An attribute's value is in the field whose number follows that of its kind. */
enum {
    KIND_FLOAT = 1,
    KIND_INT,
    KIND_STRING,
    KIND_TENSOR,
    KIND_GRAPH
};
enum {
    KIND_FLOATS = 6,
    KIND_INTS,
    KIND_STRINGS
};
#define FIELD_OF(kind) ((kind) + 1)
