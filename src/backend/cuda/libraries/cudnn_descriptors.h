/* cuDNN's descriptors, each made in one call from a list of attributes. */
#pragma once

#include <cudnn_graph.h>

#include "backend/cuda/libraries/cudnn.h"

typedef struct sn_cudnn_attribute {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count; /* 0 leaves it out */
    const void *values;
} sn_cudnn_attribute;

#define SN_CUDNN_LIST(name, type, count, values)                                                   \
    { CUDNN_ATTR_##name, CUDNN_TYPE_##type, (count), (const void *)(values) }
#define SN_CUDNN_ONE(name, type, value) SN_CUDNN_LIST(name, type, 1, &(value))
#define SN_CUDNN_PART(name, descriptor) SN_CUDNN_ONE(name, BACKEND_DESCRIPTOR, descriptor)

/* Descriptors that are destroyed together. Zero is an empty pool. */
typedef SN_VECTOR(void *) sn_cudnn_pool;

void sn_cudnn_pool_release(sn_cudnn_pool *pool);

/* Creates a descriptor in `pool`, or for the caller to destroy if that is NULL. Given attributes,
 * it sets them and finalizes it. `what` is for the message. */
SNUG_MUST_CHECK snug_status sn_cudnn_make(sn_cudnn_pool *pool, cudnnBackendDescriptorType_t type,
                                          const char *what, const sn_cudnn_attribute *attributes,
                                          size_t count, void **descriptor);

#define SN_CUDNN_MAKE(pool, type, attributes, descriptor)                                          \
    sn_cudnn_make(pool, CUDNN_BACKEND_##type##_DESCRIPTOR, #type, attributes,                      \
                  SN_COUNT_OF(attributes), descriptor)
#define SN_CUDNN_BLANK(pool, type, descriptor)                                                     \
    sn_cudnn_make(pool, CUDNN_BACKEND_##type##_DESCRIPTOR, #type, NULL, 0, descriptor)

/* Reads up to `capacity` values. Descriptors are read into blank ones. `count` may be NULL. */
SNUG_MUST_CHECK snug_status sn_cudnn_read(void *descriptor, cudnnBackendAttributeName_t name,
                                          cudnnBackendAttributeType_t type, int64_t capacity,
                                          int64_t *count, void *values);

#define SN_CUDNN_READ(descriptor, name, type, capacity, count, values)                             \
    sn_cudnn_read(descriptor, CUDNN_ATTR_##name, CUDNN_TYPE_##type, capacity, count,               \
                  (void *)(values))

/* The number by which a graph knows a tensor. */
static inline int64_t sn_cudnn_id(sn_role role) {
    return (int64_t)role + 1;
}

/* The operation graph of a convolution and its epilogue. */
SNUG_MUST_CHECK snug_status sn_cudnn_graph(sn_cudnn_pool *pool, cudnnHandle_t handle,
                                           const sn_problem *problem, void **graph);
