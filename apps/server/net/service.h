/* What all of the server's ports share. */
#pragma once

#include "core/registry.h"
#include "net/clients.h"

typedef struct service {
    registry models;
    clients peers;
    buffer token;
    atomic_int exchanges; /* requests from their headers until their answer has been sent */
} service;

/* Whether the server takes a request now from this client. Health checks do not ask. */
static inline bool check_admission(const service *shared, const client *peer) {
    TRY(!shared->models.host.draining ||
        reject_as(PROBLEM_UNAVAILABLE, "the server is shutting down"));
    return !peer->is_surplus ||
           reject_as(PROBLEM_UNAVAILABLE,
                     "the server is overloaded: it has the %d connections of --max-connections",
                     shared->peers.limit);
}
