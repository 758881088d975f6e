/* Keeps one runtime per device for all the models in the server. */
#include "devices.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct opened {
    struct opened *next;
    int device;
    char name[sizeof "cuda:-2147483648"];
    snug_runtime *runtime;
} opened;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    int users;
    snug_runtime_options options;
    char *cache_dir; /* "" for the default */
    opened *runtimes;
} shared;

static void warn(void *user, const char *message) {
    (void)user;
    log_line(TRITON_WARNING, "%s", message);
}

static triton_error *join(const snug_runtime_options *options) {
    const char *cache_dir = options->cache_dir != NULL ? options->cache_dir : "";
    if (shared.users == 0) {
        shared.cache_dir = strdup(cache_dir);
        if (shared.cache_dir == NULL) {
            return fail_host_memory();
        }
        shared.options = *options;
        shared.options.cache_dir = *cache_dir != '\0' ? shared.cache_dir : NULL;
        shared.options.warn = warn;
    } else if (options->budget != shared.options.budget ||
               options->threads != shared.options.threads ||
               options->lanes != shared.options.lanes ||
               options->no_cache != shared.options.no_cache ||
               strcmp(cache_dir, shared.cache_dir) != 0) {
        return fail(TRITON_INVALID,
                    "Snug is loaded under two backend names whose settings differ: give them "
                    "without a name, as in --backend-config=budget=2GiB");
    }
    shared.users++;
    return NULL;
}

triton_error *devices_join(const snug_runtime_options *options) {
    pthread_mutex_lock(&lock);
    triton_error *error = join(options);
    pthread_mutex_unlock(&lock);
    return error;
}

static void close_device(opened *entry) {
    snug_memory memory = SNUG_INIT(snug_memory);
    if (snug_runtime_memory(entry->runtime, &memory) == SNUG_OK) {
        log_line(TRITON_INFO, "closing %s: its peak was %" PRIu64 " bytes", entry->name,
                 memory.peak);
    }
    snug_runtime_release(entry->runtime);
    free(entry);
}

void devices_leave(void) {
    pthread_mutex_lock(&lock);
    if (--shared.users == 0) {
        while (shared.runtimes != NULL) {
            opened *entry = shared.runtimes;
            shared.runtimes = entry->next;
            close_device(entry);
        }
        free(shared.cache_dir);
    }
    pthread_mutex_unlock(&lock);
}

static triton_error *find_or_open(int device, snug_runtime **runtime) {
    for (const opened *entry = shared.runtimes; entry != NULL; entry = entry->next) {
        if (entry->device == device) {
            *runtime = entry->runtime;
            return NULL;
        }
    }
    opened *entry = malloc(sizeof *entry);
    if (entry == NULL) {
        return fail_host_memory();
    }
    *entry = (opened){.next = shared.runtimes, .device = device, .name = "cpu"};
    if (device != HOST) {
        snprintf(entry->name, sizeof entry->name, "cuda:%d", device);
    }
    snug_runtime_options options = shared.options;
    options.device = entry->name;
    triton_error *error = from_snug(snug_runtime_create(&options, &entry->runtime));
    if (error != NULL) {
        free(entry);
        return error;
    }
    log_line(TRITON_INFO, "Snug %s opened %s", snug_version(), entry->name);
    shared.runtimes = entry;
    *runtime = entry->runtime;
    return NULL;
}

triton_error *devices_runtime(int device, snug_runtime **runtime) {
    pthread_mutex_lock(&lock);
    triton_error *error = find_or_open(device, runtime);
    pthread_mutex_unlock(&lock);
    return error;
}

triton_error *devices_copy(place destination, place source, size_t bytes) {
    if (bytes == 0) {
        return NULL;
    }
    int device = destination.device != HOST ? destination.device : source.device;
    if (device == HOST) {
        memcpy(destination.data, source.data, bytes);
        return NULL;
    }
    snug_runtime *runtime = NULL;
    TRY(devices_runtime(device, &runtime));
    return from_snug(snug_runtime_copy(runtime, destination.data, source.data, bytes, NULL));
}
