/* The protocol's routes, apart from how HTTP carries them. */
#pragma once

#include <limits.h>

#include "models/registry.h"
#include "protocol/reply.h"

/* Escaping can make four characters of each byte of a file's name. */
#define SEGMENT_SIZE (4 * NAME_MAX + 1)

typedef struct call call;

typedef struct route {
    const char *method;
    const char *pattern; /* '*' is a name; '@' is a model's name, with or without a version */
    bool (*handle)(const call *asked, reply *answer);
    enum {
        ROUTE_GUARDED,
        ROUTE_HEALTH,  /* needs no token */
        ROUTE_METRICS, /* is also on the port for metrics */
    } kind;
} route;

struct call {
    const route *chosen; /* also set when only the method is wrong */
    char name[SEGMENT_SIZE];
    char version[SEGMENT_SIZE];
    bool has_version;

    registry *models;
    int connections;
    caller from;
    bool is_from_page; /* a browser sent it, and no token vouches for it */
    span body;
    const char *json_length; /* the text of Inference-Header-Content-Length, or NULL */

    served_model *served; /* these two are set while a route with '@' is handled */
    model_version *of_version;
};

/* Sets the route and the names. `path` is still percent-encoded. */
bool find_route(const char *method, const char *path, call *asked);

bool answer_call(call *asked, reply *answer);
