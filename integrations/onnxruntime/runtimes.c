/* Holds the process's devices, and checks each session's options against its device's. */
#include "runtimes.h"

static device_set devices = EMPTY_DEVICE_SET;

static void warn(void *logger, const char *message) {
    log_line(logger, ORT_LOGGING_LEVEL_WARNING, "Snug: %s", message);
}

OrtStatus *runtime_join(const snug_runtime_options *wishes, const OrtLogger *logger,
                        device **place) {
    snug_runtime_options options = *wishes;
    options.warn = warn;
    options.warn_user = (void *)logger;
    if (!join_device(&devices, &options, place)) {
        return from_problem();
    }
    const char *option = unmet_option(wishes, &(*place)->options);
    if (option == NULL) {
        return NULL;
    }
    OrtStatus *status = fail(ORT_INVALID_ARGUMENT,
                             "Snug: option %s differs from that of the sessions already on %s, "
                             "which share one runtime: give it to the first of them",
                             option, (*place)->info.device);
    runtime_leave(*place);
    return status;
}

void runtime_leave(device *place) {
    leave_device(&devices, place);
}
