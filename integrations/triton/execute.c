/* Sorts the requests that Triton hands over into runs, and sees that each is answered once. */
#include <stdlib.h>

#include "request.h"
#include "support/clock.h"

static bool is_cancelled(const batch_member *member) {
    bool cancelled = false;
    if (TRITONBACKEND_RequestIsCancelled != NULL) {
        log_error(TRITONBACKEND_RequestIsCancelled(((const backend_request *)member)->handle,
                                                   &cancelled));
    }
    return cancelled;
}

static bool are_all_cancelled(void *members) {
    for (const batch_member *member = members; member != NULL; member = member->next) {
        TRY(is_cancelled(member));
    }
    return true;
}

static bool run_context(const batch_runner *with, batch_member *members) {
    return accepted(snug_context_set_cancel_check(with->context, are_all_cancelled, members)) &&
           accepted(snug_context_run(with->context));
}

static bool place_output(batch_member *member, size_t index, const snug_shape *shape,
                         piece *target) {
    return is_no_error(request_add_output((backend_request *)member, index, *shape, target));
}

static void count_run(const batch_runner *with, const batch_member *members) {
    const backend_instance *owner = with->user;
    batch_times times = members->times;
    uint64_t rows = 0;
    for (const batch_member *member = members; member != NULL; member = member->next) {
        rows += (uint64_t)((const backend_request *)member)->rows;
    }
    log_error(TRITONBACKEND_ModelInstanceReportBatchStatistics(
        owner->handle, rows, times.began, times.gathered, times.ran, now_ns()));
}

static void answer(const batch_runner *with, batch_member *member) {
    (void)with;
    request_finish((backend_request *)member,
                   member->outcome != NULL ? NULL : error_from(&member->failure));
}

static const batch_host triton_host = {NULL, run_context, place_output, count_run, answer};

/* Runs the first request, with those after it that can join it. */
static void serve_first(backend_instance *owner, backend_request *requests, size_t count) {
    batch_member *first = &requests[0].member;
    batch_member *last = first;
    for (size_t i = 1; i < count; i++) {
        if (requests[i].handle != NULL && can_merge(owner->form, first, &requests[i].member)) {
            last->next = &requests[i].member;
            last = last->next;
        }
    }
    run_batch(&(batch_runner){&triton_host, owner, owner->form, owner->place, owner->context},
              first);
}

triton_error *TRITONBACKEND_ModelInstanceExecute(triton_instance *handle, triton_request **handles,
                                                 uint32_t count) {
    void *owner = NULL;
    RETURN_IF_ERROR(TRITONBACKEND_ModelInstanceState(handle, &owner));
    backend_request *requests = calloc(count, sizeof *requests);
    if (requests == NULL) {
        return fail_host_memory();
    }
    for (uint32_t i = 0; i < count; i++) {
        triton_error *error = request_open(&requests[i], owner, handles[i]);
        if (error != NULL) {
            request_finish(&requests[i], error);
        }
    }
    for (uint32_t i = 0; i < count; i++) {
        if (requests[i].handle != NULL) {
            serve_first(owner, &requests[i], count - i);
        }
    }
    free(requests);
    return NULL;
}
