/* Finds and loads back-end modules. They are never unloaded: drivers leave threads behind. */
#include "runtime/engine/modules.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct module {
    const char *name;
    const char *needs; /* to be built */
    bool has_ordinals;
    const sn_backend *backend; /* once loaded */
} module;

static module modules[] = {
    {"cpu", "oneDNN (libdnnl-dev)", false, NULL},
    {"cuda", "nvcc and cuDNN's headers", true, NULL},
    {"test", "SNUG_TESTS", false, NULL},
};
static pthread_mutex_t modules_lock = PTHREAD_MUTEX_INITIALIZER;

static bool exists_in(const char *folder, size_t length, const char *file, char *path) {
    int written = snprintf(path, PATH_MAX, "%.*s/%s", (int)length, folder, file);
    return length > 0 && written < PATH_MAX && access(path, F_OK) == 0;
}

static bool exists_beside(const char *neighbour, const char *file, char *path) {
    char resolved[PATH_MAX];
    if (strchr(neighbour, '/') == NULL || realpath(neighbour, resolved) == NULL) {
        return false;
    }
    return exists_in(resolved, (size_t)(strrchr(resolved, '/') - resolved), file, path);
}

static bool find_file(const char *file, char *path) {
    const char *folders = secure_getenv("SNUG_BACKEND_PATH");
    while (folders != NULL && *folders != '\0') {
        size_t length = strcspn(folders, ":");
        if (exists_in(folders, length, file, path)) {
            return true;
        }
        folders += length + (folders[length] == ':');
    }
    Dl_info core;
    if (dladdr(modules, &core) != 0 && core.dli_fname != NULL &&
        exists_beside(core.dli_fname, file, path)) {
        return true;
    }
    char installed[PATH_MAX];
    snprintf(installed, sizeof installed, SN_PROGRAM_TO_MODULES "/%s", file);
    return exists_beside("/proc/self/exe", file, path) ||
           exists_beside("/proc/self/exe", installed, path);
}

static snug_status load(module *wanted) {
    char file[32];
    char path[PATH_MAX];
    snprintf(file, sizeof file, "libsnug_%s.so", wanted->name);
    bool found = find_file(file, path);
    void *library = dlopen(found ? path : file, RTLD_NOW | RTLD_LOCAL);
    if (library == NULL) {
        const char *cause = dlerror();
        if (!found && strncmp(cause, file, strlen(file)) == 0) {
            return sn_fail(SNUG_DEVICE_UNAVAILABLE,
                           "the %s back end is not installed: %s is neither beside Snug nor on "
                           "SNUG_BACKEND_PATH or the library path, and is built only with %s",
                           wanted->name, file, wanted->needs);
        }
        return sn_fail(SNUG_DEVICE_UNAVAILABLE, "the %s back end cannot be loaded: %s",
                       wanted->name, cause);
    }
    sn_backend_entry entry = (sn_backend_entry)dlsym(library, "snug_backend_entry");
    const sn_backend *backend = entry != NULL ? entry(sn_message_buffer) : NULL;
    if (backend == NULL || strcmp(backend->build, SNUG_VERSION) != 0) {
        return sn_fail(SNUG_DEVICE_UNAVAILABLE, "%s is not a back end of Snug " SNUG_VERSION,
                       found ? path : file);
    }
    wanted->backend = backend;
    return SNUG_OK;
}

static snug_status load_once(module *wanted) {
    pthread_mutex_lock(&modules_lock);
    snug_status status = wanted->backend == NULL ? load(wanted) : SNUG_OK;
    pthread_mutex_unlock(&modules_lock);
    return status;
}

/* The module that "name" or "name:N" asks for, or NULL. */
static module *parse_name(const char *name, int *ordinal) {
    size_t length = strcspn(name, ":");
    for (size_t i = 0; i < SN_COUNT_OF(modules); i++) {
        if (strlen(modules[i].name) != length || strncmp(modules[i].name, name, length) != 0) {
            continue;
        }
        if (name[length] == '\0') {
            return &modules[i];
        }
        const char *number = name + length + 1;
        size_t digits = strspn(number, "0123456789");
        if (modules[i].has_ordinals && digits > 0 && digits < 6 && number[digits] == '\0') {
            *ordinal = (int)strtol(number, NULL, 10);
            return &modules[i];
        }
    }
    return NULL;
}

static snug_status open_named(const char *name, const snug_runtime_options *options,
                              sn_opened_device *opened) {
    sn_device_options wishes = {
        .threads = options->threads,
        .cache_dir = options->cache_dir,
        .shrink_context = options->shrink_context,
        .warn = options->warn,
        .warn_user = options->warn_user,
    };
    module *chosen = parse_name(name, &wishes.ordinal);
    if (chosen == NULL) {
        return sn_fail(SNUG_INVALID_ARGUMENT,
                       "unknown device '%s': expected auto, cpu, cuda or cuda:N", name);
    }
    SN_TRY(load_once(chosen));
    SN_TRY(chosen->backend->open(&wishes, &opened->device));
    snprintf(opened->name, sizeof opened->name, chosen->has_ordinals ? "%s:%d" : "%s", chosen->name,
             wishes.ordinal);
    return SNUG_OK;
}

/* Without the back end there is no driver to ask, but its device file shows that there is a GPU. */
static int count_gpus(void) {
    int ordinal = 0;
    module *cuda = parse_name("cuda", &ordinal);
    if (load_once(cuda) == SNUG_OK) {
        return cuda->backend->count_devices();
    }
    const char *visible = secure_getenv("CUDA_VISIBLE_DEVICES");
    bool is_hidden = visible != NULL && (visible[0] == '\0' || visible[0] == '-');
    return !is_hidden && access("/dev/nvidiactl", F_OK) == 0;
}

/* The first of the other GPUs that opens, or else the CPU. */
static snug_status open_next_best(int gpus, const snug_runtime_options *options,
                                  sn_opened_device *opened) {
    for (int ordinal = 1; ordinal < gpus; ordinal++) {
        char name[32];
        snprintf(name, sizeof name, "cuda:%d", ordinal);
        if (open_named(name, options, opened) == SNUG_OK) {
            return SNUG_OK;
        }
    }
    SN_TRY_IN(open_named("cpu", options, opened), "no GPU (%s) and no CPU", opened->reason);
    return SNUG_OK;
}

snug_status sn_open_device(const snug_runtime_options *options, sn_opened_device *opened) {
    if (options->device != NULL && strcmp(options->device, "auto") != 0) {
        return open_named(options->device, options, opened);
    }
    if (open_named("cuda", options, opened) == SNUG_OK) {
        return SNUG_OK;
    }
    opened->reason = sn_strdup(snug_last_error());
    if (opened->reason == NULL) {
        return sn_fail_host_memory();
    }
    int gpus = count_gpus();
    SN_TRY(open_next_best(gpus, options, opened));
    if (gpus > 0 && options->warn != NULL) {
        char message[SN_MESSAGE_CAPACITY];
        snprintf(message, sizeof message, "running on %s, because the first GPU cannot be used: %s",
                 opened->name, opened->reason);
        options->warn(options->warn_user, message);
    }
    return SNUG_OK;
}
