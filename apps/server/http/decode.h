/* Reads an inference request from the body of an HTTP request. */
#pragma once

#include "core/request.h"

/* `json_length` is the text of Inference-Header-Content-Length, or NULL. The request borrows the
 * body. */
bool read_request(span body, const char *json_length, infer_request *request);

/* Decimal digits and nothing else. */
bool parse_length(const char *text, size_t *length);
