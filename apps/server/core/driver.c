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
