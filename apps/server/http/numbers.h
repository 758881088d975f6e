/* A tensor's elements as JSON. Integers are exact. As in Triton, reals may be NaN, Infinity and
 * -Infinity, although strict JSON has no such words. */
#pragma once

#include "http/envelope.h"

/* Fills a tensor from a list that is flat or nested like its shape. */
bool read_elements(span list, const snug_tensor *tensor);

/* Writes a flat list. */
void write_elements(const snug_tensor *tensor, buffer *text);
