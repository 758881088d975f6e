/* Problems in the program's terms, where each ends the command with an exit status. */
#ifndef SNUG_SUPPORT_FAILURE_H
#define SNUG_SUPPORT_FAILURE_H

#include "support/problem.h"

typedef enum exit_status {
    STATUS_SUCCESS = 0,
    STATUS_FAILURE = 1,
    STATUS_MISUSE = 2,
} exit_status;

/* These are false. `misuse` is for a wrong command line; `fail_in` says where the cause arose. */
#define fail(...) reject(__VA_ARGS__)
#define misuse(...) reject_as(PROBLEM_USAGE, __VA_ARGS__)
#define fail_in(place) reject_as(latest_problem()->kind, "%s: %s", place, latest_problem()->cause)

static inline exit_status failure_status(void) {
    return latest_problem()->kind == PROBLEM_USAGE ? STATUS_MISUSE : STATUS_FAILURE;
}

#endif
