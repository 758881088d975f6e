/* The bearer token. An empty buffer means that none is needed. */
#pragma once

#include "support/buffer.h"

/* From the file, or from $SNUG_TOKEN if that is NULL. Release the token even after a failure. */
bool load_token(const char *file, buffer *token);

/* `authorization` is the header's text, or NULL. The time taken does not reveal the token. */
bool check_token(const buffer *token, const char *authorization);
