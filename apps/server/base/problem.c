/* Holds each thread's latest problem, and writes the log. */
#include "base/problem.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/buffer.h"

static _Thread_local problem latest;

problem *latest_problem(void) {
    return &latest;
}

void record_problem(http_status status, const char *pattern, ...) {
    problem next = {.status = status};
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(next.cause, sizeof next.cause, pattern, arguments);
    va_end(arguments);
    latest = next;
}

bool accepted(snug_status status) {
    switch (status) {
    case SNUG_OK:
        return true;
    case SNUG_OUT_OF_MEMORY: /* the runtime has tried everything, so asking again is no use */
        return reject_as(HTTP_TOO_LARGE, "%s", snug_last_error());
    case SNUG_CANCELLED:
        return reject_as(HTTP_UNAVAILABLE, "the server is shutting down");
    case SNUG_DEVICE_UNAVAILABLE:
    case SNUG_DEVICE_ERROR:
    case SNUG_INTERNAL_ERROR:
        return reject_as(HTTP_INTERNAL_ERROR, "%s", snug_last_error());
    default:
        return reject("%s", snug_last_error());
    }
}

void log_line(const char *pattern, ...) {
    char message[2 * sizeof latest.cause];
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(message, sizeof message, pattern, arguments);
    va_end(arguments);
    buffer line = {0};
    buffer_escape(&line, message, ESCAPE_LINE);
    fprintf(stderr, "snug: %s\n", buffer_text(&line));
    buffer_release(&line);
}
