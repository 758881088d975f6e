/* Reads what callers pass: sized structs, sizes and precisions as text, and DLPack tensors. */
#include "runtime/arguments.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

static snug_status stated_size(const void *theirs, size_t *size) {
    memcpy(size, theirs, sizeof *size);
    if (*size < sizeof *size) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "a struct's size is not set: use SNUG_INIT");
    }
    return SNUG_OK;
}

snug_status sn_read_sized(void *ours, size_t size, const void *theirs) {
    memset(ours, 0, size);
    if (theirs != NULL) {
        size_t stated;
        SN_TRY(stated_size(theirs, &stated));
        memcpy(ours, theirs, SN_MIN(size, stated));
    }
    return SNUG_OK;
}

snug_status sn_write_sized(void *theirs, const void *ours, size_t size) {
    size_t stated;
    SN_TRY(stated_size(theirs, &stated));
    memcpy(theirs, ours, SN_MIN(size, stated));
    memcpy(theirs, &stated, sizeof stated);
    return SNUG_OK;
}

sn_size_string sn_size_text(size_t bytes) {
    sn_size_string text;
    snprintf(text.chars, sizeof text.chars,
             bytes < (1 << 20) ? "%zu bytes" : "%zu bytes (%.1f MiB)", bytes,
             (double)bytes / (1 << 20));
    return text;
}

/* Zero if it is no unit. "MB" is decimal; "MiB" and a bare "M" are binary. */
static uint64_t unit_size(const char *unit) {
    static const char prefixes[] = "KMGT";
    if (*unit == '\0' || strcasecmp(unit, "B") == 0) {
        return 1;
    }
    const char *prefix = strchr(prefixes, toupper((unsigned char)*unit));
    bool decimal = strcasecmp(unit + 1, "B") == 0;
    if (prefix == NULL || !(decimal || unit[1] == '\0' || strcasecmp(unit + 1, "iB") == 0)) {
        return 0;
    }
    uint64_t size = 1;
    for (const char *step = prefixes; step <= prefix; step++) {
        size *= decimal ? 1000 : 1024;
    }
    return size;
}

snug_status snug_parse_size(const char *text, uint64_t *bytes) {
    SN_REQUIRE(text);
    SN_REQUIRE(bytes);
    /* Not strtod, which follows the locale and takes signs, exponents and "inf". */
    const char *at = text + strspn(text, " ");
    long double number = 0;
    long double divisor = 1;
    bool has_digits = false;
    for (bool in_fraction = false; isdigit((unsigned char)*at) || (*at == '.' && !in_fraction);
         at++) {
        if (*at == '.') {
            in_fraction = true;
            continue;
        }
        number = number * 10 + (*at - '0');
        divisor *= in_fraction ? 10 : 1;
        has_digits = true;
    }
    uint64_t unit = unit_size(at + strspn(at, " "));
    long double size = number * (long double)unit / divisor;
    if (!has_digits || unit == 0 || !(size < 0x1p63L)) {
        return sn_fail(SNUG_INVALID_ARGUMENT,
                       "'%s' is not a size: expected one such as 512MiB, 4GB or 1048576", text);
    }
    *bytes = (uint64_t)size;
    return SNUG_OK;
}

static const char *const precision_names[] = {"default", "fp32", "tf32", "fp16", "bf16"};

const char *snug_precision_name(snug_precision precision) {
    return (size_t)precision < SN_COUNT_OF(precision_names) ? precision_names[precision]
                                                            : "unknown";
}

snug_status snug_parse_precision(const char *text, snug_precision *precision) {
    SN_REQUIRE(text);
    SN_REQUIRE(precision);
    for (size_t i = 0; i < SN_COUNT_OF(precision_names); i++) {
        if (strcasecmp(text, precision_names[i]) == 0) {
            *precision = (snug_precision)i;
            return SNUG_OK;
        }
    }
    return sn_fail(SNUG_INVALID_ARGUMENT,
                   "unknown precision '%s': expected fp32, tf32, fp16 or bf16", text);
}

/* The layout and codes of DLPack's DLTensor. */
typedef struct dlpack_tensor {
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
} dlpack_tensor;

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

static snug_dtype dlpack_dtype(const dlpack_tensor *source) {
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
    const dlpack_tensor *source = dl_tensor;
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
