/* A stand-in for NVIDIA's driver, whose GPUs are as the environment says and can run nothing. */
#include <stdio.h>
#include <stdlib.h>

enum {
    COMPUTE_CAPABILITY_MAJOR = 75
};

static int setting(const char *name) {
    return (int)strtol(getenv(name), NULL, 10);
}

int cuInit(unsigned flags) {
    (void)flags;
    return setting("INIT_RESULT");
}

int cuDriverGetVersion(int *version) {
    *version = setting("DRIVER_VERSION");
    return 0;
}

int cuDeviceGetCount(int *count) {
    *count = 1;
    return 0;
}

int cuDeviceGetName(char *name, int size, int device) {
    (void)device;
    snprintf(name, (size_t)size, "Stand-in");
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    (void)device;
    *value = attribute == COMPUTE_CAPABILITY_MAJOR ? setting("MAJOR") : 1;
    return 0;
}
