/* Loads the CUDA driver and NVRTC, and turns the driver's errors into ours. */
#include "backend/cuda/device/driver.h"

#include <pthread.h>
#include <stdio.h>

#include "backend/cuda/device/loader.h"

sn_driver_table sn_driver;
sn_nvrtc_table sn_nvrtc;

#define DRIVER_SYMBOL(name) {SN_QUOTE(name), offsetof(sn_driver_table, name)},
#define NVRTC_SYMBOL(name) {SN_QUOTE(name), offsetof(sn_nvrtc_table, name)},

static const sn_symbol driver_symbols[] = {SN_DRIVER_FUNCTIONS(DRIVER_SYMBOL)};
static const sn_symbol nvrtc_symbols[] = {SN_NVRTC_FUNCTIONS(NVRTC_SYMBOL)};

static sn_library driver = {
    .title = "the NVIDIA driver",
    .file = "libcuda.so.1",
    .symbols = driver_symbols,
    .symbol_count = SN_COUNT_OF(driver_symbols),
    .table = &sn_driver,
};

static sn_library nvrtc = {
    .title = "NVRTC",
    .file = "libnvrtc.so." SN_CUDA_MAJOR,
    .wheel = SN_CUDA_WHEEL,
    .symbols = nvrtc_symbols,
    .symbol_count = SN_COUNT_OF(nvrtc_symbols),
    .table = &sn_nvrtc,
};

snug_status sn_load_driver(void) {
    SN_TRY(sn_load_library(&driver));
    if (SN_DRIVER(cuInit, 0) != SNUG_OK) {
        sn_prefix_message("the NVIDIA driver has no GPU to offer");
        return SNUG_DEVICE_UNAVAILABLE;
    }
    int version = 0;
    SN_TRY(SN_DRIVER(cuDriverGetVersion, &version));
    if (version / 1000 < CUDA_VERSION / 1000) {
        return sn_fail(SNUG_DEVICE_UNAVAILABLE,
                       "the NVIDIA driver supports CUDA %d.%d, but this build needs CUDA %d",
                       version / 1000, version % 1000 / 10, CUDA_VERSION / 1000);
    }
    return SNUG_OK;
}

int sn_cuda_count_devices(void) {
    static sn_driver_table oldest;
    static const sn_symbol symbols[] = {DRIVER_SYMBOL(cuInit) DRIVER_SYMBOL(cuDeviceGetCount)};
    static sn_library any_driver = {
        .title = "the NVIDIA driver",
        .file = "libcuda.so.1",
        .symbols = symbols,
        .symbol_count = SN_COUNT_OF(symbols),
        .table = &oldest,
    };
    if (sn_load_library(&any_driver) != SNUG_OK) {
        return 0;
    }
    CUresult result = oldest.cuInit(0);
    if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY) {
        return 0;
    }
    int count = 0;
    return result == CUDA_SUCCESS && oldest.cuDeviceGetCount(&count) == CUDA_SUCCESS ? count : 1;
}

/* NVRTC opens its builtins by their bare name, and pip's copy has no search path of its own. Once
 * the file beside it is loaded, that name finds it. */
static void load_builtins(void) {
    int major = 0;
    int minor = 0;
    char file[64];
    sn_nvrtc.nvrtcVersion(&major, &minor);
    (void)snprintf(file, sizeof file, "libnvrtc-builtins.so.%d.%d", major, minor);
    sn_load_beside((const void *)sn_nvrtc.nvrtcVersion, file);
}

snug_status sn_load_nvrtc(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    SN_TRY(sn_load_library(&nvrtc));
    pthread_once(&once, load_builtins);
    return SNUG_OK;
}

snug_status sn_driver_status(CUresult result, const char *call) {
    if (result == CUDA_SUCCESS) {
        return SNUG_OK;
    }
    const char *name = NULL;
    const char *meaning = NULL;
    sn_driver.cuGetErrorName(result, &name);
    sn_driver.cuGetErrorString(result, &meaning);
    return sn_fail(result == CUDA_ERROR_OUT_OF_MEMORY ? SNUG_OUT_OF_MEMORY : SNUG_DEVICE_ERROR,
                   "%s failed with %s (%s)", call, name != NULL ? name : "an unknown error",
                   meaning != NULL ? meaning : "no description");
}
