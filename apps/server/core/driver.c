/* Finds the driver's functions by name. Each returns 0 for success. */
#include "core/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

static void *cuda;

bool find_function(void *library, const char *name, void *function) {
    void *address = library != NULL ? dlsym(library, name) : NULL;
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

static void load_cuda(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    int (*start)(unsigned flags);
    cuda = find_function(library, "cuInit", &start) && start(0) == 0 ? library : NULL;
}

bool find_cuda_function(const char *name, void *function) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_cuda);
    return find_function(cuda, name, function);
}

int count_gpus(void) {
    int (*get_count)(int *count);
    int count = 0;
    return find_cuda_function("cuDeviceGetCount", &get_count) && get_count(&count) == 0 ? count : 0;
}

/* ---- Memory of other processes ---- */

#define ENABLES_PEER_ACCESS 1

typedef struct sharing_calls {
    int (*get_device)(int *gpu, int ordinal);
    int (*retain_context)(void **context, int gpu);
    int (*release_context)(int gpu);
    int (*push_context)(void *context);
    int (*pop_context)(void **context);
    int (*open)(char **address, gpu_memory_handle handle, unsigned flags);
    int (*close)(char *address);
    int (*find_range)(char **start, size_t *bytes, char *address);
    int (*explain)(int status, const char **text);
    int gpu;
} sharing_calls;

/* Makes the GPU's primary context, which the runtime uses too, this thread's own. */
static bool enter_context(int ordinal, sharing_calls *calls) {
    void *context;
    TRY(find_cuda_function("cuDeviceGet", &calls->get_device) &&
        find_cuda_function("cuDevicePrimaryCtxRetain", &calls->retain_context) &&
        find_cuda_function("cuDevicePrimaryCtxRelease_v2", &calls->release_context) &&
        find_cuda_function("cuCtxPushCurrent_v2", &calls->push_context) &&
        find_cuda_function("cuCtxPopCurrent_v2", &calls->pop_context) &&
        find_cuda_function("cuIpcOpenMemHandle_v2", &calls->open) &&
        find_cuda_function("cuIpcCloseMemHandle", &calls->close) &&
        find_cuda_function("cuMemGetAddressRange_v2", &calls->find_range) &&
        find_cuda_function("cuGetErrorString", &calls->explain) &&
        calls->get_device(&calls->gpu, ordinal) == 0 &&
        calls->retain_context(&context, calls->gpu) == 0);
    if (calls->push_context(context) != 0) {
        calls->release_context(calls->gpu);
        return false;
    }
    return true;
}

static void leave_context(const sharing_calls *calls) {
    void *context;
    calls->pop_context(&context);
    calls->release_context(calls->gpu);
}

static bool open_in_context(const sharing_calls *calls, gpu_memory_handle handle, size_t bytes,
                            char **address) {
    char *opened = NULL;
    int status = calls->open(&opened, handle, ENABLES_PEER_ACCESS);
    if (status != 0) {
        const char *cause = NULL;
        calls->explain(status, &cause);
        return reject("cannot open the CUDA memory: %s", cause != NULL ? cause : "unknown error");
    }
    char *start = opened;
    size_t size = 0;
    size_t room =
        calls->find_range(&start, &size, opened) == 0 ? size - (size_t)(opened - start) : 0;
    if (bytes > room) {
        calls->close(opened);
        return reject("byte_size is %zu, which is out of range: the CUDA memory has %zu", bytes,
                      room);
    }
    *address = opened;
    return true;
}

bool open_gpu_memory(int ordinal, gpu_memory_handle handle, size_t bytes, char **address) {
    sharing_calls calls;
    TRY(enter_context(ordinal, &calls) ||
        reject_as(PROBLEM_INTERNAL, "the driver cannot share the memory of GPU %d", ordinal));
    bool is_open = open_in_context(&calls, handle, bytes, address);
    leave_context(&calls);
    return is_open;
}

void close_gpu_memory(int ordinal, char *address) {
    sharing_calls calls;
    if (enter_context(ordinal, &calls)) {
        calls.close(address);
        leave_context(&calls);
    }
}
