/* Names types, and compares and spells shapes. */
#include "support/protocol.h"

#include <stdio.h>
#include <string.h>

#include "support/memory.h"
#include "support/problem.h"

#define MOST_ELEMENTS (INT64_MAX / 16)

static const char *const names[] = {
    [SNUG_BOOL] = "BOOL",     [SNUG_UINT8] = "UINT8",   [SNUG_UINT16] = "UINT16",
    [SNUG_UINT32] = "UINT32", [SNUG_UINT64] = "UINT64", [SNUG_INT8] = "INT8",
    [SNUG_INT16] = "INT16",   [SNUG_INT32] = "INT32",   [SNUG_INT64] = "INT64",
    [SNUG_FLOAT16] = "FP16",  [SNUG_FLOAT32] = "FP32",  [SNUG_FLOAT64] = "FP64",
    [SNUG_BFLOAT16] = "BF16", [DTYPE_BYTES] = "BYTES",
};

const char *datatype_name(snug_dtype dtype) {
    return (size_t)dtype < COUNT_OF(names) && names[dtype] != NULL ? names[dtype] : "INVALID";
}

snug_dtype datatype_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (names[i] != NULL && strcmp(names[i], name) == 0) {
            return (snug_dtype)i;
        }
    }
    return SNUG_DTYPE_NONE;
}

bool shapes_agree(const snug_shape *a, const snug_shape *b) {
    if (a->rank < 0 || b->rank < 0) {
        return true;
    }
    TRY(a->rank == b->rank);
    for (int axis = 0; axis < a->rank; axis++) {
        TRY(a->dims[axis] == b->dims[axis] || a->dims[axis] < 0 || b->dims[axis] < 0);
    }
    return true;
}

shape_words spell_shape(const snug_shape *shape) {
    shape_words words;
    char *end = stpcpy(words.text, shape->rank < 0 ? "[-1" : "[");
    for (int axis = 0; axis < shape->rank; axis++) {
        end += sprintf(end, "%s%lld", axis > 0 ? "," : "", (long long)shape->dims[axis]);
    }
    memcpy(end, "]", sizeof "]");
    return words;
}

/* A zero does not excuse the other axes, whose products serve as strides. */
bool count_elements(const snug_shape *shape, size_t *count) {
    int64_t product = 1;
    bool is_empty = false;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t size = shape->dims[axis];
        TRY(size <= MOST_ELEMENTS / product ||
            reject("the shape %s overflows: it has too many elements", spell_shape(shape).text));
        product *= size > 0 ? size : 1;
        is_empty |= size == 0;
    }
    *count = is_empty ? 0 : (size_t)product;
    return true;
}

size_t bytes_of(const snug_tensor *tensor) {
    size_t count = 0;
    return count_elements(&tensor->shape, &count) ? count * snug_dtype_size(tensor->dtype) : 0;
}
