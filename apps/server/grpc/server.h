/* A port that speaks gRPC: HTTP/2 through nghttp2, with a thread for each connection.
 *
 * That thread only reads and keeps time. Each message is answered on a worker's thread, which also
 * sends the answer unless the socket is full. */
#pragma once

#include "net/listener.h"

typedef struct grpc_server {
    listener port;
    worker_pool readers; /* a task for each connection */
    worker_pool workers; /* and one for each message */
    atomic_int messages; /* from their dispatch until their answer has been sent */
    atomic_bool stops;
} grpc_server;

/* Stop the server even after a failure. */
bool start_grpc(grpc_server *self, service *shared, const char *host, const char *number);

/* Closes its connections. Accepts a server that never started. */
void stop_grpc(grpc_server *self);
