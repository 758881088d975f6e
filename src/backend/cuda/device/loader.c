/* The search for a shared library. */
#include "backend/cuda/device/loader.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define OPEN_FLAGS (RTLD_NOW | RTLD_LOCAL)

static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;

static void *open_and_release(sn_text *path) {
    void *handle = path->failed ? NULL : dlopen(sn_text_peek(path), OPEN_FLAGS);
    sn_text_release(path);
    return handle;
}

static void *open_in_listed_wheel(const char *wheel, const char *file) {
    void *handle = NULL;
    const char *folders = secure_getenv("SNUG_NVIDIA_PACKAGES");
    while (handle == NULL && folders != NULL && *folders != '\0') {
        size_t length = strcspn(folders, ":");
        if (length > 0) {
            sn_text path = {0};
            sn_text_append(&path, "%.*s/%s/lib/%s", (int)length, folders, wheel, file);
            handle = open_and_release(&path);
        }
        folders += length + (folders[length] == ':');
    }
    return handle;
}

/* Starts `path` with the folder of the library that holds `address`. False if that is unknown. */
static bool start_at_folder_of(const void *address, sn_text *path) {
    Dl_info library;
    if (dladdr(address, &library) == 0 || library.dli_fname == NULL) {
        return false;
    }
    const char *slash = strrchr(library.dli_fname, '/');
    if (slash != NULL) {
        sn_text_append(path, "%.*s", (int)(slash - library.dli_fname), library.dli_fname);
    }
    return slash != NULL;
}

static void *open_in_adjacent_wheel(const char *wheel, const char *file) {
    sn_text path = {0};
    if (!start_at_folder_of(&loading, &path)) {
        return NULL;
    }
    sn_text_append(&path, "/../nvidia/%s/lib/%s", wheel, file);
    return open_and_release(&path);
}

void sn_load_beside(const void *address, const char *file) {
    sn_text path = {0};
    if (start_at_folder_of(address, &path)) {
        sn_text_append(&path, "/%s", file);
        open_and_release(&path);
    }
}

static void *open_in_toolkit(const char *folder, const char *file) {
    sn_text path = {0};
    sn_text_append(&path, "%s/%s/%s", SN_CUDA_TOOLKIT, folder, file);
    return open_and_release(&path);
}

static snug_status open_library(const sn_library *library, void **handle) {
    *handle = dlopen(library->file, OPEN_FLAGS | RTLD_NOLOAD);
    if (*handle == NULL && library->wheel != NULL) {
        *handle = open_in_listed_wheel(library->wheel, library->file);
    }
    if (*handle == NULL && library->wheel != NULL) {
        *handle = open_in_adjacent_wheel(library->wheel, library->file);
    }
    if (*handle == NULL) {
        *handle = dlopen(library->file, OPEN_FLAGS);
    }
    if (*handle != NULL) {
        return SNUG_OK;
    }
    sn_set_message("%s is missing: %s%s", library->title, dlerror(),
                   library->wheel != NULL ? "; the Python extra snugrt[cuda] brings it" : "");
    *handle = open_in_toolkit("lib64", library->file);
    if (*handle == NULL) {
        *handle = open_in_toolkit("lib", library->file);
    }
    return *handle != NULL ? SNUG_OK : SNUG_DEVICE_UNAVAILABLE;
}

static snug_status fill_table(const sn_library *library) {
    void *handle = NULL;
    SN_TRY(open_library(library, &handle));
    for (size_t i = 0; i < library->symbol_count; i++) {
        const sn_symbol *symbol = &library->symbols[i];
        void *address = dlsym(handle, symbol->name);
        if (address == NULL) {
            return sn_fail(SNUG_DEVICE_UNAVAILABLE, "%s is too old for CUDA %d: %s has no %s",
                           library->title, CUDA_VERSION / 1000, library->file, symbol->name);
        }
        memcpy((char *)library->table + symbol->offset, (const void *)&address, sizeof address);
    }
    return SNUG_OK;
}

snug_status sn_load_library(sn_library *library) {
    pthread_mutex_lock(&loading);
    snug_status status = library->is_loaded ? SNUG_OK : fill_table(library);
    library->is_loaded = status == SNUG_OK;
    pthread_mutex_unlock(&loading);
    return status;
}
