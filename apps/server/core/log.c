/* Formats and escapes the log's lines. */
#include "core/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "support/unicode.h"

void log_line(const char *pattern, ...) {
    char message[2 * sizeof(problem)];
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(message, sizeof message, pattern, arguments);
    va_end(arguments);
    buffer line = {0};
    buffer_escape(&line, message, ESCAPE_LINE);
    fprintf(stderr, "snug: %s\n", buffer_text(&line));
    buffer_release(&line);
}
