/* Compiles CUDA source, and keeps the result on disk under a digest of all that shaped it. */
#include "backend/cuda/pointwise/cubin.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "backend/cuda/device/driver.h"
#include "base/file.h"
#include "base/map.h"
#include "base/text.h"

/* A cache file is this, then the cubin. */
typedef struct header {
    sn_digest key;
    sn_digest content;
} header;

static snug_status explain(nvrtcProgram program, nvrtcResult result) {
    size_t size = 0;
    char *log = NULL;
    if (program != NULL && sn_nvrtc.nvrtcGetProgramLogSize(program, &size) == NVRTC_SUCCESS) {
        log = sn_alloc(size + 1, 1);
    }
    bool has_log = log != NULL && sn_nvrtc.nvrtcGetProgramLog(program, log) == NVRTC_SUCCESS;
    sn_set_message("cannot compile a GPU kernel: %s %s", sn_nvrtc.nvrtcGetErrorString(result),
                   has_log ? log : "");
    sn_free(log);
    switch (result) {
    case NVRTC_ERROR_OUT_OF_MEMORY:
        return SNUG_OUT_OF_MEMORY;
    case NVRTC_ERROR_INVALID_OPTION:
    case NVRTC_ERROR_BUILTIN_OPERATION_FAILURE:
        return SNUG_DEVICE_UNAVAILABLE;
    default:
        return SNUG_INTERNAL_ERROR;
    }
}

static snug_status compile_program(nvrtcProgram program, int capability, sn_blob **cubin) {
    char target[32];
    (void)snprintf(target, sizeof target, "-arch=sm_%d", capability);
    const char *options[] = {target, "-std=c++17", "-default-device", "-w"};
    size_t size = 0;
    nvrtcResult result = sn_nvrtc.nvrtcCompileProgram(program, SN_COUNT_OF(options), options);
    if (result == NVRTC_SUCCESS) {
        result = sn_nvrtc.nvrtcGetCUBINSize(program, &size);
    }
    if (result == NVRTC_SUCCESS) {
        SN_TRY(sn_blob_create(size, cubin));
        result = sn_nvrtc.nvrtcGetCUBIN(program, (*cubin)->data);
    }
    if (result == NVRTC_SUCCESS) {
        return SNUG_OK;
    }
    sn_blob_release(*cubin);
    *cubin = NULL;
    return explain(program, result);
}

static snug_status compile(const char *source, int capability, sn_blob **cubin) {
    SN_TRY(sn_load_nvrtc());
    nvrtcProgram program = NULL;
    nvrtcResult result = sn_nvrtc.nvrtcCreateProgram(&program, source, "snug.cu", 0, NULL, NULL);
    if (result != NVRTC_SUCCESS) {
        return explain(NULL, result);
    }
    snug_status status = compile_program(program, capability, cubin);
    sn_nvrtc.nvrtcDestroyProgram(&program);
    return status;
}

snug_status sn_cubin_key(const char *source, int capability, sn_digest *key) {
    int major = 0;
    int minor = 0;
    SN_TRY(sn_load_nvrtc());
    sn_nvrtc.nvrtcVersion(&major, &minor);
    sn_text text = {0};
    char *chars = NULL;
    sn_text_append(&text, "snug %s, nvrtc %d.%d, sm_%d\n%s", SNUG_VERSION, major, minor, capability,
                   source);
    SN_TRY(sn_text_finish(&text, &chars));
    *key = sn_digest_of(chars, strlen(chars));
    sn_free(chars);
    return SNUG_OK;
}

/* False if the file is absent or damaged. */
static bool recall(const char *path, sn_digest key, sn_blob **cubin) {
    sn_blob *file = NULL;
    if (sn_file_read(path, &file) != SNUG_OK) {
        return false;
    }
    bool found = false;
    if (file->size > sizeof(header)) {
        size_t size = file->size - sizeof(header);
        const header expected = {key, sn_digest_of((char *)file->data + sizeof(header), size)};
        found = memcmp(file->data, &expected, sizeof expected) == 0 &&
                sn_blob_slice(file, sizeof(header), size, cubin) == SNUG_OK;
    }
    sn_blob_release(file);
    return found;
}

static snug_status keep(char *path, sn_digest key, const sn_blob *cubin) {
    char *slash = strrchr(path, '/');
    *slash = '\0';
    SN_TRY(sn_make_folders(path));
    *slash = '/';
    const header head = {key, sn_digest_of(cubin->data, cubin->size)};
    const sn_span pieces[] = {{&head, sizeof head}, {cubin->data, cubin->size}};
    return sn_file_write(path, pieces, SN_COUNT_OF(pieces));
}

snug_status sn_cubin_obtain(const char *source, int capability, const char *cache_dir,
                            sn_blob **cubin) {
    *cubin = NULL;
    if (cache_dir == NULL) {
        return compile(source, capability, cubin);
    }
    sn_digest key;
    SN_TRY(sn_cubin_key(source, capability, &key));
    sn_text text = {0};
    char *path = NULL;
    sn_text_append(&text, "%s/kernels/%016" PRIx64 "%016" PRIx64 ".cubin", cache_dir, key.high,
                   key.low);
    SN_TRY(sn_text_finish(&text, &path));
    snug_status status = SNUG_OK;
    if (!recall(path, key, cubin)) {
        status = compile(source, capability, cubin);
        if (status == SNUG_OK) {
            (void)keep(path, key, *cubin);
        }
    }
    sn_free(path);
    return status;
}
