/* Fuzzes the server's request reader. The first byte picks the model, and the second the body's
 * form. What is accepted must fit the model, and its tensors must survive a trip through JSON. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "exercise.h"
#include "http/decode.h"
#include "http/numbers.h"
#include "libfuzzer.h"
#include "net/compression.h"
#include "support/host_pool.h"
#include "support/protocol.h"
#include "support/tensor.h"

#define MAX_BODY ((size_t)256 << 10)

enum {
    TYPE_BITS = 0x1F,
    HAS_BATCH = 0x20,
    HAS_SECOND_INPUT = 0x40
};

/* Without IS_RAW, a zero byte ends the JSON and begins the binary tensors. */
enum {
    IS_RAW = 1,
    IS_COMPRESSED = 2
};

static void check_round_trip(const snug_tensor *tensor) {
    buffer text = {0};
    write_elements(tensor, &text);
    snug_tensor again = *tensor;
    again.data = malloc(bytes_of(tensor));
    require(read_elements((span){text.data, text.size}, &again), "written elements to be readable");
    for (size_t i = 0; i < bytes_of(tensor) / snug_dtype_size(tensor->dtype); i++) {
        size_t size = snug_dtype_size(tensor->dtype);
        bool is_true = tensor->dtype == SNUG_BOOL && get_bits(tensor, i) != 0;
        require((is_true && get_bits(&again, i) == 1) ||
                    memcmp((char *)tensor->data + i * size, (char *)again.data + i * size, size) ==
                        0 ||
                    (isnan(get_element(tensor, i)) && isnan(get_element(&again, i))),
                "the same elements back");
    }
    free(again.data);
    buffer_release(&text);
}

static void exercise(const signature *form, span body, bool is_raw) {
    const char *zero = memchr(body.start, 0, body.size);
    char length[32];
    snprintf(length, sizeof length, "%td", is_raw || zero == NULL ? 0 : zero - body.start);
    latest_problem()->kind = PROBLEM_NONE;
    infer_request *request = open_request(form);
    if (read_request(body, is_raw || zero != NULL ? length : NULL, request) &&
        check_request(request)) {
        for (size_t i = 0; i < form->inputs.count; i++) {
            const port *input = &form->inputs.items[i];
            const snug_shape *shape = input->reshape.rank >= 0 ? &input->reshape : &input->shape;
            snug_tensor tensor = {.data = request->bound[i].pieces->data,
                                  .dtype = request->inputs[i].tensor.dtype,
                                  .shape = request->bound[i].shape};
            require(tensor.dtype == input->dtype && shapes_agree(&tensor.shape, shape),
                    "inputs that fit the model");
            check_round_trip(&tensor);
        }
    } else {
        problem_kind kind = latest_problem()->kind;
        require(kind == PROBLEM_INVALID || kind == PROBLEM_TOO_LARGE,
                "a refusal that blames the request");
    }
    release_request(request);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    snug_dtype dtype = size >= 2 ? data[0] & TYPE_BITS : SNUG_DTYPE_NONE;
    if (snug_dtype_size(dtype) == 0) {
        return 0;
    }
    bool has_batch = (data[0] & HAS_BATCH) != 0;
    port inputs[] = {
        {.name = "x", .dtype = dtype, .shape = {has_batch ? 2 : -1, {-1, -1}}, .reshape.rank = -1},
        {.name = "z", .dtype = SNUG_UINT8, .shape = {3, {-1, 1, -1}}, .reshape = {2, {-1, -1}}}};
    port output = {.name = "y", .dtype = dtype};
    signature form = {.inputs = {inputs, (data[0] & HAS_SECOND_INPUT) != 0 ? 2 : 1},
                      .outputs = {&output, 1},
                      .max_batch_size = has_batch ? 4 : 0,
                      .limits_batch = has_batch};
    pool_set_limit(SIZE_MAX);
    span body = {(const char *)data + 2, size - 2};
    buffer plain = {0};
    if ((data[1] & IS_COMPRESSED) == 0) {
        exercise(&form, body, (data[1] & IS_RAW) != 0);
    } else if (expand(body, MAX_BODY, &plain)) {
        exercise(&form, (span){plain.data, plain.size}, (data[1] & IS_RAW) != 0);
    }
    buffer_release(&plain);
    pool_trim(true);
    return 0;
}
