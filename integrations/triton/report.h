/* Errors and log lines in Triton's terms. */
#ifndef SNUG_TRITON_REPORT_H
#define SNUG_TRITON_REPORT_H

#include <snug/snug.h>

#include "abi.h"

#define TRY(call)                                                                                  \
    do {                                                                                           \
        triton_error *tried = (call);                                                              \
        if (tried != NULL) {                                                                       \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

__attribute__((format(printf, 2, 3), returns_nonnull)) triton_error *fail(triton_code code,
                                                                          const char *format, ...);
__attribute__((returns_nonnull)) triton_error *fail_host_memory(void);

/* NULL for SNUG_OK, else this thread's latest failure in Snug. */
triton_error *from_snug(snug_status status);

__attribute__((format(printf, 2, 3))) void log_line(triton_level level, const char *format, ...);

/* Logs and deletes an error that nobody can be told of. Accepts NULL. */
void log_error(triton_error *error);

#endif
