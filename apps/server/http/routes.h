/* The routes of the HTTP protocol. */
#pragma once

#include "core/operations.h"
#include "net/reply.h"

typedef struct http_call http_call;

typedef struct route {
    const char *method;
    const char *pattern; /* '*' is a name; '@' is a model's name, with or without a version */
    operation *perform;  /* or else: */
    bool (*handle)(const http_call *asked, reply *answer);
    enum {
        ROUTE_GUARDED,
        ROUTE_HEALTH,  /* says nothing of the models, so it needs no token */
        ROUTE_METRICS, /* is also on the port for metrics */
    } kind;
} route;

struct http_call {
    const route *chosen; /* also set when only the method is wrong */
    char name[CLIENT_NAME_SIZE];
    char version[CLIENT_NAME_SIZE];
    operation_call call; /* its names point into the two above */

    int connections;
    caller from;
    span body;
    const char *json_length; /* the text of Inference-Header-Content-Length, or NULL */
};

/* Sets the route and the names. `target` is as the request's first line has it. */
bool find_route(const char *method, const char *target, http_call *asked);

bool answer_call(const http_call *asked, reply *answer);
