/* One request of Triton's, from reading it to releasing it. */
#ifndef SNUG_TRITON_REQUEST_H
#define SNUG_TRITON_REQUEST_H

#include "model.h"
#include "support/batch.h"

typedef struct backend_request {
    batch_member member;
    const backend_instance *instance;
    triton_request *handle; /* NULL once it is finished */
    triton_response *response;
    batch_input *inputs; /* in the signature's order; each owns its list of pieces */
    const port **wanted; /* for each of the engine's outputs, or NULL if it is not asked for */
    int64_t rows;        /* as statistics count them */
} backend_request;

/* Finish the request even if this fails. */
triton_error *request_open(backend_request *self, const backend_instance *owner,
                           triton_request *handle);

/* Adds the engine's output `index` to the response if it is asked for, and points `target` at the
 * memory that Triton chose for it. */
triton_error *request_add_output(backend_request *self, size_t index, snug_shape shape,
                                 piece *target);

/* Counts the request, sends its response or else the error, and releases both. */
void request_finish(backend_request *self, triton_error *error);

#endif
