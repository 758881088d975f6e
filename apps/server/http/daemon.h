/* A port that speaks HTTP, through libmicrohttpd with a thread for each connection. */
#pragma once

#include "net/listener.h"

typedef struct http_server {
    listener port;
    bool is_for_metrics;
    struct MHD_Daemon *daemon;
} http_server;

/* Stop the server even after a failure. */
bool start_http(http_server *self, service *shared, const char *host, const char *number);

/* Closes its connections. Accepts a server that never started. */
void stop_http(http_server *self);
