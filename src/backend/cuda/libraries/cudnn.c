/* Loads cuDNN, keeps its handles, makes its descriptors, and runs its plans. */
#include "backend/cuda/device/loader.h"
#include "backend/cuda/libraries/cublas.h"
#include "backend/cuda/libraries/cudnn_descriptors.h"
#include "backend/cuda/libraries/libraries.h"

#define CUDNN_FUNCTIONS(X)                                                                         \
    X(cudnnGetVersion)                                                                             \
    X(cudnnGetErrorString)                                                                         \
    X(cudnnGetLastErrorString)                                                                     \
    X(cudnnCreate)                                                                                 \
    X(cudnnDestroy)                                                                                \
    X(cudnnSetStream)                                                                              \
    X(cudnnBackendCreateDescriptor)                                                                \
    X(cudnnBackendDestroyDescriptor)                                                               \
    X(cudnnBackendSetAttribute)                                                                    \
    X(cudnnBackendGetAttribute)                                                                    \
    X(cudnnBackendFinalize)                                                                        \
    X(cudnnBackendExecute)

typedef struct cudnn_table {
    CUDNN_FUNCTIONS(SN_ENTRY_POINT)
} cudnn_table;

#define CUDNN_SYMBOL(name) {SN_QUOTE(name), offsetof(cudnn_table, name)},

static cudnn_table cudnn;
static const sn_symbol symbols[] = {CUDNN_FUNCTIONS(CUDNN_SYMBOL)};
static sn_library library = {
    .title = "cuDNN 9",
    .file = "libcudnn.so.9",
    .wheel = "cudnn",
    .symbols = symbols,
    .symbol_count = SN_COUNT_OF(symbols),
    .table = &cudnn,
};

static snug_status check(cudnnStatus_t result, const char *call) {
    if (result == CUDNN_STATUS_SUCCESS) {
        return SNUG_OK;
    }
    char cause[256] = "";
    cudnn.cudnnGetLastErrorString(cause, sizeof cause);
    cause[sizeof cause - 1] = '\0';
    bool is_full = result == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                   result == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    return sn_fail(is_full ? SNUG_OUT_OF_MEMORY : SNUG_DEVICE_ERROR, "%s failed with %s%s%s", call,
                   cudnn.cudnnGetErrorString(result), cause[0] != '\0' ? ": " : "", cause);
}

#define CUDNN(name, ...) check(cudnn.name(__VA_ARGS__), #name)

snug_status sn_cudnn_open(sn_cuda_device *device) {
    /* In this order, cuDNN finds the same cuBLASLt as we do. */
    SN_TRY(sn_cublas_open(device));
    SN_TRY(sn_load_library(&library));
    sn_cuda_libraries *libraries = device->libraries;
    snug_status status = SNUG_OK;
    pthread_mutex_lock(&libraries->planning);
    for (int duty = 0; duty < SN_CUDNN_DUTY_COUNT && status == SNUG_OK; duty++) {
        if (libraries->cudnn[duty] == NULL) {
            cudnnHandle_t handle = NULL;
            status = CUDNN(cudnnCreate, &handle);
            libraries->cudnn[duty] = status == SNUG_OK ? handle : NULL;
        }
    }
    pthread_mutex_unlock(&libraries->planning);
    return status;
}

void sn_cudnn_close(sn_cuda_device *device) {
    for (int duty = 0; duty < SN_CUDNN_DUTY_COUNT; duty++) {
        if (device->libraries->cudnn[duty] != NULL) {
            cudnn.cudnnDestroy(device->libraries->cudnn[duty]);
        }
    }
}

size_t sn_cudnn_version(void) {
    return cudnn.cudnnGetVersion();
}

void sn_cudnn_destroy(void *descriptor) {
    if (descriptor != NULL) {
        cudnn.cudnnBackendDestroyDescriptor(descriptor);
    }
}

void sn_cudnn_pool_release(sn_cudnn_pool *pool) {
    while (pool->count > 0) {
        sn_cudnn_destroy(pool->items[--pool->count]);
    }
    sn_vector_release(pool);
}

static snug_status fill(void *descriptor, const sn_cudnn_attribute *attributes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const sn_cudnn_attribute *attribute = &attributes[i];
        if (attribute->count > 0) {
            SN_TRY_IN(CUDNN(cudnnBackendSetAttribute, descriptor, attribute->name, attribute->type,
                            attribute->count, attribute->values),
                      "attribute %d", (int)attribute->name);
        }
    }
    return count > 0 ? CUDNN(cudnnBackendFinalize, descriptor) : SNUG_OK;
}

snug_status sn_cudnn_make(sn_cudnn_pool *pool, cudnnBackendDescriptorType_t type, const char *what,
                          const sn_cudnn_attribute *attributes, size_t count, void **descriptor) {
    void *made = NULL;
    SN_TRY_IN(CUDNN(cudnnBackendCreateDescriptor, type, &made), "%s", what);
    snug_status status = fill(made, attributes, count);
    if (status == SNUG_OK && pool != NULL) {
        status = sn_vector_push(pool, made);
    }
    if (status != SNUG_OK) {
        sn_cudnn_destroy(made);
        sn_prefix_message("%s", what);
        return status;
    }
    *descriptor = made;
    return SNUG_OK;
}

snug_status sn_cudnn_read(void *descriptor, cudnnBackendAttributeName_t name,
                          cudnnBackendAttributeType_t type, int64_t capacity, int64_t *count,
                          void *values) {
    int64_t found = 0;
    SN_TRY_IN(CUDNN(cudnnBackendGetAttribute, descriptor, name, type, capacity, &found, values),
              "attribute %d", (int)name);
    if (count != NULL) {
        *count = capacity > 0 ? SN_MIN(found, capacity) : found;
    }
    return SNUG_OK;
}

static snug_status pack_addresses(const sn_problem *problem, const sn_addresses *addresses,
                                  void **pack) {
    int64_t ids[SN_ROLE_COUNT];
    void *pointers[SN_ROLE_COUNT];
    int count = 0;
    for (sn_role role = 0; role < SN_ROLE_COUNT; role++) {
        if ((role != SN_ROLE_BIAS || problem->has_bias) &&
            (role != SN_ROLE_RESIDUAL || problem->has_residual)) {
            ids[count] = sn_cudnn_id(role);
            pointers[count++] = addresses->of[role];
        }
    }
    const sn_cudnn_attribute attributes[] = {
        SN_CUDNN_LIST(VARIANT_PACK_DATA_POINTERS, VOID_PTR, count, pointers),
        SN_CUDNN_LIST(VARIANT_PACK_UNIQUE_IDS, INT64, count, ids),
        SN_CUDNN_ONE(VARIANT_PACK_WORKSPACE, VOID_PTR, addresses->workspace),
    };
    return SN_CUDNN_MAKE(NULL, VARIANT_PACK, attributes, pack);
}

snug_status sn_cudnn_launch(sn_cuda_device *device, const sn_problem *problem, void *plan,
                            const sn_addresses *addresses, snug_stream stream) {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    SN_TRY(SN_DRIVER(cuStreamIsCapturing, stream, &capture));
    void *pack = NULL;
    SN_TRY(pack_addresses(problem, addresses, &pack));

    sn_cuda_libraries *libraries = device->libraries;
    bool captures = capture != CU_STREAM_CAPTURE_STATUS_NONE;
    cudnnHandle_t handle = libraries->cudnn[captures ? SN_CUDNN_CAPTURES : SN_CUDNN_LAUNCHES];
    pthread_mutex_lock(&libraries->launching);
    snug_status status = CUDNN(cudnnSetStream, handle, stream);
    if (status == SNUG_OK) {
        status = CUDNN(cudnnBackendExecute, handle, plan, pack);
    }
    pthread_mutex_unlock(&libraries->launching);
    sn_cudnn_destroy(pack);
    return status;
}
