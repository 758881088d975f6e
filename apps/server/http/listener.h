/* A listening port, served by libmicrohttpd with a thread for each connection. */
#pragma once

#include <netdb.h>

#include "http/clients.h"
#include "models/registry.h"

/* What all ports share. */
typedef struct service {
    registry models;
    clients peers;
    buffer token;
    atomic_int exchanges; /* requests from their headers until their answer has been sent */
} service;

typedef struct listener {
    service *shared;
    bool is_for_metrics;
    struct MHD_Daemon *daemon;
    int socket; /* ours again once the daemon has stopped accepting; else -1 */
    char url[NI_MAXHOST + NI_MAXSERV + sizeof "http://[]:"];
} listener;

/* Needs `shared` and `is_for_metrics`. The other two calls accept a listener that never started. */
bool start_listener(listener *self, const char *host, const char *number);

/* New connections are refused, and open ones go on. */
void stop_accepting(listener *self);
void stop_listener(listener *self);
