/* Sorts the requests that Triton hands over into runs, and sees that each is answered once. */
#include <stdlib.h>

#include "batch.h"

static timing start_timing(void) {
    uint64_t time = now();
    return (timing){time, time, time};
}

static void serve_alone(request *member) {
    timing times = start_timing();
    triton_error *error = batch_run(&member, 1, &times);
    if (error != NULL) {
        member->error = error;
    }
    request_finish(member, &times);
}

/* A joint run can fail through one request's values, or by its size. Then each runs alone, and only
 * those at fault fail. */
static void serve_together(request *const *members, size_t count) {
    timing times = start_timing();
    triton_error *error = batch_run(members, count, &times);
    for (size_t i = 0; i < count; i++) {
        if (error == NULL) {
            request_finish(members[i], &times);
        } else {
            serve_alone(members[i]);
        }
    }
    if (error != NULL) {
        TRITONSERVER_ErrorDelete(error);
    }
}

/* The first request, and those after it that can join it. */
static size_t choose_members(request *requests, size_t count, request **members) {
    const signature *ports = requests[0].instance->signature;
    size_t chosen = 0;
    members[chosen++] = &requests[0];
    for (size_t i = 1; i < count && ports->batched && ports->independent_rows; i++) {
        if (requests[i].handle != NULL && requests_agree(&requests[0], &requests[i])) {
            members[chosen++] = &requests[i];
        }
    }
    return chosen;
}

static void serve(request *requests, size_t count, request **members) {
    for (size_t i = 0; i < count; i++) {
        if (requests[i].handle == NULL) {
            continue;
        }
        size_t chosen = choose_members(&requests[i], count - i, members);
        if (chosen == 1) {
            serve_alone(&requests[i]);
        } else {
            serve_together(members, chosen);
        }
    }
}

triton_error *TRITONBACKEND_ModelInstanceExecute(triton_instance *handle, triton_request **handles,
                                                 uint32_t count) {
    void *owner = NULL;
    TRY(TRITONBACKEND_ModelInstanceState(handle, &owner));
    request *requests = calloc(count, sizeof *requests);
    request **members = calloc(count, sizeof *members);
    if (requests == NULL || members == NULL) {
        free(requests);
        free(members);
        return fail_host_memory();
    }
    timing times = start_timing();
    for (uint32_t i = 0; i < count; i++) {
        triton_error *error = request_open(&requests[i], owner, handles[i]);
        if (error != NULL) {
            requests[i].error = error;
            request_finish(&requests[i], &times);
        }
    }
    serve(requests, count, members);
    free(requests);
    free(members);
    return NULL;
}
