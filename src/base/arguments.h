/* Checks and conventions that the public functions share. */
#pragma once

#include "base/memory.h"

/* Fails the calling public function if an argument is NULL. */
#define SN_REQUIRE(argument)                                                                       \
    do {                                                                                           \
        if ((argument) == NULL) {                                                                  \
            return sn_fail(SNUG_INVALID_ARGUMENT, "%s: %s is NULL", __func__, #argument);          \
        }                                                                                          \
    } while (0)

/* Structs that begin with their size may come from an older or a newer header. Reading gives
 * zero for what the caller's lacks, or for all if it is NULL; writing fills what it has. */
SNUG_MUST_CHECK snug_status sn_read_sized(void *ours, size_t size, const void *theirs);
SNUG_MUST_CHECK snug_status sn_write_sized(void *theirs, const void *ours, size_t size);

/* "1572864 bytes (1.5 MiB)": sn_size_text(...).chars */
typedef struct sn_size_string {
    char chars[64];
} sn_size_string;

sn_size_string sn_size_text(size_t bytes);
