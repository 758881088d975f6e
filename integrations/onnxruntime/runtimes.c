/* Opens runtimes for sessions, and counts their users. */
#include "runtimes.h"

#include <pthread.h>

typedef struct opened {
    struct opened *next;
    size_t users;
    snug_runtime *runtime;
    uint64_t budget;
    int32_t threads;
    char *asked_for; /* the device as its first session named it */
    char *cache_dir; /* "" for the default */
} opened;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static opened *runtimes;

const char *runtime_device(const snug_runtime *runtime) {
    snug_device_info info = SNUG_INIT(snug_device_info);
    return snug_runtime_device(runtime, &info) == SNUG_OK ? info.device : "";
}

static void warn(void *logger, const char *message) {
    log_line(logger, ORT_LOGGING_LEVEL_WARNING, "Snug: %s", message);
}

static void close_runtime(opened *entry) {
    snug_runtime_release(entry->runtime);
    free(entry->asked_for);
    free(entry->cache_dir);
    free(entry);
}

static opened *find(const char *device) {
    opened *entry = runtimes;
    while (entry != NULL && strcmp(entry->asked_for, device) != 0 &&
           strcmp(runtime_device(entry->runtime), device) != 0) {
        entry = entry->next;
    }
    return entry;
}

/* Which device a name such as "auto" means is known only once it is open, so this may find one. */
static OrtStatus *open_runtime(const snug_runtime_options *options, opened **result) {
    opened *entry = malloc(sizeof *entry);
    if (entry == NULL) {
        return fail_host_memory();
    }
    *entry = (opened){.next = runtimes,
                      .budget = options->budget,
                      .threads = options->threads,
                      .asked_for = strdup(options->device),
                      .cache_dir = strdup(options->cache_dir != NULL ? options->cache_dir : "")};
    OrtStatus *status = entry->asked_for != NULL && entry->cache_dir != NULL
                            ? from_snug(snug_runtime_create(options, &entry->runtime))
                            : fail_host_memory();
    *result = status == NULL ? find(runtime_device(entry->runtime)) : NULL;
    if (status != NULL || *result != NULL) {
        close_runtime(entry);
        return status;
    }
    *result = runtimes = entry;
    return NULL;
}

static const char *conflict(const opened *entry, const snug_runtime_options *wishes) {
    if (wishes->budget != 0 && wishes->budget != entry->budget) {
        return "budget";
    }
    if (wishes->threads != 0 && wishes->threads != entry->threads) {
        return "threads";
    }
    bool differs = wishes->cache_dir != NULL && strcmp(wishes->cache_dir, entry->cache_dir) != 0;
    return differs ? "cache_dir" : NULL;
}

static OrtStatus *join(const snug_runtime_options *options, snug_runtime **runtime) {
    opened *entry = find(options->device);
    TRY(entry == NULL ? open_runtime(options, &entry) : NULL);
    const char *option = conflict(entry, options);
    if (option != NULL) {
        return fail(ORT_INVALID_ARGUMENT,
                    "Snug: option %s differs from that of the sessions already on %s, which share "
                    "one runtime: give it to the first of them",
                    option, runtime_device(entry->runtime));
    }
    entry->users++;
    *runtime = entry->runtime;
    return NULL;
}

OrtStatus *runtime_join(const snug_runtime_options *wishes, const OrtLogger *logger,
                        snug_runtime **runtime) {
    snug_runtime_options options = *wishes;
    options.device = options.device != NULL ? options.device : "auto";
    options.warn = warn;
    options.warn_user = (void *)logger;
    pthread_mutex_lock(&lock);
    OrtStatus *status = join(&options, runtime);
    pthread_mutex_unlock(&lock);
    return status;
}

void runtime_leave(snug_runtime *runtime) {
    pthread_mutex_lock(&lock);
    opened **link = &runtimes;
    while ((*link)->runtime != runtime) {
        link = &(*link)->next;
    }
    opened *entry = *link;
    if (--entry->users == 0) {
        *link = entry->next;
        close_runtime(entry);
    }
    pthread_mutex_unlock(&lock);
}
