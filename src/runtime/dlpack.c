/* Reads DLPack tensors. */
#include "base/arguments.h"

/* The layout and codes of DLPack's DLTensor. */
typedef struct dl_tensor_layout {
    char *data;
    int32_t device_type;
    int32_t device_id;
    int32_t rank;
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
    const int64_t *dims;
    const int64_t *strides;
    uint64_t byte_offset;
} dl_tensor_layout;

enum {
    DLPACK_CPU = 1,
    DLPACK_CUDA = 2,
    DLPACK_CUDA_HOST = 3,
    DLPACK_CUDA_MANAGED = 13
};
enum {
    DLPACK_INT = 0,
    DLPACK_UINT = 1,
    DLPACK_FLOAT = 2,
    DLPACK_BFLOAT = 4,
    DLPACK_BOOL = 6
};

static snug_dtype dlpack_dtype(const dl_tensor_layout *source) {
    static const struct {
        uint8_t code;
        snug_dtype dtype;
    } types[] = {
        {DLPACK_INT, SNUG_INT8},      {DLPACK_INT, SNUG_INT16},     {DLPACK_INT, SNUG_INT32},
        {DLPACK_INT, SNUG_INT64},     {DLPACK_UINT, SNUG_UINT8},    {DLPACK_UINT, SNUG_UINT16},
        {DLPACK_UINT, SNUG_UINT32},   {DLPACK_UINT, SNUG_UINT64},   {DLPACK_FLOAT, SNUG_FLOAT16},
        {DLPACK_FLOAT, SNUG_FLOAT32}, {DLPACK_FLOAT, SNUG_FLOAT64}, {DLPACK_BFLOAT, SNUG_BFLOAT16},
        {DLPACK_BOOL, SNUG_BOOL},
    };
    for (size_t i = 0; i < SN_COUNT_OF(types) && source->lanes == 1; i++) {
        if (types[i].code == source->code && snug_dtype_size(types[i].dtype) * 8 == source->bits) {
            return types[i].dtype;
        }
    }
    return SNUG_DTYPE_NONE;
}

snug_status snug_tensor_from_dlpack(const void *dl_tensor, snug_tensor *tensor) {
    SN_REQUIRE(dl_tensor);
    SN_REQUIRE(tensor);
    const dl_tensor_layout *source = dl_tensor;
    int32_t device = source->device_type;
    bool on_device = device == DLPACK_CUDA || device == DLPACK_CUDA_MANAGED;
    if (!on_device && device != DLPACK_CPU && device != DLPACK_CUDA_HOST) {
        return sn_fail(SNUG_UNSUPPORTED, "DLPack device type %d is neither the host nor CUDA",
                       device);
    }
    snug_dtype dtype = dlpack_dtype(source);
    if (dtype == SNUG_DTYPE_NONE) {
        return sn_fail(SNUG_UNSUPPORTED, "DLPack type %d of %d bits and %d lanes is not supported",
                       source->code, source->bits, source->lanes);
    }
    if (source->rank < 0 || source->rank > SNUG_MAX_RANK ||
        (source->rank > 0 && source->dims == NULL)) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "a DLPack tensor needs a shape of 0 to %d axes",
                       SNUG_MAX_RANK);
    }
    *tensor = (snug_tensor){
        .data = source->data != NULL ? source->data + source->byte_offset : NULL,
        .dtype = dtype,
        .location = on_device ? SNUG_DEVICE : SNUG_HOST,
        .shape.rank = source->rank,
        .strides = source->strides,
    };
    for (int axis = 0; axis < source->rank; axis++) {
        tensor->shape.dims[axis] = source->dims[axis];
    }
    return SNUG_OK;
}
