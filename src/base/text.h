/* A growable string. Zero is an empty one. A failed append is remembered until the end. */
#pragma once

#include "base/memory.h"

typedef struct sn_text {
    char *chars;
    size_t length;
    size_t capacity;
    bool failed;
} sn_text;

void sn_text_append(sn_text *text, const char *format, ...) SN_PRINTF(2, 3);

/* Lends the string so far; never NULL. For messages, where a cut string will do. */
const char *sn_text_peek(const sn_text *text);

/* Hands over the string, to be freed with sn_free, and leaves the text empty. */
SNUG_MUST_CHECK snug_status sn_text_finish(sn_text *text, char **chars);

void sn_text_release(sn_text *text);
