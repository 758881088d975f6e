/* Reads an inference request from its message, and writes the response. */
#include "grpc/tensors.h"

#include <stdio.h>
#include <string.h>

#include "core/parameters.h"
#include "grpc/schema.h"
#include "support/tensor.h"

enum {
    REQUEST_PARAMETERS = 4,
    REQUEST_INPUTS,
    REQUEST_OUTPUTS,
    REQUEST_RAW_INPUTS
};
enum {
    RESPONSE_PARAMETERS = 4,
    RESPONSE_OUTPUTS,
    RESPONSE_RAW_OUTPUTS
};
enum {
    PARAMETER_KEY = 1,
    PARAMETER_VALUE,
    PARAMETER_BOOL = 1
};
enum {
    TENSOR_NAME = 1,
    TENSOR_DATATYPE,
    TENSOR_SHAPE,
    TENSOR_PARAMETERS,
    TENSOR_CONTENTS,
    WANTED_PARAMETERS = 2
};

/* The field of InferTensorContents that holds a type. The 16-bit reals have none. */
static const struct {
    uint64_t number;
    wire_type type;
} contents_fields[] = {
    [SNUG_BOOL] = {1, WIRE_VARINT},
    [SNUG_INT8] = {2, WIRE_VARINT},
    [SNUG_INT16] = {2, WIRE_VARINT},
    [SNUG_INT32] = {2, WIRE_VARINT},
    [SNUG_INT64] = {3, WIRE_VARINT},
    [SNUG_UINT8] = {4, WIRE_VARINT},
    [SNUG_UINT16] = {4, WIRE_VARINT},
    [SNUG_UINT32] = {4, WIRE_VARINT},
    [SNUG_UINT64] = {5, WIRE_VARINT},
    [SNUG_FLOAT32] = {6, WIRE_FIXED32},
    [SNUG_FLOAT64] = {7, WIRE_FIXED64},
    [DTYPE_BYTES] = {8, WIRE_SIZED},
    [SNUG_BFLOAT16] = {0},
};

bool read_name_field(span message, uint64_t number, char *name) {
    span text = find_wire_field(message, number).bytes;
    TRY((text.size < CLIENT_NAME_SIZE && memchr(text.start, 0, text.size) == NULL) ||
        reject("a name has a zero byte, or more than %d bytes", CLIENT_NAME_SIZE - 1));
    *(char *)mempcpy(name, text.start, text.size) = '\0';
    return true;
}

/* ---- Lists of numbers, which may be packed or not ---- */

typedef bool (*number_visitor)(void *user, uint64_t value);

static bool visit_numbers(span message, uint64_t number, wire_type type, number_visitor visit,
                          void *user) {
    FOR_WIRE_FIELDS (next, message) {
        if (next.field.number != number) {
            continue;
        }
        TRY(next.field.type == WIRE_SIZED || next.field.type == type ||
            reject("a list of numbers is malformed"));
        TRY(next.field.type == WIRE_SIZED || visit(user, next.field.value));
        for (span packed = next.field.bytes; packed.size > 0;) {
            uint64_t value;
            TRY(take_wire_number(&packed, type, &value) ||
                reject("a list of numbers is malformed"));
            TRY(visit(user, value));
        }
    }
    return true;
}

static bool add_axis(void *user, uint64_t size) {
    snug_shape *shape = user;
    TRY(shape->rank < SNUG_MAX_RANK || reject("the shape has more than %d axes", SNUG_MAX_RANK));
    shape->dims[shape->rank++] = (int64_t)size;
    return true;
}

typedef struct element_writer {
    const snug_tensor *tensor;
    size_t capacity;
    size_t count;
} element_writer;

static bool add_number(void *user, uint64_t value) {
    element_writer *target = user;
    const snug_tensor *tensor = target->tensor;
    TRY(target->count < target->capacity ||
        reject("the contents have more than the %zu elements of the shape", target->capacity));
    size_t size = snug_dtype_size(tensor->dtype);
    value = tensor->dtype == SNUG_BOOL ? value != 0 : value;
    memcpy((char *)tensor->data + target->count * size, &value, size);
    TRY(get_bits(tensor, target->count) == value ||
        reject("element %zu is %lld, which is not a value that %s can hold", target->count,
               (long long)value, datatype_name(tensor->dtype)));
    target->count++;
    return true;
}

/* ---- Inputs ---- */

static bool read_contents(span contents, request_input *input) {
    snug_dtype dtype = input->tensor.dtype;
    uint64_t number = contents_fields[dtype].number;
    TRY(check_wire_message(contents));
    if (dtype == DTYPE_BYTES) {
        FOR_WIRE_FIELDS (next, contents) {
            if (next.field.number == number) {
                add_element(&input->owned, next.field.bytes);
            }
        }
        return !input->owned.failed && lend_input(input, buffer_span(&input->owned), "its size");
    }
    element_writer target = {&input->tensor, .capacity = element_count(&input->tensor.shape)};
    TRY(number != 0 || target.capacity == 0 ||
        reject("%s must come in raw_input_contents", datatype_name(dtype)));
    TRY(target.capacity > contents.size ||
        (reserve_input(input) &&
         visit_numbers(contents, number, contents_fields[dtype].type, add_number, &target)));
    return target.count == target.capacity ||
           reject("the contents have fewer than the %zu elements of the shape %s", target.capacity,
                  spell_shape(&input->tensor.shape).text);
}

/* Takes the next of the message's raw_input_contents. */
static bool take_raw(span *rest, span *raw) {
    for (wire_field next; take_wire_field(rest, &next);) {
        if (next.number == REQUEST_RAW_INPUTS) {
            *raw = next.bytes;
            return true;
        }
    }
    return false;
}

static bool read_input(span message, span *raw_rest, infer_request *request, request_input *input) {
    char datatype[CLIENT_NAME_SIZE];
    snug_shape shape = {0};
    TRY(read_name_field(message, TENSOR_DATATYPE, datatype) && set_input_type(input, datatype) &&
        visit_numbers(message, TENSOR_SHAPE, WIRE_VARINT, add_axis, &shape) &&
        set_input_shape(input, &shape));
    json_t *parameters;
    bool valid = read_parameters(message, TENSOR_PARAMETERS, &parameters) &&
                 read_input_parameters(parameters, request, input);
    json_decref(parameters);
    if (!valid || input->region.owner != NULL) {
        return valid;
    }
    span contents = find_wire_field(message, TENSOR_CONTENTS).bytes;
    span raw;
    if (!take_raw(raw_rest, &raw)) {
        return read_contents(contents, input);
    }
    TRY(contents.size == 0 || reject("expected either contents or raw_input_contents"));
    return lend_input(input, raw, "the size of its raw_input_contents");
}

static bool add_input(span message, span *raw_rest, infer_request *request) {
    char name[CLIENT_NAME_SIZE];
    request_input *input;
    TRY(check_wire_message(message) && read_name_field(message, TENSOR_NAME, name) &&
        find_request_input(request, name, &input));
    return read_input(message, raw_rest, request, input) || reject_in("input", name);
}

static bool add_output(span message, infer_request *request) {
    char name[CLIENT_NAME_SIZE];
    request_output *output;
    TRY(check_wire_message(message) && read_name_field(message, TENSOR_NAME, name) &&
        want_output(request, name, &output));
    json_t *parameters;
    bool valid = read_parameters(message, WANTED_PARAMETERS, &parameters) &&
                 read_output_parameters(parameters, request, output);
    json_decref(parameters);
    return valid || reject_in("output", name);
}

bool read_infer_request(span message, infer_request *request) {
    span raw_rest = message;
    span surplus;
    FOR_WIRE_FIELDS (next, message) {
        TRY(next.field.number != REQUEST_INPUTS || add_input(next.field.bytes, &raw_rest, request));
        TRY(next.field.number != REQUEST_OUTPUTS || add_output(next.field.bytes, request));
    }
    TRY(!take_raw(&raw_rest, &surplus) || reject("there are more raw_input_contents than inputs"));
    if (request->output_count == 0) {
        want_all_outputs(request);
    }
    span id = find_wire_field(message, INFER_ID).bytes;
    buffer_add(&request->id, id.start, id.size);
    json_t *parameters;
    bool valid = read_parameters(message, REQUEST_PARAMETERS, &parameters) &&
                 read_request_parameters(parameters, request);
    json_decref(parameters);
    return valid && !request->id.failed;
}

/* ---- The response ---- */

void mark_final_response(buffer *response) {
    size_t entry = wire_open(response, RESPONSE_PARAMETERS);
    wire_string(response, PARAMETER_KEY, "triton_final_response");
    size_t value = wire_open(response, PARAMETER_VALUE);
    wire_integer(response, PARAMETER_BOOL, true);
    wire_close(response, value);
    wire_close(response, entry);
}

static void describe_output(const request_output *output, buffer *text) {
    size_t start = wire_open(text, RESPONSE_OUTPUTS);
    wire_string(text, TENSOR_NAME, output->source->name);
    wire_string(text, TENSOR_DATATYPE, datatype_name(output->tensor.dtype));
    for (int axis = 0; axis < output->tensor.shape.rank; axis++) {
        wire_integer(text, TENSOR_SHAPE, output->tensor.shape.dims[axis]);
    }
    wire_close(text, start);
}

/* Clients match these to the outputs by position, so one in shared memory has an empty entry. */
static void add_raw_output(const request_output *output, reply *answer) {
    bool is_sent = output->region.owner == NULL;
    size_t start = answer->joints.size;
    wire_head(&answer->joints, RESPONSE_RAW_OUTPUTS, is_sent ? output->bytes.bytes : 0);
    span parts[] = {{answer->joints.data + start, answer->joints.size - start},
                    {output->bytes.data, is_sent ? output->bytes.bytes : 0}};
    buffer_add(&answer->tail, parts, sizeof parts);
}

bool write_infer_response(const char *model, int64_t version, const infer_request *request,
                          reply *answer) {
    buffer *text = &answer->text;
    char number[sizeof "-9223372036854775808"];
    snprintf(number, sizeof number, "%lld", (long long)version);
    wire_string(text, INFER_MODEL_NAME, model);
    wire_string(text, INFER_MODEL_VERSION, number);
    wire_bytes(text, INFER_ID, request->id.data, request->id.size);
    /* The tail points into the joints, which therefore must not move. */
    TRY(buffer_reserve(&answer->joints, request->output_count * LONGEST_WIRE_HEAD));
    for (size_t i = 0; i < request->output_count; i++) {
        describe_output(&request->outputs[i], text);
        add_raw_output(&request->outputs[i], answer);
    }
    return !text->failed && !answer->tail.failed;
}
