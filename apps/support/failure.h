/* Why the program failed. A function that can fail records the cause and returns false. */
#ifndef SNUG_SUPPORT_FAILURE_H
#define SNUG_SUPPORT_FAILURE_H

#include "snug/snug.h"

#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))

#define TRY(condition)                                                                             \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            return false;                                                                          \
        }                                                                                          \
    } while (0)

typedef enum exit_status {
    STATUS_SUCCESS = 0,
    STATUS_FAILURE = 1,
    STATUS_MISUSE = 2,
} exit_status;

void record_failure(exit_status status, const char *pattern, ...)
    __attribute__((format(printf, 2, 3)));

/* These are false. `misuse` is for a wrong command line; `fail_in` says where the cause arose. */
#define fail(...) (record_failure(STATUS_FAILURE, __VA_ARGS__), false)
#define misuse(...) (record_failure(STATUS_MISUSE, __VA_ARGS__), false)
#define fail_in(place) (record_failure(failure_status(), "%s: %s", place, failure_cause()), false)

/* Whether a call into the library succeeded; if not, its message becomes the cause. */
static inline bool succeeds(snug_status status) {
    return status == SNUG_OK || fail("%s", snug_last_error());
}

exit_status failure_status(void);
const char *failure_cause(void);

#endif
