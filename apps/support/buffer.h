/* A growing run of bytes from the pool. A failure to grow records a problem and sticks, so a writer
 * need only check `failed` when it is done. */
#pragma once

#include "support/problem.h"

/* Bytes that belong to someone else. */
typedef struct span {
    const char *start;
    size_t size;
} span;

typedef struct buffer {
    char *data;
    size_t size;
    size_t capacity;
    bool failed;
} buffer;

/* Makes room for `more` bytes after `size`, and a terminator. */
bool buffer_reserve(buffer *target, size_t more);

/* These leave a zero byte after the end. */
void buffer_add(buffer *target, const void *bytes, size_t size);
void buffer_print(buffer *target, const char *pattern, ...) __attribute__((format(printf, 2, 3)));

/* Adds a file of at most `limit` bytes. */
bool buffer_add_file(buffer *target, const char *path, size_t limit);

const char *buffer_text(const buffer *source);

static inline span buffer_span(const buffer *source) {
    return (span){buffer_text(source), source->failed ? 0 : source->size};
}

/* Leaves the buffer empty and usable. */
void buffer_release(buffer *target);
