/* Writes small ONNX models as protobuf messages. */
#include "support/model.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "support/check.h"

#define IR_VERSION 10
#define OPSET 21

/* Field numbers, by message. */
enum {
    MODEL_IR_VERSION = 1,
    MODEL_GRAPH = 7,
    MODEL_OPSET = 8,
    OPSET_VERSION = 2,
    GRAPH_NODE = 1,
    GRAPH_INITIALIZER = 5,
    GRAPH_INPUT = 11,
    GRAPH_OUTPUT = 12,
    NODE_INPUT = 1,
    NODE_OUTPUT = 2,
    NODE_OP = 4,
    NODE_ATTRIBUTE = 5,
    ATTRIBUTE_NAME = 1,
    ATTRIBUTE_INTEGER = 3,
    ATTRIBUTE_INTEGERS = 8,
    ATTRIBUTE_KIND = 20,
    TENSOR_DIMS = 1,
    TENSOR_DTYPE = 2,
    TENSOR_NAME = 8,
    TENSOR_DATA = 9,
    VALUE_NAME = 1,
    VALUE_TYPE = 2,
    TYPE_TENSOR = 1,
    TYPE_DTYPE = 1,
    TYPE_SHAPE = 2,
    SHAPE_DIM = 1,
    DIM_SIZE = 1,
    DIM_NAME = 2,
};

enum {
    KIND_INTEGER = 2,
    KIND_INTEGERS = 7,
};

static void put_varint(test_bytes *bytes, uint64_t value) {
    for (; value >= 0x80; value >>= 7) {
        assert_ok(sn_vector_push(bytes, (uint8_t)(value | 0x80)));
    }
    assert_ok(sn_vector_push(bytes, (uint8_t)value));
}

static void put_integer(test_bytes *bytes, uint64_t field, int64_t value) {
    put_varint(bytes, field << 3);
    put_varint(bytes, (uint64_t)value);
}

static void put_bytes(test_bytes *bytes, uint64_t field, const void *data, size_t size) {
    put_varint(bytes, field << 3 | 2);
    put_varint(bytes, size);
    if (size > 0) {
        assert_ok(sn_vector_reserve(bytes, bytes->count + size));
        memcpy(bytes->items + bytes->count, data, size);
        bytes->count += size;
    }
}

static void put_text(test_bytes *bytes, uint64_t field, const char *text) {
    put_bytes(bytes, field, text, strlen(text));
}

/* Leaves `message` empty. */
static void put_message(test_bytes *bytes, uint64_t field, test_bytes *message) {
    put_bytes(bytes, field, message->items, message->count);
    sn_vector_release(message);
}

static const char *next_word(const char *word) {
    word += strcspn(word, " ");
    return word + strspn(word, " ");
}

static void put_words(test_bytes *bytes, uint64_t field, const char *words) {
    for (const char *word = words; *word != '\0'; word = next_word(word)) {
        put_bytes(bytes, field, word, strcspn(word, " "));
    }
}

/* Returns their product. */
static size_t put_numbers(test_bytes *bytes, uint64_t field, const char *numbers) {
    size_t product = 1;
    for (const char *word = numbers; *word != '\0'; word = next_word(word)) {
        int64_t number = strtoll(word, NULL, 10);
        put_integer(bytes, field, number);
        product *= (size_t)number;
    }
    return product;
}

void model_input(test_model *model, const char *name, snug_dtype dtype, const char *shape) {
    test_bytes dims = {0};
    for (const char *word = shape; *word != '\0'; word = next_word(word)) {
        test_bytes dim = {0};
        if (isdigit((unsigned char)*word)) {
            put_integer(&dim, DIM_SIZE, strtoll(word, NULL, 10));
        } else {
            put_bytes(&dim, DIM_NAME, word, strcspn(word, " "));
        }
        put_message(&dims, SHAPE_DIM, &dim);
    }
    test_bytes tensor = {0};
    put_integer(&tensor, TYPE_DTYPE, dtype);
    put_message(&tensor, TYPE_SHAPE, &dims);
    test_bytes type = {0};
    put_message(&type, TYPE_TENSOR, &tensor);
    test_bytes value = {0};
    put_text(&value, VALUE_NAME, name);
    put_message(&value, VALUE_TYPE, &type);
    put_message(&model->graph, GRAPH_INPUT, &value);
}

void model_output(test_model *model, const char *name) {
    test_bytes value = {0};
    put_text(&value, VALUE_NAME, name);
    put_message(&model->graph, GRAPH_OUTPUT, &value);
}

void model_constant(test_model *model, const char *name, snug_dtype dtype, const char *shape,
                    const void *data) {
    test_bytes tensor = {0};
    size_t count = put_numbers(&tensor, TENSOR_DIMS, shape);
    put_integer(&tensor, TENSOR_DTYPE, dtype);
    put_text(&tensor, TENSOR_NAME, name);
    put_bytes(&tensor, TENSOR_DATA, data, count * snug_dtype_size(dtype));
    put_message(&model->graph, GRAPH_INITIALIZER, &tensor);
}

static void close_node(test_model *model) {
    if (model->node.count > 0) {
        put_message(&model->graph, GRAPH_NODE, &model->node);
    }
}

void model_node(test_model *model, const char *op, const char *inputs, const char *outputs) {
    close_node(model);
    put_words(&model->node, NODE_INPUT, inputs);
    put_words(&model->node, NODE_OUTPUT, outputs);
    put_text(&model->node, NODE_OP, op);
}

void model_integer(test_model *model, const char *name, int64_t value) {
    test_bytes attribute = {0};
    put_text(&attribute, ATTRIBUTE_NAME, name);
    put_integer(&attribute, ATTRIBUTE_INTEGER, value);
    put_integer(&attribute, ATTRIBUTE_KIND, KIND_INTEGER);
    put_message(&model->node, NODE_ATTRIBUTE, &attribute);
}

void model_integers(test_model *model, const char *name, const char *values) {
    test_bytes attribute = {0};
    put_text(&attribute, ATTRIBUTE_NAME, name);
    put_numbers(&attribute, ATTRIBUTE_INTEGERS, values);
    put_integer(&attribute, ATTRIBUTE_KIND, KIND_INTEGERS);
    put_message(&model->node, NODE_ATTRIBUTE, &attribute);
}

const test_bytes *model_bytes(test_model *model) {
    if (model->file.count == 0) {
        close_node(model);
        test_bytes opset = {0};
        put_integer(&opset, OPSET_VERSION, OPSET);
        put_integer(&model->file, MODEL_IR_VERSION, IR_VERSION);
        put_message(&model->file, MODEL_GRAPH, &model->graph);
        put_message(&model->file, MODEL_OPSET, &opset);
    }
    return &model->file;
}

snug_engine *model_load(test_model *model, snug_runtime *runtime,
                        const snug_engine_options *options) {
    const test_bytes *bytes = model_bytes(model);
    snug_engine *engine = NULL;
    assert_ok(snug_engine_load_memory(runtime, bytes->items, bytes->count, options, &engine));
    return engine;
}

void model_release(test_model *model) {
    sn_vector_release(&model->graph);
    sn_vector_release(&model->node);
    sn_vector_release(&model->file);
}
