/* ONNX Runtime's interface, with its errors, its log and its lists. */
#ifndef SNUG_ONNXRUNTIME_HOST_H
#define SNUG_ONNXRUNTIME_HOST_H

#include <onnxruntime_c_api.h>

#include "support/devices.h"

/* The oldest interface with plug-ins. Asking for no more lets one binary serve every release. */
#define OLDEST_API 23

extern const OrtApi *ort;

/* Sets `ort`, or fails if ONNX Runtime is too old. */
OrtStatus *host_connect(const OrtApiBase *base);

/* Whether ONNX Runtime is older than 1.`minor`. */
bool host_is_before(int minor);

#define RETURN_IF_ERROR(call)                                                                      \
    do {                                                                                           \
        OrtStatus *failure_ = (call);                                                              \
        if (failure_ != NULL) {                                                                    \
            return failure_;                                                                       \
        }                                                                                          \
    } while (0)

/* ORT_NOT_IMPLEMENTED means that Snug declines some nodes, and any other code a real failure. */
__attribute__((format(printf, 2, 3), returns_nonnull)) OrtStatus *fail(OrtErrorCode code,
                                                                       const char *format, ...);
__attribute__((returns_nonnull)) OrtStatus *fail_host_memory(void);
OrtStatus *from_snug(snug_status status);

/* This thread's latest problem (support/problem.h). */
__attribute__((returns_nonnull)) OrtStatus *from_problem(void);

__attribute__((format(printf, 3, 4))) void log_line(const OrtLogger *logger, OrtLoggingLevel level,
                                                    const char *format, ...);

/* Memory for the lists of one task, all freed at once. Zero is an empty arena. */
typedef struct arena {
    struct arena_block *blocks;
} arena;

/* Zeroed, and never NULL for a count of 0. */
void *arena_take(arena *self, size_t count, size_t size);
void arena_release(arena *self);

/* A set of pointers. Zero is an empty set. */
typedef struct pointer_set {
    void *root;
} pointer_set;

bool set_has(const pointer_set *self, const void *pointer);
OrtStatus *set_add(pointer_set *self, const void *pointer);
void set_release(pointer_set *self);

typedef struct node_list {
    const OrtNode **items;
    size_t count;
} node_list;

/* An omitted input or output is NULL. */
typedef struct value_list {
    const OrtValueInfo **items;
    size_t count;
} value_list;

/* FETCH(memory, Node, Inputs, node, &list) fills a list by Node_GetNumInputs and Node_GetInputs. */
#define FETCH(memory, Owner, Items, owner, list)                                                   \
    do {                                                                                           \
        RETURN_IF_ERROR(ort->Owner##_GetNum##Items(owner, &(list)->count));                        \
        (list)->items = arena_take(memory, (list)->count, sizeof(void *));                         \
        if ((list)->items == NULL) {                                                               \
            return fail_host_memory();                                                             \
        }                                                                                          \
        RETURN_IF_ERROR(ort->Owner##_Get##Items(owner, (list)->items, (list)->count));             \
    } while (0)

/* A node's inputs, then what its subgraphs take from around it, without the omitted ones. */
OrtStatus *values_read_by(arena *memory, const OrtNode *node, value_list *values);

/* Also lends the type. ONNX_TYPE_UNKNOWN means that ONNX Runtime has inferred none. */
ONNXType kind_of(const OrtValueInfo *value, const OrtTypeInfo **type);

/* Fails with ORT_NOT_IMPLEMENTED beyond SNUG_MAX_RANK. */
OrtStatus *read_shape(const OrtTensorTypeAndShapeInfo *info, snug_shape *shape);

/* Whether a declared rank of 0 is certainly a scalar's, and not an unknown one. */
bool is_known_scalar(const OrtTensorTypeAndShapeInfo *info);

/* Describes a dense tensor in host memory, without a copy. */
OrtStatus *borrow_tensor(const OrtValue *value, snug_tensor *tensor);

#endif
