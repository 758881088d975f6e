/* ModelInferRequest and ModelInferResponse. Raw tensors stay where they are, in both directions. */
#pragma once

#include "net/reply.h"

/* Fields that both messages have. */
enum {
    INFER_MODEL_NAME = 1,
    INFER_MODEL_VERSION,
    INFER_ID
};

/* Copies a string field into CLIENT_NAME_SIZE bytes. */
bool read_name_field(span message, uint64_t number, char *name);

/* The request borrows the message. */
bool read_infer_request(span message, infer_request *request);

/* Triton marks the last response to each request of a stream, and here that is every one. */
void mark_final_response(buffer *response);

/* Adds the response to a reply, whose tail then points into the request. */
bool write_infer_response(const char *model, int64_t version, const infer_request *request,
                          reply *answer);
