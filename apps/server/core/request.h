/* An inference request and its answer, whichever transport carries them.
 *
 * A transport opens a request, describes each input and gives it its bytes, names the outputs that
 * it wants, and has the request checked. Once it has run (inference.h), the outputs hold the
 * answer. */
#pragma once

#include <limits.h>

#include "core/queue.h"
#include "core/regions.h"
#include "support/protocol.h"

/* Room for any model's name: escaping can make four characters of each byte of a file's. */
#define CLIENT_NAME_SIZE (4 * NAME_MAX + 1)

/* One of the files that an input came as, once it is a tensor. */
typedef struct decoded_picture {
    piece tensor;    /* owned, if it is on a device */
    buffer memory;   /* holds it otherwise */
    float scale[2];  /* along x and y: a place in the tensor is one in the picture times this, */
    float offset[2]; /* plus this */
} decoded_picture;

typedef struct request_input {
    const port *source;
    snug_tensor tensor; /* the type and shape; no type until the input is given */
    piece bytes;
    buffer owned; /* holds the bytes, unless they lie in the transport's message */
    region_part region;

    bool holds_files; /* pictures, which are not decoded yet */
    decoded_picture *pictures;
    piece *pieces; /* the tensor of each, which then stand for `bytes` */
    size_t picture_count;
} request_input;

typedef struct request_output {
    const port *source;
    bool is_binary;     /* for HTTP, which has a form in JSON too */
    size_t classes;     /* above 0, that many top classes go in place of the tensor */
    region_part region; /* if it has one, the bytes go there and not into the answer */

    snug_tensor tensor; /* the type and shape of the answer */
    piece bytes;        /* as the protocol's binary form has them */
    buffer owned;       /* holds the bytes, unless they lie in the run's results */
} request_output;

typedef struct infer_request {
    const signature *form;
    region_set *regions;
    buffer id;
    bool has_id;
    request_input *inputs; /* in the signature's order */
    batch_input *bound;    /* the same, as the scheduler takes them */
    size_t input_count;
    request_output *outputs;
    size_t output_count;
    job work; /* the transport sets `priority`, `timeout_ns`, `latest` and `from` */

    struct infer_request **inner; /* of an ensemble's steps, while its outputs may lie in them */
    size_t inner_count;
    int depth; /* of ensembles around it */
} infer_request;

/* NULL with a problem. */
infer_request *open_request(const signature *form);

/* Accepts NULL. The signature may be gone by then. */
void release_request(infer_request *request);

/* Frees what only the run needed, so that a slow client holds no more than its answer. */
void drop_inputs(infer_request *request);

/* Refuses an input that has been given already. */
bool find_request_input(infer_request *request, const char *name, request_input **input);

/* An input's type comes first, then its shape, and then one of the two ways to give it bytes. */
bool set_input_type(request_input *input, const char *datatype);
bool set_input_shape(request_input *input, const snug_shape *shape);

/* Borrows the bytes. `measure` is the transport's word for their size. */
bool lend_input(request_input *input, span bytes, const char *measure);

/* Gives the input's tensor data of its own, for the transport to fill. */
bool reserve_input(request_input *input);

/* Refuses an output that has been asked for already. */
bool want_output(infer_request *request, const char *name, request_output **output);
void want_all_outputs(infer_request *request);

/* Checks the inputs together, and gives them the engine's shapes. */
bool check_request(infer_request *request);

/* Copies bytes that are on a GPU into `owned`, which must be empty, and points at them there. */
bool bring_to_host(piece *bytes, buffer *owned);

/* Takes the next element off the front of a BYTES tensor, in which a length precedes each. */
bool take_element(span *rest, span *element);
void add_element(buffer *target, span element);
