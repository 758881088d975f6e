/* Reads the list of devices, and opens them. */
#include "core/host.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/driver.h"
#include "core/log.h"
#include "support/clock.h"

/* When each request takes every core, more at once only fight over them. A second lane keeps a long
 * request from holding up all others. */
#define FEWEST_CPU_LANES 2

static void warn(void *user, const char *message) {
    (void)user;
    log_line("warning: %s", message);
}

static bool open_named(model_host *host, const char *name, device **opened) {
    snug_runtime_options options = host->options->runtime;
    options.device = name;
    options.warn = warn;
    bool wants_few_lanes = options.lanes == 0 && options.threads == 0;
    options.lanes = wants_few_lanes && strcmp(name, "cpu") == 0 ? FEWEST_CPU_LANES : options.lanes;
    TRY(join_device(&host->places, &options, opened));
    if ((*opened)->info.is_host && wants_few_lanes && (*opened)->options.lanes == 0) {
        leave_device(&host->places, *opened);
        return open_named(host, "cpu", opened);
    }
    return true;
}

static bool add_listed(model_host *host, const char *name) {
    device *opened;
    if (!open_named(host, name, &opened)) {
        bool is_misspelt = latest_problem()->status == SNUG_INVALID_ARGUMENT;
        return reject_as(is_misspelt ? PROBLEM_USAGE : PROBLEM_UNAVAILABLE, "%s",
                         latest_problem()->cause);
    }
    host->listed_count++;
    return opened->users == 1 ||
           reject_as(PROBLEM_USAGE, "device '%s' is listed twice", opened->info.device);
}

/* With no GPU to be seen, trying the first gives the reason. */
static bool add_every_gpu(model_host *host) {
    int count = count_gpus();
    if (count <= 1) {
        return add_listed(host, "cuda:0");
    }
    size_t before = host->listed_count;
    for (int ordinal = 0; ordinal < count; ordinal++) {
        char name[sizeof "cuda:-2147483648"];
        snprintf(name, sizeof name, "cuda:%d", ordinal);
        if (!add_listed(host, name)) {
            TRY(latest_problem()->kind != PROBLEM_USAGE);
            log_line("warning: --device all passes over %s: %s", name, latest_problem()->cause);
        }
    }
    return host->listed_count > before ||
           reject_as(PROBLEM_UNAVAILABLE, "none of the %d GPUs can be used", count);
}

bool open_host(model_host *host, const server_options *options) {
    *host =
        (model_host){.options = options,
                     .places = EMPTY_DEVICE_SET,
                     .started = now_ns(),
                     .regions = {options->allows_shared_memory, .lock = PTHREAD_MUTEX_INITIALIZER}};
    open_workers(&host->decoders, count_cores());
    char *names = strdup(options->runtime.device != NULL ? options->runtime.device : "auto");
    bool valid = obtained(names);
    for (char *rest = names; valid && rest != NULL;) {
        const char *name = strsep(&rest, ",");
        valid = strcmp(name, "all") == 0 ? add_every_gpu(host) : add_listed(host, name);
    }
    free(names);
    return valid;
}

void close_host(model_host *host) {
    close_workers(&host->decoders);
    unregister_regions(&host->regions, false, NULL);
    unregister_regions(&host->regions, true, NULL);
    close_devices(&host->places);
}

bool ensure_cpu(model_host *host) {
    device *opened;
    return open_named(host, "cpu", &opened);
}

bool is_listed_device(const model_host *host, const device *place) {
    size_t index = 0;
    for (const device *other = host->places.first; other != place; other = other->next) {
        index++;
    }
    return index < host->listed_count;
}

bool check_devices(const model_host *host) {
    for (const device *place = host->places.first; place != NULL; place = place->next) {
        TRY(!place->is_lost || reject("device %s is lost: restart the server", place->info.device));
    }
    return true;
}
