/* One request of Triton's, from reading it to releasing it. */
#ifndef SNUG_TRITON_REQUEST_H
#define SNUG_TRITON_REQUEST_H

#include "devices.h"
#include "model.h"

typedef struct request_input {
    triton_input *handle;
    snug_shape shape;
    uint64_t bytes;
    uint32_t piece_count;
} request_input;

typedef struct request {
    const instance *instance;
    triton_request *handle; /* NULL once it is finished */
    triton_response *response;
    request_input *inputs; /* one for each of the model's */
    bool *wanted;          /* one for each of the model's outputs */
    int64_t rows;          /* 1 if the model has no batch axis */
    triton_error *error;
} request;

/* Nanoseconds, as Triton's statistics want them. */
typedef struct timing {
    uint64_t began;
    uint64_t run_began;
    uint64_t run_ended;
} timing;

uint64_t now(void);

/* Finish the request even if this fails. */
triton_error *request_open(request *self, const instance *owner, triton_request *handle);

/* True if their inputs differ along the first axis at most. */
bool requests_agree(const request *a, const request *b);

/* An input's bytes may lie in several pieces, each in memory of any kind. */
triton_error *request_piece(const request *self, size_t input, uint32_t index, place *piece,
                            uint64_t *bytes);

/* Adds an output to the response, and gives the memory that Triton chose for it. */
triton_error *request_add_output(request *self, size_t output, snug_shape shape, size_t bytes,
                                 place *memory);

/* Counts the request, sends its response or its error, and releases it. */
void request_finish(request *self, const timing *times);

#endif
