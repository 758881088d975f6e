/* The content codings gzip and deflate. */
#pragma once

#include "net/reply.h"

typedef enum coding {
    CODING_NONE,
    CODING_GZIP,
    CODING_DEFLATE,
} coding;

const char *coding_name(coding kind);

/* These read Content-Encoding and Accept-Encoding, which may be NULL. */
bool read_coding(const char *header, coding *kind);
coding choose_coding(const char *header);

/* Stops as soon as the result passes `limit`. */
bool expand(span packed, size_t limit, buffer *plain);

bool compress_reply(const reply *answer, coding kind, buffer *packed);
