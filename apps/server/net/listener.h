/* A listening port, whose thread accepts connections and hands them to a transport. */
#pragma once

#include <netdb.h>

#include "core/workers.h"
#include "net/service.h"

typedef struct listener {
    service *shared;

    /* Takes over a socket, which does not block. */
    void (*adopt)(struct listener *self, int socket, const struct sockaddr *address,
                  socklen_t size);

    bool is_running;
    atomic_bool stops;
    int socket;
    pthread_t thread;
    char address[NI_MAXHOST + NI_MAXSERV + sizeof "[]:"]; /* host and port */
} listener;

/* Needs `shared` and `adopt`. */
bool start_listener(listener *self, const char *host, const char *number);

/* New connections are refused, and open ones go on. Accepts a listener that is not running. */
void stop_listener(listener *self);
