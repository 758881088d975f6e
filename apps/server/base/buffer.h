/* A growing run of bytes from the pool. A failure to grow records a problem and sticks, so a writer
 * need only check `failed` when it is done. */
#pragma once

#include "base/problem.h"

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

/* Every style spells the bytes that are not UTF-8 as \xNN. */
typedef enum escape_style {
    ESCAPE_UNICODE,
    ESCAPE_LINE,  /* control characters too */
    ESCAPE_JSON,  /* a string, with its quotes */
    ESCAPE_LABEL, /* a Prometheus label's value, with its quotes */
} escape_style;

void buffer_escape(buffer *target, const char *text, escape_style style);

/* Adds a file of at most `limit` bytes. */
bool buffer_add_file(buffer *target, const char *path, size_t limit);

const char *buffer_text(const buffer *source);

/* Leaves the buffer empty and usable. */
void buffer_release(buffer *target);

/* The text as clients know it, in valid UTF-8, for the caller to free. NULL with a problem. */
char *public_name(const char *text);
