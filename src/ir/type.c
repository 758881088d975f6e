/* Element types and shapes. */
#include "ir/type.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

typedef struct dtype_facts {
    const char *name;
    size_t size;
    char kind; /* NumPy's letter */
} dtype_facts;

static const dtype_facts dtypes[] = {
    [SNUG_FLOAT32] = {"float32", 4, 'f'}, [SNUG_FLOAT64] = {"float64", 8, 'f'},
    [SNUG_FLOAT16] = {"float16", 2, 'f'}, [SNUG_BFLOAT16] = {"bfloat16", 2, 'f'},
    [SNUG_INT8] = {"int8", 1, 'i'},       [SNUG_UINT8] = {"uint8", 1, 'u'},
    [SNUG_INT16] = {"int16", 2, 'i'},     [SNUG_UINT16] = {"uint16", 2, 'u'},
    [SNUG_INT32] = {"int32", 4, 'i'},     [SNUG_UINT32] = {"uint32", 4, 'u'},
    [SNUG_INT64] = {"int64", 8, 'i'},     [SNUG_UINT64] = {"uint64", 8, 'u'},
    [SNUG_BOOL] = {"bool", 1, 'b'},
};

static const dtype_facts *facts_of(snug_dtype dtype) {
    return &dtypes[(size_t)dtype < SN_COUNT_OF(dtypes) ? dtype : SNUG_DTYPE_NONE];
}

size_t snug_dtype_size(snug_dtype dtype) {
    return facts_of(dtype)->size;
}

const char *snug_dtype_name(snug_dtype dtype) {
    return facts_of(dtype)->name != NULL ? facts_of(dtype)->name : "unknown";
}

bool sn_dtype_is_real(snug_dtype dtype) {
    return facts_of(dtype)->kind == 'f';
}

bool sn_dtype_is_half(snug_dtype dtype) {
    return dtype == SNUG_FLOAT16 || dtype == SNUG_BFLOAT16;
}

bool sn_dtype_fits_float(snug_dtype dtype) {
    return dtype == SNUG_FLOAT32 || sn_dtype_is_half(dtype);
}

bool sn_dtype_is_integer(snug_dtype dtype) {
    return facts_of(dtype)->kind == 'i' || facts_of(dtype)->kind == 'u';
}

bool sn_dtype_is_unsigned(snug_dtype dtype) {
    return facts_of(dtype)->kind == 'u';
}

bool sn_type_known(const sn_type *type) {
    for (int axis = 0; axis < type->rank; axis++) {
        if (!sn_dim_known(type->dims[axis])) {
            return false;
        }
    }
    return type->rank != SN_UNKNOWN_RANK;
}

bool sn_type_same_shape(const sn_type *a, const sn_type *b) {
    return a->rank != SN_UNKNOWN_RANK && a->rank == b->rank &&
           memcmp(a->dims, b->dims, (size_t)a->rank * sizeof(sn_dim)) == 0;
}

snug_status sn_type_bytes(const sn_type *type, size_t *bytes) {
    size_t size = SN_MAX(snug_dtype_size(type->dtype), 1);
    bool empty = false;
    for (int axis = 0; axis < type->rank; axis++) {
        sn_dim dim = type->dims[axis];
        if (dim < 0) {
            return sn_fail(SNUG_INVALID_ARGUMENT, "the shape %s has a negative size",
                           SN_SHAPE_OF(type));
        }
        if (!sn_mul_size(size, (size_t)SN_MAX(dim, 1), &size) || size > SN_MAX_BYTES) {
            return sn_fail(SNUG_INVALID_ARGUMENT, "the shape %s is too large: the limit is 64 TiB",
                           SN_SHAPE_OF(type));
        }
        empty |= dim == 0;
    }
    *bytes = empty ? 0 : size;
    return SNUG_OK;
}

int64_t sn_type_count(const sn_type *type) {
    return sn_dim_product(NULL, type->dims, type->rank);
}

sn_type sn_type_from_shape(snug_dtype dtype, const snug_shape *shape) {
    sn_type type = {.dtype = dtype, .rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++) {
        type.dims[axis] = sn_dim_number(shape->dims[axis]);
    }
    return type;
}

snug_shape sn_type_shape(const sn_type *type) {
    snug_shape shape = {.rank = type->rank};
    for (int axis = 0; axis < type->rank; axis++) {
        shape.dims[axis] = sn_dim_known(type->dims[axis]) ? type->dims[axis] : -1;
    }
    return shape;
}

sn_type sn_tensor_type(const sn_tensor *tensor) {
    sn_type type = {.dtype = tensor->dtype, .rank = tensor->rank};
    memcpy(type.dims, tensor->dims, sizeof type.dims);
    return type;
}

void sn_type_add_axis(sn_type *type, int axis) {
    for (int later = type->rank++; later > axis; later--) {
        type->dims[later] = type->dims[later - 1];
    }
    type->dims[axis] = 1;
}

void sn_type_drop_axis(sn_type *type, int axis) {
    type->rank--;
    for (int later = axis; later < type->rank; later++) {
        type->dims[later] = type->dims[later + 1];
    }
}

sn_shape_string sn_shape_text(int rank, const sn_dim *dims) {
    sn_shape_string text = {{0}};
    if (rank <= 0) {
        snprintf(text.chars, sizeof text.chars, "%s", rank == 0 ? "scalar" : "unknown");
    }
    size_t length = 0;
    for (int axis = 0; axis < SN_MIN(rank, SN_MAX_RANK); axis++) {
        char *end = text.chars + length;
        size_t room = sizeof text.chars - length;
        const char *separator = axis > 0 ? "x" : "";
        length += (size_t)(sn_dim_known(dims[axis])
                               ? snprintf(end, room, "%s%" PRId64, separator, dims[axis])
                               : snprintf(end, room, "%s?", separator));
    }
    return text;
}
