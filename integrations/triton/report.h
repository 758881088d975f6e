/* Errors and log lines in Triton's terms. */
#ifndef SNUG_TRITON_REPORT_H
#define SNUG_TRITON_REPORT_H

#include "abi.h"
#include "support/problem.h"

#define RETURN_IF_ERROR(call)                                                                      \
    do {                                                                                           \
        triton_error *tried = (call);                                                              \
        if (tried != NULL) {                                                                       \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

__attribute__((format(printf, 2, 3), returns_nonnull)) triton_error *fail(triton_code code,
                                                                          const char *format, ...);
__attribute__((returns_nonnull)) triton_error *fail_host_memory(void);

__attribute__((returns_nonnull)) triton_error *error_from(const problem *why);

/* NULL after a success, else this thread's latest problem. */
static inline triton_error *error_unless(bool succeeded) {
    return succeeded ? NULL : error_from(latest_problem());
}

/* The other way: takes over an error, if there is one, and makes it the latest problem. */
bool is_no_error(triton_error *error);

__attribute__((format(printf, 2, 3))) void log_line(triton_level level, const char *format, ...);

/* Logs and deletes an error that nobody can be told of. Accepts NULL. */
void log_error(triton_error *error);

#endif
