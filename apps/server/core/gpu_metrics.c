/* Asks NVML about whole GPUs. It is loaded at run time, so the program needs no part of CUDA. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "core/driver.h"
#include "core/metrics.h"
#include "support/memory.h"

#define UUID_BYTES 16
#define MILLIWATTS 1000.0
#define PERCENT 100.0

typedef void *nvml_device;

/* Each call returns 0 for success. */
static struct {
    bool is_ready;
    int (*cuda_device)(int *handle, int ordinal);
    int (*cuda_uuid)(unsigned char *uuid, int handle);
    int (*start)(void);
    int (*by_uuid)(const char *uuid, nvml_device *gpu);
    int (*utilization)(nvml_device gpu, unsigned *compute_and_memory);
    int (*memory)(nvml_device gpu, unsigned long long *total_free_used);
    int (*power)(nvml_device gpu, unsigned *milliwatts);
    int (*power_limit)(nvml_device gpu, unsigned *milliwatts);
} driver;

static void load_driver(void) {
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    driver.is_ready =
        find_cuda_function("cuDeviceGet", &driver.cuda_device) &&
        find_cuda_function("cuDeviceGetUuid", &driver.cuda_uuid) &&
        find_function(nvml, "nvmlInit_v2", &driver.start) &&
        find_function(nvml, "nvmlDeviceGetHandleByUUID", &driver.by_uuid) &&
        find_function(nvml, "nvmlDeviceGetUtilizationRates", &driver.utilization) &&
        find_function(nvml, "nvmlDeviceGetMemoryInfo", &driver.memory) &&
        find_function(nvml, "nvmlDeviceGetPowerUsage", &driver.power) &&
        find_function(nvml, "nvmlDeviceGetPowerManagementLimit", &driver.power_limit) &&
        driver.start() == 0;
}

/* CUDA and NVML number the GPUs differently, but agree on their UUIDs. */
static bool identify(const device *place, char *name, nvml_device *gpu) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    TRY(strncmp(place->info.device, "cuda", strlen("cuda")) == 0);
    pthread_once(&once, load_driver);
    int handle;
    unsigned char uuid[UUID_BYTES];
    TRY(driver.is_ready && driver.cuda_device(&handle, place->info.ordinal) == 0 &&
        driver.cuda_uuid(uuid, handle) == 0);
    char *end = stpcpy(name, "GPU-");
    for (int i = 0; i < UUID_BYTES; i++) {
        end += sprintf(end, "%s%02x", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "", uuid[i]);
    }
    return driver.by_uuid(name, gpu) == 0;
}

typedef enum reading {
    UTILIZATION,
    MEMORY_TOTAL,
    MEMORY_USED,
    POWER,
    POWER_LIMIT,
} reading;

static bool measure(nvml_device gpu, reading kind, double *value) {
    unsigned small[2];
    unsigned long long large[3];
    if (kind == UTILIZATION) {
        TRY(driver.utilization(gpu, small) == 0);
        *value = small[0] / PERCENT;
    } else if (kind == MEMORY_TOTAL || kind == MEMORY_USED) {
        TRY(driver.memory(gpu, large) == 0);
        *value = (double)large[kind == MEMORY_TOTAL ? 0 : 2];
    } else {
        TRY((kind == POWER ? driver.power : driver.power_limit)(gpu, small) == 0);
        *value = small[0] / MILLIWATTS;
    }
    return true;
}

void write_gpu_metrics(const device_set *set, buffer *text) {
    static const char *const metrics[][2] = {
        [UTILIZATION] = {"nv_gpu_utilization", "Share of the time that the GPU was busy"},
        [MEMORY_TOTAL] = {"nv_gpu_memory_total_bytes", "Memory of the GPU"},
        [MEMORY_USED] = {"nv_gpu_memory_used_bytes", "Memory that all processes hold"},
        [POWER] = {"nv_gpu_power_usage", "Power drawn, in watts"},
        [POWER_LIMIT] = {"nv_gpu_power_limit", "Power allowed, in watts"},
    };
    for (size_t kind = 0; kind < COUNT_OF(metrics); kind++) {
        size_t start = text->size;
        for (const device *place = set->first; place != NULL; place = place->next) {
            char name[sizeof "GPU-----" + (size_t)2 * UUID_BYTES];
            nvml_device gpu;
            double value;
            if (identify(place, name, &gpu) && measure(gpu, (reading)kind, &value)) {
                if (text->size == start) {
                    begin_metric(text, metrics[kind][0], "gauge", metrics[kind][1]);
                }
                buffer_print(text, "%s{gpu_uuid=\"%s\"} %.15g\n", metrics[kind][0], name, value);
            }
        }
    }
}
