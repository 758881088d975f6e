/* Writes the inputs, constants and nodes of an ONNX graph. */
#pragma once

#include "support/buffer.h"

typedef struct graph_writer {
    buffer out;
    int value_count;
} graph_writer;

typedef struct value_name {
    char text[32];
} value_name;

/* An attribute that is a text, a whole number, or a list of those if `count` is above 1. */
typedef struct node_attribute {
    const char *name;
    int count;
    int64_t values[3];
    const char *text;
} node_attribute;

value_name name_of(const char *text);

/* `sizes` ends with NULL. Each is a number, or the name of a size that varies. */
void add_input(graph_writer *self, const char *name, snug_dtype dtype, const char *const *sizes);

/* A list, or a scalar if `count` is 0. */
value_name add_constant(graph_writer *self, snug_dtype dtype, const void *values, size_t count);
value_name add_scalar(graph_writer *self, float value);

/* A node of one output. The second makes up that output's name. */
void write_node(graph_writer *self, const char *op, const value_name *inputs, size_t count,
                node_attribute attribute, const char *output);
value_name add_node(graph_writer *self, const char *op, const value_name *inputs, size_t count,
                    node_attribute attribute);

#define NO_ATTRIBUTE ((node_attribute){0})
#define ATTRIBUTE(name, value) ((node_attribute){name, 1, {value}, NULL})
#define NODE(self, op, attribute, ...)                                                             \
    add_node(self, op, (value_name[]){__VA_ARGS__},                                                \
             sizeof((value_name[]){__VA_ARGS__}) / sizeof(value_name), attribute)
