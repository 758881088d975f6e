/* The methods of Triton's inference service and of gRPC's health service. */
#pragma once

#include "core/operations.h"
#include "grpc/schema.h"
#include "net/compression.h"

/* Before each message: whether it is compressed, and its length in four bytes. */
#define MESSAGE_PREFIX_BYTES 5

/* A health check needs no token, so it may hold next to nothing. */
#define MAX_HEALTH_MESSAGE ((size_t)4 << 10)

typedef struct grpc_method grpc_method;

/* One message from a client. */
typedef struct grpc_message {
    const grpc_method *method;
    registry *models;
    caller from;
    int64_t deadline; /* of the call, or 0 */
    coding compression;
    buffer bytes;
} grpc_message;

struct grpc_method {
    const char *path;
    bool (*handle)(const grpc_message *message, reply *answer);
    operation *perform; /* these three are for the handlers that carry an operation */
    const schema_field *request;
    const schema_field *response;
    bool needs_name;
    bool is_health;  /* needs no token, and is quick enough for the connection's own thread */
    bool is_stream;  /* the client sends any number of messages, and each gets an answer */
    bool is_watched; /* its one message is answered again whenever the answer changes */
};

/* NULL if there is none. */
const grpc_method *find_method(const char *path);

/* Gives the answer with its prefix, compressed if the message was. Release it after a failure too.
 */
bool answer_message(grpc_message *message, reply *answer);

/* Replaces the answer with the latest problem, as a stream reports one and then goes on. */
bool answer_with_problem(const grpc_message *message, reply *answer);
