/* Writes small ONNX models. Anything that goes wrong fails the test.
 *
 *     test_model model = {0};
 *     model_input(&model, "x", SNUG_FLOAT32, "batch 8");
 *     model_node(&model, "Softmax", "x", "y");
 *     model_integer(&model, "axis", 1);
 *     model_output(&model, "y");
 *     snug_engine *engine = model_load(&model, runtime, NULL);
 *     model_release(&model); */
#pragma once

#include "base/vector.h"

typedef SN_VECTOR(uint8_t) test_bytes;

/* Zero is an empty model. */
typedef struct test_model {
    test_bytes graph;
    test_bytes node; /* the latest, which may still gain attributes */
    test_bytes file;
} test_model;

/* Lists are separated by spaces. A shape's words are sizes, or names for sizes that vary. */
void model_input(test_model *model, const char *name, snug_dtype dtype, const char *shape);
void model_output(test_model *model, const char *name);
void model_constant(test_model *model, const char *name, snug_dtype dtype, const char *shape,
                    const void *data);
void model_node(test_model *model, const char *op, const char *inputs, const char *outputs);

/* Attributes of the latest node. */
void model_integer(test_model *model, const char *name, int64_t value);
void model_integers(test_model *model, const char *name, const char *values);

/* The file's content, which the model owns. Nothing may be added afterwards. */
const test_bytes *model_bytes(test_model *model);

snug_engine *model_load(test_model *model, snug_runtime *runtime,
                        const snug_engine_options *options);
void model_release(test_model *model);
