/* Tensors in every encoding: raw, typed fields, external and sparse. */
#include "onnx/tensor.h"

#include <inttypes.h>
#include <string.h>

#include "ops/element.h"

enum {
    TENSOR_DIMS = 1,
    TENSOR_DATA_TYPE = 2,
    TENSOR_SEGMENT = 3,
    TENSOR_FLOAT_DATA = 4,
    TENSOR_INT32_DATA = 5,
    TENSOR_INT64_DATA = 7,
    TENSOR_NAME = 8,
    TENSOR_RAW_DATA = 9,
    TENSOR_DOUBLE_DATA = 10,
    TENSOR_UINT64_DATA = 11,
    TENSOR_EXTERNAL_DATA = 13,
    TENSOR_DATA_LOCATION = 14,
    LOCATION_EXTERNAL = 1,
    ENTRY_KEY = 1,
    ENTRY_VALUE = 2,
    SPARSE_VALUES = 1,
    SPARSE_INDICES = 2,
    SPARSE_DIMS = 3,
};

static const char *const foreign_dtypes[] = {
    [8] = "string",          [14] = "complex64",  [15] = "complex128",     [17] = "float8e4m3fn",
    [18] = "float8e4m3fnuz", [19] = "float8e5m2", [20] = "float8e5m2fnuz", [21] = "uint4",
    [22] = "int4",           [23] = "float4e2m1", [24] = "float8e8m0",     [25] = "uint2",
    [26] = "int2",
};

snug_status sn_onnx_dtype(uint64_t code, snug_dtype *dtype) {
    if (code == 0) {
        return sn_fail(SNUG_INVALID_MODEL, "the element type is missing");
    }
    if (code < SN_COUNT_OF(foreign_dtypes) && foreign_dtypes[code] != NULL) {
        return sn_fail(SNUG_UNSUPPORTED, "the element type %s is not supported",
                       foreign_dtypes[code]);
    }
    if (code > SNUG_BFLOAT16) {
        return sn_fail(SNUG_UNSUPPORTED, "element type %" PRIu64 " is not supported", code);
    }
    *dtype = (snug_dtype)code;
    return SNUG_OK;
}

sn_bytes sn_onnx_tensor_name(sn_bytes message, bool sparse) {
    sn_bytes named = sparse ? sn_message_field(message, SPARSE_VALUES).bytes : message;
    return sn_message_field(named, TENSOR_NAME).bytes;
}

static snug_status read_dims(sn_bytes message, uint32_t field, sn_type *type, size_t *bytes) {
    sn_numbers dims = sn_numbers_of(message, field, SN_WIRE_VARINT);
    size_t rank;
    SN_TRY(sn_numbers_count(dims, &rank));
    if (rank > SN_MAX_RANK) {
        return sn_fail(SNUG_UNSUPPORTED, "rank %zu is above the limit of %d", rank, SN_MAX_RANK);
    }
    type->rank = 0;
    for (uint64_t dim; sn_numbers_next(&dims, &dim);) {
        if (dim > INT64_MAX) {
            return sn_fail(SNUG_INVALID_MODEL, "a dimension is negative");
        }
        type->dims[type->rank++] = (int64_t)dim;
    }
    return sn_type_bytes(type, bytes) == SNUG_OK ? SNUG_OK : SNUG_INVALID_MODEL;
}

static snug_status wrong_size(const sn_type *type, const char *unit, size_t needed, size_t found) {
    return sn_fail(SNUG_INVALID_MODEL, "%s %s needs %zu %s, but has %zu",
                   snug_dtype_name(type->dtype), sn_shape_text(type->rank, type->dims).chars,
                   needed, unit, found);
}

static snug_status read_raw(sn_bytes raw, sn_blob *lender, const sn_type *type, size_t bytes,
                            sn_blob **data) {
    if (raw.size != bytes) {
        return wrong_size(type, "bytes", bytes, raw.size);
    }
    /* Booleans are normalised in place. */
    if (lender != NULL && type->dtype != SNUG_BOOL &&
        (uintptr_t)raw.data % SN_ONNX_LENT_ALIGNMENT == 0) {
        return sn_blob_slice(lender, (size_t)(raw.data - (const uint8_t *)lender->data), bytes,
                             data);
    }
    SN_TRY(sn_blob_create(bytes, data));
    memcpy((*data)->data, raw.data, bytes);
    return SNUG_OK;
}

static sn_numbers typed_field(sn_bytes message, snug_dtype dtype) {
    switch (dtype) {
    case SNUG_FLOAT32:
        return sn_numbers_of(message, TENSOR_FLOAT_DATA, SN_WIRE_FIXED32);
    case SNUG_FLOAT64:
        return sn_numbers_of(message, TENSOR_DOUBLE_DATA, SN_WIRE_FIXED64);
    case SNUG_INT64:
        return sn_numbers_of(message, TENSOR_INT64_DATA, SN_WIRE_VARINT);
    case SNUG_UINT32:
    case SNUG_UINT64:
        return sn_numbers_of(message, TENSOR_UINT64_DATA, SN_WIRE_VARINT);
    default:
        return sn_numbers_of(message, TENSOR_INT32_DATA, SN_WIRE_VARINT);
    }
}

/* Every typed field holds an element's bit pattern in the low bytes of a number. */
static snug_status read_typed(sn_bytes message, const sn_type *type, size_t bytes, sn_blob **data) {
    sn_numbers numbers = typed_field(message, type->dtype);
    size_t element_size = snug_dtype_size(type->dtype);
    size_t count;
    SN_TRY(sn_numbers_count(numbers, &count));
    if (count != bytes / element_size) {
        return wrong_size(type, "elements", bytes / element_size, count);
    }
    SN_TRY(sn_blob_create(bytes, data));
    uint8_t *next = (*data)->data;
    for (uint64_t value; sn_numbers_next(&numbers, &value); next += element_size) {
        value = type->dtype == SNUG_BOOL ? value != 0 : value;
        memcpy(next, &value, element_size);
    }
    return SNUG_OK;
}

static snug_status parse_decimal(sn_bytes key, sn_bytes text, size_t *value) {
    *value = 0;
    bool valid = text.size > 0;
    for (size_t i = 0; valid && i < text.size; i++) {
        size_t digit = (size_t)text.data[i] - '0';
        valid = digit <= 9 && sn_mul_size(*value, 10, value) && sn_add_size(*value, digit, value);
    }
    if (!valid) {
        return sn_fail(SNUG_INVALID_MODEL, "the external data's %.*s '%.*s' is not a size",
                       SN_SHOW(key), SN_SHOW(text));
    }
    return SNUG_OK;
}

typedef struct external_range {
    sn_bytes location;
    size_t offset;
    size_t length;
} external_range;

static snug_status read_range(sn_bytes message, external_range *range) {
    sn_wire wire = {.rest = message};
    for (sn_field entry; sn_wire_seek(&wire, TENSOR_EXTERNAL_DATA, &entry);) {
        SN_TRY(sn_message_check(entry.bytes));
        sn_bytes key = sn_message_field(entry.bytes, ENTRY_KEY).bytes;
        sn_bytes value = sn_message_field(entry.bytes, ENTRY_VALUE).bytes;
        if (sn_bytes_are(key, "location")) {
            range->location = value;
        } else if (sn_bytes_are(key, "offset")) {
            SN_TRY(parse_decimal(key, value, &range->offset));
        } else if (sn_bytes_are(key, "length")) {
            SN_TRY(parse_decimal(key, value, &range->length));
        }
    }
    if (range->location.size == 0 || memchr(range->location.data, 0, range->location.size)) {
        return sn_fail(SNUG_INVALID_MODEL, "the external data has no valid location");
    }
    return SNUG_OK;
}

bool sn_onnx_external_key(sn_bytes message, sn_digest *key) {
    sn_type type = {0};
    external_range range = {0};
    if (sn_message_check(message) != SNUG_OK ||
        sn_message_field(message, TENSOR_DATA_LOCATION).value != LOCATION_EXTERNAL ||
        sn_onnx_dtype(sn_message_field(message, TENSOR_DATA_TYPE).value, &type.dtype) != SNUG_OK ||
        read_dims(message, TENSOR_DIMS, &type, &range.length) != SNUG_OK ||
        read_range(message, &range) != SNUG_OK) {
        return false;
    }
    const sn_digest parts[] = {
        sn_digest_of(range.location.data, range.location.size),
        {range.offset, range.length},
        {type.dtype, (uint64_t)type.rank},
        sn_digest_of(type.dims, sizeof type.dims),
    };
    *key = sn_digest_of(parts, sizeof parts);
    return true;
}

static snug_status read_external(sn_bytes message, const sn_external_reader *external,
                                 const sn_type *type, size_t bytes, sn_blob **data) {
    external_range range = {.length = bytes};
    SN_TRY(read_range(message, &range));
    if (range.length != bytes) {
        return wrong_size(type, "bytes", bytes, range.length);
    }
    if (external == NULL) {
        return sn_fail(SNUG_UNSUPPORTED,
                       "external data ('%.*s') can be read only for a model loaded by its path",
                       SN_SHOW(range.location));
    }
    char *location = sn_alloc(range.location.size + 1, 1);
    if (location == NULL) {
        return sn_fail_host_memory();
    }
    memcpy(location, range.location.data, range.location.size);
    sn_digest file;
    snug_status status = external->read(external->user, location, range.offset, bytes, data, &file);
    sn_free(location);
    return status;
}

/* Kernels may assume that a boolean is 0 or 1. */
static void normalise_booleans(sn_blob *data) {
    uint8_t *elements = data->data;
    for (size_t i = 0; i < data->size; i++) {
        elements[i] = elements[i] != 0;
    }
}

const sn_small_type *sn_onnx_tensor_small_type(sn_bytes message) {
    return sn_small_type_find((int64_t)sn_message_field(message, TENSOR_DATA_TYPE).value);
}

/* Replaces the bytes in *data, even on failure. The low bits of a byte come first. */
static snug_status widen(const sn_small_type *small, sn_type *type, sn_blob **data) {
    sn_blob *codes = *data;
    *data = NULL;
    type->dtype = small->holder;
    float numbers[256];
    for (unsigned code = 0; code < 1u << small->bits; code++) {
        numbers[code] = sn_small_type_decode(small, code);
    }
    int64_t count = sn_type_count(type);
    snug_status status = sn_blob_create((size_t)count * snug_dtype_size(type->dtype), data);
    for (int64_t i = 0; status == SNUG_OK && i < count; i++) {
        int byte = ((const uint8_t *)codes->data)[i * small->bits / 8];
        int code = byte >> i * small->bits % 8 & ((1 << small->bits) - 1);
        sn_store_real(&(sn_tensor){.data = (*data)->data, .dtype = type->dtype}, i, numbers[code]);
    }
    sn_blob_release(codes);
    return status;
}

snug_status sn_onnx_decode_tensor(sn_bytes message, const sn_external_reader *external,
                                  sn_type *type, sn_blob **data) {
    SN_TRY(sn_message_check(message));
    *type = (sn_type){0};
    size_t bytes;
    const sn_small_type *small = sn_onnx_tensor_small_type(message);
    uint64_t code = sn_message_field(message, TENSOR_DATA_TYPE).value;
    SN_TRY(sn_onnx_dtype(small != NULL ? SNUG_UINT8 : code, &type->dtype));
    SN_TRY(read_dims(message, TENSOR_DIMS, type, &bytes));
    bytes = small != NULL ? (bytes * (size_t)small->bits + 7) / 8 : bytes;
    if (sn_message_count(message, TENSOR_SEGMENT) > 0) {
        return sn_fail(SNUG_UNSUPPORTED, "tensors stored in segments are not supported");
    }
    sn_bytes raw = sn_message_field(message, TENSOR_RAW_DATA).bytes;
    if (sn_message_field(message, TENSOR_DATA_LOCATION).value == LOCATION_EXTERNAL) {
        SN_TRY(read_external(message, external, type, bytes, data));
    } else if (raw.size > 0) {
        SN_TRY(read_raw(raw, external != NULL ? external->lender : NULL, type, bytes, data));
    } else {
        SN_TRY(read_typed(message, type, bytes, data));
    }
    if (type->dtype == SNUG_BOOL) {
        normalise_booleans(*data);
    }
    return small != NULL ? widen(small, type, data) : SNUG_OK;
}

typedef struct sparse_parts {
    sn_type value_type;
    sn_type index_type;
    sn_blob *values;
    sn_blob *indices;
} sparse_parts;

/* Indices are either row-major positions or rows of coordinates. Gives -1 if out of range. */
static int64_t sparse_position(const sparse_parts *parts, const sn_type *type, int64_t item) {
    const int64_t *indices = parts->indices->data;
    if (parts->index_type.rank == 1) {
        return indices[item] < sn_type_count(type) ? indices[item] : -1;
    }
    int64_t position = 0;
    for (int axis = 0; axis < type->rank; axis++) {
        int64_t coordinate = indices[item * type->rank + axis];
        if (coordinate < 0 || coordinate >= type->dims[axis]) {
            return -1;
        }
        position = position * type->dims[axis] + coordinate;
    }
    return position;
}

static snug_status check_sparse(const sparse_parts *parts, const sn_type *type) {
    const sn_type *indices = &parts->index_type;
    bool shaped = indices->rank == 1 || (indices->rank == 2 && indices->dims[1] == type->rank);
    if (!shaped || indices->dtype != SNUG_INT64 || parts->value_type.rank != 1 ||
        indices->dims[0] != parts->value_type.dims[0]) {
        return sn_fail(SNUG_INVALID_MODEL, "the sparse tensor's indices do not match its values");
    }
    for (int64_t item = 0; item < indices->dims[0]; item++) {
        if (sparse_position(parts, type, item) < 0) {
            return sn_fail(SNUG_INVALID_MODEL, "the sparse tensor has an index out of range");
        }
    }
    return SNUG_OK;
}

static snug_status densify(sn_bytes message, const sparse_parts *parts, size_t *allowance,
                           sn_type *type, sn_blob **data) {
    *type = (sn_type){.dtype = parts->value_type.dtype};
    size_t bytes;
    SN_TRY(read_dims(message, SPARSE_DIMS, type, &bytes));
    SN_TRY(check_sparse(parts, type));
    if (bytes > *allowance) {
        return sn_fail(SNUG_UNSUPPORTED, "the sparse tensor is too large: %zu bytes when dense",
                       bytes);
    }
    *allowance -= bytes;
    SN_TRY(sn_blob_create(bytes, data));
    uint8_t *dense = memset((*data)->data, 0, bytes);
    const uint8_t *values = parts->values->data;
    int64_t size = (int64_t)snug_dtype_size(type->dtype);
    for (int64_t item = 0; item < parts->value_type.dims[0]; item++) {
        memcpy(dense + sparse_position(parts, type, item) * size, values + item * size, size);
    }
    return SNUG_OK;
}

snug_status sn_onnx_decode_sparse(sn_bytes message, const sn_external_reader *external,
                                  size_t *allowance, sn_type *type, sn_blob **data) {
    SN_TRY(sn_message_check(message));
    sparse_parts parts = {0};
    snug_status status = sn_onnx_decode_tensor(sn_message_field(message, SPARSE_VALUES).bytes,
                                               external, &parts.value_type, &parts.values);
    if (status == SNUG_OK) {
        status = sn_onnx_decode_tensor(sn_message_field(message, SPARSE_INDICES).bytes, external,
                                       &parts.index_type, &parts.indices);
    }
    if (status == SNUG_OK) {
        status = densify(message, &parts, allowance, type, data);
    }
    sn_blob_release(parts.values);
    sn_blob_release(parts.indices);
    return status;
}

snug_status snug_tensor_from_onnx(const void *bytes, size_t size, snug_tensor *tensor) {
    if (tensor == NULL || (bytes == NULL && size > 0)) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "snug_tensor_from_onnx: an argument is NULL");
    }
    sn_type type;
    sn_blob *data;
    snug_status status = sn_onnx_decode_tensor((sn_bytes){bytes, size}, NULL, &type, &data);
    if (status != SNUG_OK) {
        sn_prefix_message("cannot read an ONNX TensorProto");
        return status == SNUG_INVALID_MODEL ? SNUG_INVALID_ARGUMENT : status;
    }
    void *elements = sn_alloc_bytes(data->size);
    if (elements != NULL) {
        memcpy(elements, data->data, data->size);
        *tensor =
            (snug_tensor){.data = elements, .dtype = type.dtype, .shape = sn_type_shape(&type)};
    }
    sn_blob_release(data);
    return elements != NULL ? SNUG_OK : sn_fail_host_memory();
}
