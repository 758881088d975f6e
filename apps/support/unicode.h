/* Users' text: decoding it, and making it safe for where it goes. */
#pragma once

#include "support/buffer.h"

/* The bytes in the UTF-8 character that `text` begins with, or 0 if that is not valid. `code` may
 * be NULL. */
size_t character_length(const char *text, uint32_t *code);

/* A text file's content as a string without its byte order mark, for the caller to free. UTF-16
 * needs that mark, and becomes UTF-8. NULL with a problem. */
char *decode_text(span content);

/* Cuts the first line off the text in place, whichever system's ending it has, and trims it. */
const char *take_line(char **text);

/* At least as many as `take_line` will find. */
size_t most_lines(const char *text);

/* Every style spells the bytes that are not UTF-8 as \xNN. */
typedef enum escape_style {
    ESCAPE_UNICODE,
    ESCAPE_LINE,  /* control characters too */
    ESCAPE_JSON,  /* a string, with its quotes */
    ESCAPE_LABEL, /* a Prometheus label's value, with its quotes */
} escape_style;

void buffer_escape(buffer *target, const char *text, escape_style style);

/* The text as clients know it, in valid UTF-8, for the caller to free. NULL with a problem. */
char *public_name(const char *text);
