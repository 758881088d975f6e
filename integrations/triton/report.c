/* Turns Snug's failures and our own into Triton's errors and log lines. */
#include "report.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static const char no_memory[] = "out of host memory";

static char *format_text(const char *format, va_list arguments) {
    char *text = NULL;
    return vasprintf(&text, format, arguments) < 0 ? NULL : text;
}

triton_error *fail(triton_code code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_text(format, arguments);
    va_end(arguments);
    triton_error *error = TRITONSERVER_ErrorNew(code, text != NULL ? text : no_memory);
    free(text);
    return error;
}

triton_error *fail_host_memory(void) {
    return TRITONSERVER_ErrorNew(TRITON_UNAVAILABLE, no_memory);
}

static triton_code code_of(const problem *why) {
    if (why->kind == PROBLEM_CANCELLED) {
        return TRITON_CANCELLED;
    }
    if (why->status == SNUG_NOT_FOUND) {
        return TRITON_NOT_FOUND;
    }
    if (why->status == SNUG_UNSUPPORTED) {
        return TRITON_UNSUPPORTED;
    }
    if (why->status == SNUG_DEVICE_UNAVAILABLE || why->kind == PROBLEM_TOO_LARGE ||
        why->kind == PROBLEM_UNAVAILABLE) {
        return TRITON_UNAVAILABLE;
    }
    return why->kind == PROBLEM_INVALID && why->status != SNUG_IO_ERROR ? TRITON_INVALID
                                                                        : TRITON_INTERNAL;
}

triton_error *error_from(const problem *why) {
    return TRITONSERVER_ErrorNew(code_of(why), why->cause);
}

bool is_no_error(triton_error *error) {
    if (error != NULL) {
        problem_kind kind =
            TRITONSERVER_ErrorCode(error) == TRITON_INVALID ? PROBLEM_INVALID : PROBLEM_INTERNAL;
        record_problem(kind, "%s", TRITONSERVER_ErrorMessage(error));
        TRITONSERVER_ErrorDelete(error);
    }
    return error == NULL;
}

void log_line(triton_level level, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_text(format, arguments);
    va_end(arguments);
    triton_error *error = TRITONSERVER_LogMessage(level, "snug", 0, text ? text : no_memory);
    if (error != NULL) {
        TRITONSERVER_ErrorDelete(error);
    }
    free(text);
}

void log_error(triton_error *error) {
    if (error != NULL) {
        log_line(TRITON_ERROR, "%s", TRITONSERVER_ErrorMessage(error));
        TRITONSERVER_ErrorDelete(error);
    }
}
