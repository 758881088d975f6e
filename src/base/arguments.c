/* Reads and writes the structs that begin with their size, and words sizes for messages. */
#include "base/arguments.h"

#include <stdio.h>
#include <string.h>

static snug_status stated_size(const void *theirs, size_t *size) {
    memcpy(size, theirs, sizeof *size);
    if (*size < sizeof *size) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "a struct's size is not set: use SNUG_INIT");
    }
    return SNUG_OK;
}

snug_status sn_read_sized(void *ours, size_t size, const void *theirs) {
    memset(ours, 0, size);
    if (theirs != NULL) {
        size_t stated;
        SN_TRY(stated_size(theirs, &stated));
        memcpy(ours, theirs, SN_MIN(size, stated));
    }
    return SNUG_OK;
}

snug_status sn_write_sized(void *theirs, const void *ours, size_t size) {
    size_t stated;
    SN_TRY(stated_size(theirs, &stated));
    memcpy(theirs, ours, SN_MIN(size, stated));
    memcpy(theirs, &stated, sizeof stated);
    return SNUG_OK;
}

sn_size_string sn_size_text(size_t bytes) {
    sn_size_string text;
    snprintf(text.chars, sizeof text.chars,
             bytes < (1 << 20) ? "%zu bytes" : "%zu bytes (%.1f MiB)", bytes,
             (double)bytes / (1 << 20));
    return text;
}
