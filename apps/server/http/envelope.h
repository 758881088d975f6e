/* Reads a request's JSON.
 *
 * Jansson would spend forty bytes on each number of a tensor, and cannot hold a large UINT64 or a
 * NaN. So each input's "data" is lifted out as text, and Jansson reads the small remainder, in
 * which "data" has become an index into the lifted spans. */
#pragma once

#include <jansson.h>

#include "support/buffer.h"

typedef struct envelope {
    json_t *root; /* an object */
    buffer spans;
} envelope;

/* The result borrows the text. Release it even after a failure. */
bool read_envelope(span text, envelope *result);
void release_envelope(envelope *result);

/* The list behind an input's "data", from its opening bracket to its closing one. */
span lifted_data(const envelope *source, const json_t *data);
