/* What all of the server's models share: its options and its devices. */
#pragma once

#include "core/regions.h"
#include "core/workers.h"
#include "server.h"
#include "support/devices.h"

typedef struct model_host {
    const server_options *options;
    device_set places;
    size_t listed_count; /* the first devices, from --device; after them, a CPU for KIND_CPU */
    int64_t started;
    region_set regions;
    worker_pool decoders; /* of pictures */
    atomic_bool draining; /* also cancels builds */
} model_host;

/* Opens the devices of --device. Close the host even after a failure, which is PROBLEM_USAGE if
 * the list is at fault. */
bool open_host(model_host *host, const server_options *options);
void close_host(model_host *host);

/* Opens the CPU unless it is open. */
bool ensure_cpu(model_host *host);

bool is_listed_device(const model_host *host, const device *place);

/* False, with a problem, once any device is known to be lost. */
bool check_devices(const model_host *host);
