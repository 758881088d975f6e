/* Reads an inference request, and checks it against a model's signature. */
#pragma once

#include "models/signature.h"
#include "protocol/envelope.h"

typedef struct wanted_output {
    const port *source;
    bool is_binary;
    size_t classes; /* above 0, that many top classes go in place of the tensor */
} wanted_output;

typedef struct infer_request {
    envelope json;
    const char *id;      /* or NULL */
    snug_tensor *inputs; /* in the signature's order, with the engine's shapes */
    buffer *decoded;     /* for each input; empty if its data lies in the body */
    size_t input_count;
    wanted_output *outputs;
    size_t output_count;
    int64_t rows; /* the batch, or 1 if the model has no batch axis */
    int64_t timeout_us;
} infer_request;

/* `json_length` is the text of Inference-Header-Content-Length, or NULL. The result borrows the
 * body. Release it even after a failure. */
bool read_request(const signature *form, span body, const char *json_length,
                  infer_request *request);
void release_request(infer_request *request);

/* Decimal digits and nothing else. */
bool parse_length(const char *text, size_t *length);
