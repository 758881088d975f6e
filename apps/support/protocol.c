/* Names types, and compares and spells shapes. */
#include "support/protocol.h"

#include <stdio.h>
#include <string.h>

#include "support/failure.h"
#include "support/memory.h"

static const char *const names[] = {
    [SNUG_BOOL] = "BOOL",     [SNUG_UINT8] = "UINT8",   [SNUG_UINT16] = "UINT16",
    [SNUG_UINT32] = "UINT32", [SNUG_UINT64] = "UINT64", [SNUG_INT8] = "INT8",
    [SNUG_INT16] = "INT16",   [SNUG_INT32] = "INT32",   [SNUG_INT64] = "INT64",
    [SNUG_FLOAT16] = "FP16",  [SNUG_FLOAT32] = "FP32",  [SNUG_FLOAT64] = "FP64",
    [SNUG_BFLOAT16] = "BF16",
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
