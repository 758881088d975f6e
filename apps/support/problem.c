/* Holds each thread's latest problem. */
#include "support/problem.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local problem latest;

problem *latest_problem(void) {
    return &latest;
}

void record_problem(problem_kind kind, const char *pattern, ...) {
    problem next = {.kind = kind};
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(next.cause, sizeof next.cause, pattern, arguments);
    va_end(arguments);
    latest = next;
}

static problem_kind kind_of_status(snug_status status) {
    switch (status) {
    case SNUG_OUT_OF_MEMORY: /* the runtime has already tried every way to make room */
        return PROBLEM_TOO_LARGE;
    case SNUG_CANCELLED:
        return PROBLEM_CANCELLED;
    case SNUG_DEADLINE_EXCEEDED:
        return PROBLEM_TIMED_OUT;
    case SNUG_DEVICE_UNAVAILABLE:
    case SNUG_DEVICE_ERROR:
    case SNUG_INTERNAL_ERROR:
        return PROBLEM_INTERNAL;
    default:
        return PROBLEM_INVALID;
    }
}

bool accepted(snug_status status) {
    if (status != SNUG_OK) {
        record_problem(kind_of_status(status), "%s", snug_last_error());
        latest.status = status;
    }
    return status == SNUG_OK;
}
