/* Why this thread's latest call failed. A function that can fail records a problem and returns
 * false. The program, the server's transports and the integrations each turn a problem into a
 * status of their own. */
#pragma once

#include "snug/snug.h"

#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))

#define TRY(condition)                                                                             \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            return false;                                                                          \
        }                                                                                          \
    } while (0)

typedef enum problem_kind {
    PROBLEM_NONE,
    PROBLEM_INVALID, /* a request, a file or a value is wrong */
    PROBLEM_USAGE,   /* the command line is wrong */
    PROBLEM_UNAUTHENTICATED,
    PROBLEM_FORBIDDEN,
    PROBLEM_NOT_FOUND,
    PROBLEM_EXISTS,
    PROBLEM_WRONG_METHOD,
    PROBLEM_WRONG_ENCODING,
    PROBLEM_TOO_LARGE, /* it can never fit, so asking again is no use */
    PROBLEM_INTERNAL,
    PROBLEM_UNAVAILABLE, /* it may work later */
    PROBLEM_TIMED_OUT,
    PROBLEM_CANCELLED,
    PROBLEM_KIND_COUNT,
} problem_kind;

typedef struct problem {
    problem_kind kind;
    snug_status status; /* the library's, if the problem came straight from it */
    char cause[4096];   /* a longer one is cut short */
} problem;

problem *latest_problem(void);

/* The arguments may point into the latest problem. */
void record_problem(problem_kind kind, const char *pattern, ...)
    __attribute__((format(printf, 2, 3)));

/* These are false. `reject_in` says that the latest problem arose in a thing of this name. */
#define reject_as(kind, ...) (record_problem(kind, __VA_ARGS__), false)
#define reject(...) reject_as(PROBLEM_INVALID, __VA_ARGS__)
#define reject_in(thing, name)                                                                     \
    reject_as(latest_problem()->kind, "%s '%s': %s", thing, name, latest_problem()->cause)

/* Makes a problem that was kept, perhaps by another thread, the latest again. Always false. */
static inline bool reject_again(const problem *kept) {
    *latest_problem() = *kept;
    return false;
}

/* Whether a call into the library succeeded; if not, its message becomes the problem. */
bool accepted(snug_status status);

/* Whether an allocation succeeded. */
static inline bool obtained(const void *memory) {
    return memory != NULL || reject_as(PROBLEM_UNAVAILABLE, "out of host memory");
}
