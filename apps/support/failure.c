/* Holds each thread's latest cause of failure. */
#include "support/failure.h"

#include <stdarg.h>
#include <stdio.h>

#include "support/memory.h"

static _Thread_local exit_status latest_status;
static _Thread_local char *latest_cause;

void record_failure(exit_status status, const char *pattern, ...) {
    char *cause = NULL;
    va_list arguments;
    va_start(arguments, pattern);
    int length = vasprintf(&cause, pattern, arguments);
    va_end(arguments);
    latest_cause = length >= 0 ? keep(cause) : NULL;
    latest_status = status;
}

exit_status failure_status(void) {
    return latest_status;
}

const char *failure_cause(void) {
    return latest_cause != NULL ? latest_cause : "out of host memory";
}
