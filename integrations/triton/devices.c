/* Keeps the devices, and the options to open them with, for all the models in the server. */
#include "devices.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the next two */
static int users;
static snug_runtime_options shared_options; /* owns its cache_dir */

static device_set devices = EMPTY_DEVICE_SET;

static void warn(void *user, const char *message) {
    (void)user;
    log_line(TRITON_WARNING, "%s", message);
}

static triton_error *join(const snug_runtime_options *options) {
    if (users == 0) {
        shared_options = *options;
        shared_options.warn = warn;
        if (options->cache_dir != NULL) {
            shared_options.cache_dir = strdup(options->cache_dir);
            RETURN_IF_ERROR(error_unless(obtained(shared_options.cache_dir)));
        }
    } else if (unmet_option(options, &shared_options) != NULL ||
               unmet_option(&shared_options, options) != NULL) {
        return fail(TRITON_INVALID,
                    "Snug is loaded under two backend names whose settings differ: give them "
                    "without a name, as in --backend-config=budget=2GiB");
    }
    users++;
    return NULL;
}

triton_error *devices_join(const snug_runtime_options *options) {
    pthread_mutex_lock(&lock);
    triton_error *error = join(options);
    pthread_mutex_unlock(&lock);
    return error;
}

void devices_leave(void) {
    pthread_mutex_lock(&lock);
    if (--users == 0) {
        for (const device *place = devices.first; place != NULL; place = place->next) {
            snug_memory memory = SNUG_INIT(snug_memory);
            if (snug_runtime_memory(place->runtime, &memory) == SNUG_OK) {
                log_line(TRITON_INFO, "closing %s: its peak was %" PRIu64 " bytes",
                         place->info.device, memory.peak);
            }
        }
        close_devices(&devices);
        free((char *)shared_options.cache_dir);
    }
    pthread_mutex_unlock(&lock);
}

static triton_error *open_numbered(int ordinal, device **place) {
    char name[sizeof "cuda:-2147483648"];
    snprintf(name, sizeof name, "cuda:%d", ordinal);
    snug_runtime_options options = shared_options;
    options.device = ordinal == HOST ? "cpu" : name;
    RETURN_IF_ERROR(error_unless(join_device(&devices, &options, place)));
    if ((*place)->users == 1) {
        log_line(TRITON_INFO, "Snug %s opened %s", snug_version(), options.device);
    }
    return NULL;
}

triton_error *device_numbered(int ordinal, device **place) {
    for (*place = devices.first; *place != NULL; *place = (*place)->next) {
        if (ordinal == ((*place)->info.is_host ? HOST : (*place)->info.ordinal)) {
            return NULL;
        }
    }
    pthread_mutex_lock(&lock);
    triton_error *error = open_numbered(ordinal, place);
    pthread_mutex_unlock(&lock);
    return error;
}
