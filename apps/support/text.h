/* Builds strings, and makes users' text safe for where it goes. Every result is kept memory. */
#ifndef SNUG_SUPPORT_TEXT_H
#define SNUG_SUPPORT_TEXT_H

#include <stdint.h>

#include "support/failure.h"

char *format(const char *pattern, ...) PRINTF_LIKE;

/* "12.3 MiB" */
const char *size_text(uint64_t bytes);

/* Writes as \xNN the bytes that are not UTF-8. */
const char *as_unicode(const char *text);

/* The same, and control characters too, so that the text stays on its line. */
const char *as_line(const char *text);

/* The same, with markup escaped. */
const char *as_xml(const char *text);

/* Writes as %NN what cannot stand in a visible file's name. Different texts stay different. */
char *as_file_name(const char *text);

#endif
