/* Connects to ONNX Runtime, and wraps the parts of its interface that several files use. */
#include "host.h"

#include <search.h>
#include <stdarg.h>
#include <stdio.h>

const OrtApi *ort;
static long host_api;

OrtStatus *host_connect(const OrtApiBase *base) {
    const char *version = base->GetVersionString();
    ort = base->GetApi(OLDEST_API);
    if (ort == NULL) {
        return base->GetApi(1)->CreateStatus(ORT_FAIL, "Snug needs ONNX Runtime 1.23 or later");
    }
    /* Asking for a newer interface to see whether it is there would print an error. */
    host_api = strncmp(version, "1.", 2) == 0 ? strtol(version + 2, NULL, 10) : OLDEST_API;
    return NULL;
}

bool host_is_before(int minor) {
    return host_api < minor;
}

static char *format_text(const char *format, va_list arguments) {
    char *text = NULL;
    return vasprintf(&text, format, arguments) < 0 ? NULL : text;
}

OrtStatus *fail(OrtErrorCode code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_text(format, arguments);
    va_end(arguments);
    OrtStatus *status = text != NULL ? ort->CreateStatus(code, text) : fail_host_memory();
    free(text);
    return status;
}

OrtStatus *fail_host_memory(void) {
    return ort->CreateStatus(ORT_FAIL, "Snug: out of host memory");
}

/* Never ORT_EP_FAIL, on which the Python package would move the session to the CPU for good. */
OrtStatus *from_problem(void) {
    const problem *why = latest_problem();
    bool is_declined = why->status == SNUG_INVALID_MODEL || why->status == SNUG_UNSUPPORTED;
    OrtErrorCode code = why->status == SNUG_INVALID_ARGUMENT ? ORT_INVALID_ARGUMENT : ORT_FAIL;
    return fail(is_declined ? ORT_NOT_IMPLEMENTED : code, "Snug: %s", why->cause);
}

OrtStatus *from_snug(snug_status status) {
    return accepted(status) ? NULL : from_problem();
}

void log_line(const OrtLogger *logger, OrtLoggingLevel level, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_text(format, arguments);
    va_end(arguments);
    if (text != NULL) {
        ort->ReleaseStatus(ort->Logger_LogMessage(logger, level, text, "snug", 0, "provider"));
    }
    free(text);
}

struct arena_block {
    struct arena_block *next;
    max_align_t data[];
};

void *arena_take(arena *self, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) ||
        __builtin_add_overflow(bytes, sizeof(struct arena_block), &bytes)) {
        return NULL;
    }
    struct arena_block *block = calloc(1, bytes);
    if (block == NULL) {
        return NULL;
    }
    block->next = self->blocks;
    self->blocks = block;
    return block->data;
}

void arena_release(arena *self) {
    while (self->blocks != NULL) {
        struct arena_block *block = self->blocks;
        self->blocks = block->next;
        free(block);
    }
}

static int compare_pointers(const void *left, const void *right) {
    return ((uintptr_t)left > (uintptr_t)right) - ((uintptr_t)left < (uintptr_t)right);
}

bool set_has(const pointer_set *self, const void *pointer) {
    return tfind(pointer, &self->root, compare_pointers) != NULL;
}

OrtStatus *set_add(pointer_set *self, const void *pointer) {
    return tsearch(pointer, &self->root, compare_pointers) != NULL ? NULL : fail_host_memory();
}

static void keep(void *pointer) {
    (void)pointer;
}

void set_release(pointer_set *self) {
    tdestroy(self->root, keep);
    self->root = NULL;
}

OrtStatus *values_read_by(arena *memory, const OrtNode *node, value_list *values) {
    value_list parts[2];
    FETCH(memory, Node, Inputs, node, &parts[0]);
    FETCH(memory, Node, ImplicitInputs, node, &parts[1]);
    *values = (value_list){arena_take(memory, parts[0].count + parts[1].count, sizeof(void *)), 0};
    if (values->items == NULL) {
        return fail_host_memory();
    }
    for (const value_list *part = parts; part < parts + 2; part++) {
        for (size_t i = 0; i < part->count; i++) {
            if (part->items[i] != NULL) {
                values->items[values->count++] = part->items[i];
            }
        }
    }
    return NULL;
}

ONNXType kind_of(const OrtValueInfo *value, const OrtTypeInfo **type) {
    ONNXType kind = ONNX_TYPE_UNKNOWN;
    *type = NULL;
    ort->ReleaseStatus(ort->GetValueInfoTypeInfo(value, type));
    if (*type != NULL) {
        ort->ReleaseStatus(ort->GetOnnxTypeFromTypeInfo(*type, &kind));
    }
    return kind;
}

OrtStatus *read_shape(const OrtTensorTypeAndShapeInfo *info, snug_shape *shape) {
    size_t rank;
    RETURN_IF_ERROR(ort->GetDimensionsCount(info, &rank));
    if (rank > SNUG_MAX_RANK) {
        return fail(ORT_NOT_IMPLEMENTED, "Snug: rank %zu is above the limit of %d", rank,
                    SNUG_MAX_RANK);
    }
    shape->rank = (int32_t)rank;
    return ort->GetDimensions(info, shape->dims, rank);
}

/* Each release's table of functions begins with that of the one before. */
bool is_known_scalar(const OrtTensorTypeAndShapeInfo *info) {
#if ORT_API_VERSION > OLDEST_API
    return !host_is_before(24) && ort->TensorTypeAndShape_HasShape(info);
#else
    (void)info;
    return false;
#endif
}

OrtStatus *borrow_tensor(const OrtValue *value, snug_tensor *tensor) {
    *tensor = (snug_tensor){.location = SNUG_HOST};
    OrtTensorTypeAndShapeInfo *info;
    RETURN_IF_ERROR(ort->GetTensorTypeAndShape(value, &info));
    ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    OrtStatus *status = ort->GetTensorElementType(info, &type);
    status = status != NULL ? status : read_shape(info, &tensor->shape);
    ort->ReleaseTensorTypeAndShapeInfo(info);
    RETURN_IF_ERROR(status);
    tensor->dtype = (snug_dtype)type;
    if (snug_dtype_size(tensor->dtype) == 0) {
        return fail(ORT_NOT_IMPLEMENTED, "Snug: ONNX's element type %d is not supported", type);
    }
    return ort->GetTensorData(value, (const void **)&tensor->data);
}
