/* Opens the runtimes. */
#include "models/devices.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FEWEST_CPU_LANES 2

static void warn(void *user, const char *message) {
    (void)user;
    log_line("warning: %s", message);
}

static snug_status create(const snug_runtime_options *options, device *opened) {
    snug_runtime_release(opened->runtime);
    opened->info = (snug_device_info)SNUG_INIT(snug_device_info);
    snug_status status = snug_runtime_create(options, &opened->runtime);
    return status == SNUG_OK ? snug_runtime_device(opened->runtime, &opened->info) : status;
}

static bool open_runtime(snug_runtime_options options, const char *name, device *opened) {
    options.device = name;
    snug_status status = create(&options, opened);
    /* When each request takes every core, more at once only fight over them. A second lane keeps a
     * long request from holding up all others. */
    if (status == SNUG_OK && opened->info.is_host && options.lanes == 0 && options.threads == 0) {
        options.lanes = FEWEST_CPU_LANES;
        status = create(&options, opened);
    }
    return status == SNUG_OK ||
           reject_as(status == SNUG_INVALID_ARGUMENT ? HTTP_BAD_REQUEST : HTTP_UNAVAILABLE, "%s",
                     snug_last_error());
}

static bool add_device(devices *set, const char *name, bool is_listed) {
    device *opened = calloc(1, sizeof *opened);
    TRY(obtained(opened));
    opened->is_listed = is_listed;
    bool valid = open_runtime(set->options, name, opened);
    _Atomic(device *) *tail = &set->first;
    for (device *other = *tail; valid && other != NULL; other = *tail) {
        valid = strcmp(other->info.device, opened->info.device) != 0 ||
                reject("device '%s' is listed twice", other->info.device);
        tail = &other->next;
    }
    if (!valid) {
        snug_runtime_release(opened->runtime);
        free(opened);
        return false;
    }
    *tail = opened;
    return true;
}

static bool add_every_gpu(devices *set) {
    for (int ordinal = 0;; ordinal++) {
        char name[32];
        snprintf(name, sizeof name, "cuda:%d", ordinal);
        if (!add_device(set, name, true)) {
            return ordinal > 0;
        }
    }
}

bool open_devices(devices *set, const snug_runtime_options *options) {
    *set = (devices){.options = *options, .lock = PTHREAD_MUTEX_INITIALIZER};
    set->options.warn = warn;
    char *names = strdup(options->device != NULL ? options->device : "auto");
    bool valid = obtained(names);
    for (char *rest = names; valid && rest != NULL;) {
        const char *name = strsep(&rest, ",");
        valid = strcmp(name, "all") == 0 ? add_every_gpu(set) : add_device(set, name, true);
    }
    free(names);
    return valid;
}

void close_devices(devices *set) {
    while (set->first != NULL) {
        device *first = set->first;
        set->first = first->next;
        snug_runtime_release(first->runtime);
        free(first);
    }
}

bool ensure_cpu(devices *set) {
    pthread_mutex_lock(&set->lock);
    const device *found = set->first;
    while (found != NULL && !found->info.is_host) {
        found = found->next;
    }
    bool is_open = found != NULL || add_device(set, "cpu", false);
    pthread_mutex_unlock(&set->lock);
    return is_open;
}

bool accepted_on(device *place, snug_status status) {
    if (accepted(status)) {
        return true;
    }
    if (snug_runtime_health(place->runtime) != SNUG_DEVICE_ERROR) {
        return false;
    }
    record_problem(HTTP_INTERNAL_ERROR, "device %s is lost until the server restarts: %s",
                   place->info.device, snug_last_error());
    place->is_lost = true;
    return false;
}

bool check_devices(const devices *set) {
    for (const device *place = set->first; place != NULL; place = place->next) {
        TRY(!place->is_lost || reject("device %s is lost: restart the server", place->info.device));
    }
    return true;
}
