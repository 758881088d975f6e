/* Errors: a status code travels up the stack, and a per-thread message gains context on the way. */
#pragma once

#include "snug/snug.h"

#define SN_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

/* Longer messages are cut short. */
#define SN_MESSAGE_CAPACITY 2048

/* Sets this thread's message. Arguments may point into the current one. Control characters
 * become '?', so a name from a file cannot break the message's single line. */
void sn_set_message(const char *format, ...) SN_PRINTF(1, 2);

/* Puts "<context>: " before this thread's message. */
void sn_prefix_message(const char *format, ...) SN_PRINTF(1, 2);

/* return sn_fail(SNUG_INVALID_MODEL, "axis %d is out of range", axis); */
#define sn_fail(status, ...) (sn_set_message(__VA_ARGS__), (status))

#define sn_fail_host_memory() sn_fail(SNUG_OUT_OF_MEMORY, "out of host memory")

/* Returns from the calling function if `call` fails. */
#define SN_TRY(call)                                                                               \
    do {                                                                                           \
        snug_status tried_ = (call);                                                               \
        if (tried_ != SNUG_OK) {                                                                   \
            return tried_;                                                                         \
        }                                                                                          \
    } while (0)

/* The same, adding context to the message. */
#define SN_TRY_IN(call, ...)                                                                       \
    do {                                                                                           \
        snug_status tried_ = (call);                                                               \
        if (tried_ != SNUG_OK) {                                                                   \
            sn_prefix_message(__VA_ARGS__);                                                        \
            return tried_;                                                                         \
        }                                                                                          \
    } while (0)

/* A back-end module holds its own copy of this code. It adopts the core's message buffer, so
 * that its errors reach snug_last_error. */
typedef char *(*sn_message_source)(void);
char *sn_message_buffer(void);
void sn_adopt_message_buffer(sn_message_source source);
