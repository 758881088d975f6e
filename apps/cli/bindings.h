/* The memory behind a request's tensors. */
#ifndef SNUG_CLI_BINDINGS_H
#define SNUG_CLI_BINDINGS_H

#include "model.h"

typedef struct device_buffer {
    void *memory;
    size_t bytes;
} device_buffer;

typedef struct bindings {
    snug_runtime *runtime;
    snug_tensor *on_host; /* every input, read or made up */
    void **made_up;
    device_buffer *inputs;
    device_buffer *outputs;
    const char *refusal; /* why an output got no memory */
} bindings;

/* Fills the tensor as the next does that input. */
void make_up(const snug_tensor *tensor, size_t input);

/* Binds the model's context. `files` has a tensor for each input; one without data is made up:
 * reals in [0, 1) and bytes are noise, and other integers are one, which suits indices and masks.
 * Call `release_bindings` after a failure too. */
bool bind_tensors(const model *loaded, const snug_tensor *files, request asked, bool on_device,
                  bindings *held);
void release_bindings(const model *loaded, const bindings *held);

/* After a failed run, adds why an output got no memory. It is false. */
bool explain_refusal(const bindings *held);

#endif
