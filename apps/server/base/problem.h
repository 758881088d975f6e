/* Why this thread's request or load failed, and the log. A function that can fail records a problem
 * and returns false. */
#pragma once

#include "support/failure.h"

typedef enum http_status {
    HTTP_OK = 200,
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_WRONG_METHOD = 405,
    HTTP_TOO_LARGE = 413,
    HTTP_WRONG_ENCODING = 415,
    HTTP_INTERNAL_ERROR = 500,
    HTTP_UNAVAILABLE = 503,
} http_status;

/* A longer cause is cut short. */
typedef struct problem {
    http_status status;
    char cause[1024];
} problem;

problem *latest_problem(void);

/* The arguments may point into the latest problem. */
void record_problem(http_status status, const char *pattern, ...)
    __attribute__((format(printf, 2, 3)));

/* These are false. `reject_in` says that the latest problem arose in a thing of this name. */
#define reject_as(status, ...) (record_problem(status, __VA_ARGS__), false)
#define reject(...) reject_as(HTTP_BAD_REQUEST, __VA_ARGS__)
#define reject_in(kind, name)                                                                      \
    reject_as(latest_problem()->status, "%s '%s': %s", kind, name, latest_problem()->cause)

/* Whether a call into the library succeeded; if not, its message becomes the problem. */
bool accepted(snug_status status);

/* Whether an allocation succeeded. */
static inline bool obtained(const void *memory) {
    return memory != NULL || reject_as(HTTP_UNAVAILABLE, "the server is out of host memory");
}

/* Writes one line to standard error, whatever the arguments hold. */
void log_line(const char *pattern, ...) PRINTF_LIKE;
