/* Turns a body of JSON, binary tensors or raw bytes into a request. */
#include "http/decode.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/members.h"
#include "core/parameters.h"
#include "http/numbers.h"
#include "support/picture/picture.h"

bool parse_length(const char *text, size_t *length) {
    TRY(text != NULL && *text >= '0' && *text <= '9');
    char *end;
    errno = 0;
    *length = strtoull(text, &end, 10);
    return errno == 0 && end[strspn(end, " \t")] == '\0';
}

static bool read_name(const json_t *item, const char *kind, const char **name) {
    const json_t *member;
    TRY(json_is_object(item) || reject("each %s must be an object", kind));
    TRY(require_member(item, "name", JSON_STRING, &member) ||
        reject("an %s's %s", kind, latest_problem()->cause));
    *name = json_string_value(member);
    return true;
}

static bool get_parameters(const json_t *item, const json_t **parameters) {
    return get_member(item, "parameters", JSON_OBJECT, parameters);
}

static bool take_binary(size_t size, span *binary, request_input *input) {
    TRY(lend_input(input, (span){binary->start, size}, "binary_data_size"));
    TRY(size <= binary->size ||
        reject("binary_data_size is %zu, but only %zu bytes are left after the JSON, whose length "
               "Inference-Header-Content-Length gives",
               size, binary->size));
    *binary = (span){binary->start + size, binary->size - size};
    return true;
}

static bool take_listed(span list, request_input *input) {
    const snug_shape *shape = &input->tensor.shape;
    size_t count;
    TRY(count_elements(shape, &count));
    TRY(count <= list.size || reject("the data has fewer than the %zu elements of the shape %s",
                                     count, spell_shape(shape).text));
    return reserve_input(input) && read_elements(list, &input->tensor);
}

static bool read_input(const envelope *json, const json_t *item, span *binary,
                       infer_request *request, request_input *input) {
    const json_t *type;
    snug_shape shape;
    TRY(require_member(item, "datatype", JSON_STRING, &type) &&
        set_input_type(input, json_string_value(type)) && read_shape(item, &shape) &&
        set_input_shape(input, &shape));
    const json_t *parameters;
    const json_t *size;
    const json_t *data;
    TRY(get_parameters(item, &parameters) &&
        get_member(parameters, "binary_data_size", JSON_INTEGER, &size) &&
        get_member(item, "data", JSON_INTEGER, &data) &&
        read_input_parameters(parameters, request, input));
    if (input->region.owner != NULL) {
        return (size == NULL && data == NULL) || reject("it has both data and shared memory");
    }
    TRY((size != NULL) != (data != NULL) ||
        reject("expected either \"data\" or the parameter binary_data_size"));
    return size != NULL ? take_binary((size_t)json_integer_value(size), binary, input)
                        : take_listed(lifted_data(json, data), input);
}

static bool read_inputs(const envelope *json, span binary, infer_request *request) {
    const json_t *list;
    TRY(require_member(json->root, "inputs", JSON_ARRAY, &list));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        const char *name;
        request_input *input;
        TRY(read_name(item, "input", &name) && find_request_input(request, name, &input));
        TRY(read_input(json, item, &binary, request, input) || reject_in("input", name));
    }
    return binary.size == 0 ||
           reject("the body has %zu bytes more than its inputs' binary_data_size", binary.size);
}

static void want_every_output(infer_request *request, bool is_binary) {
    want_all_outputs(request);
    for (size_t i = 0; i < request->output_count; i++) {
        request->outputs[i].is_binary = is_binary;
    }
}

static bool read_output(const json_t *item, bool is_binary, infer_request *request,
                        request_output *output) {
    const json_t *parameters;
    const json_t *binary;
    TRY(get_parameters(item, &parameters) &&
        get_member(parameters, "binary_data", JSON_TRUE, &binary) &&
        read_output_parameters(parameters, request, output));
    output->is_binary = binary != NULL ? json_is_true(binary) : is_binary;
    return true;
}

static bool read_outputs(const json_t *list, bool is_binary, infer_request *request) {
    if (json_array_size(list) == 0) {
        want_every_output(request, is_binary);
    }
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        const char *name;
        request_output *output;
        TRY(read_name(item, "output", &name) && want_output(request, name, &output));
        TRY(read_output(item, is_binary, request, output) || reject_in("output", name));
    }
    return true;
}

static bool read_wishes(const json_t *root, infer_request *request) {
    const json_t *id;
    const json_t *parameters;
    const json_t *binary;
    const json_t *list;
    TRY(get_member(root, "id", JSON_STRING, &id) && get_parameters(root, &parameters) &&
        get_member(parameters, "binary_data_output", JSON_TRUE, &binary) &&
        read_request_parameters(parameters, request) &&
        get_member(root, "outputs", JSON_ARRAY, &list));
    request->has_id = id != NULL;
    buffer_add(&request->id, json_string_value(id), json_string_length(id));
    return !request->id.failed && read_outputs(list, json_is_true(binary), request);
}

static bool read_raw_file(span body, infer_request *request) {
    request_input *input = request->inputs;
    bool has_rank = input->source->dtype == DTYPE_BYTES && input->source->shape.rank == 2;
    TRY(body.size <= UINT32_MAX || reject_as(PROBLEM_TOO_LARGE, "a file may have at most 4 GiB"));
    add_element(&input->owned, body);
    want_every_output(request, true);
    return !input->owned.failed && set_input_type(input, datatype_name(DTYPE_BYTES)) &&
           set_input_shape(input, &(snug_shape){has_rank ? 2 : 1, {1, 1}}) &&
           lend_input(input, buffer_span(&input->owned), "the body's length");
}

/* The body is one row of the only input, and its length decides the one size that may vary. */
static bool read_raw(span body, infer_request *request) {
    const signature *form = request->form;
    TRY(form->inputs.count == 1 ||
        reject("a raw body needs a model with one input, and this has %zu", form->inputs.count));
    const port *input = form->inputs.items;
    snug_tensor *tensor = &request->inputs->tensor;
    if (input->dtype == DTYPE_BYTES || (input->picture != NULL && is_picture(body))) {
        return read_raw_file(body, request);
    }
    *tensor = (snug_tensor){.dtype = input->dtype, .shape = input->shape};
    int64_t *varying = NULL;
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        int64_t *size = &tensor->shape.dims[axis];
        if (*size < 0 && (axis > 0 || form->max_batch_size == 0)) {
            TRY(varying == NULL || reject("a raw body cannot decide the shape %s of input '%s'",
                                          spell_shape(&input->shape).text, input->name));
            varying = size;
        }
        *size = *size < 0 ? 1 : *size;
    }
    size_t count;
    TRY(count_elements(&tensor->shape, &count));
    if (varying != NULL && count > 0) {
        *varying = (int64_t)(body.size / bytes_of(tensor));
    }
    TRY((tensor->shape.rank >= 0 && bytes_of(tensor) == body.size) ||
        reject("a raw body of %zu bytes does not fit input '%s', which is %s %s", body.size,
               input->name, datatype_name(input->dtype), spell_shape(&input->shape).text));
    want_every_output(request, true);
    return lend_input(request->inputs, body, "the body's length");
}

/* A tensor may begin as a picture does, so this is only for a body that has been refused. */
static bool explain_raw_failure(span body, const signature *form) {
    const port *input = form->inputs.items;
    return form->inputs.count == 1 && input->dtype != DTYPE_BYTES && input->picture == NULL &&
           is_picture(body) &&
           reject("%s; to take pictures, the model's config needs the parameter 'picture:%s'",
                  latest_problem()->cause, input->name);
}

static bool read_json(span text, bool has_length, envelope *json) {
    static const char mark[] = "\"binary_data_size\"";
    TRY(text.size > 0 || reject("the body is empty: expected JSON"));
    TRY(has_length || !is_picture(text) ||
        reject("the body is a picture, which needs the header Inference-Header-Content-Length: 0"));
    if (read_envelope(text, json)) {
        return true;
    }
    return !has_length && memmem(text.start, text.size, mark, strlen(mark)) != NULL &&
           reject("%s; binary tensors need the header Inference-Header-Content-Length",
                  latest_problem()->cause);
}

bool read_request(span body, const char *json_length, infer_request *request) {
    size_t length = body.size;
    TRY(json_length == NULL || (parse_length(json_length, &length) && length <= body.size) ||
        reject("Inference-Header-Content-Length is '%.40s': expected 0 to %zu, the body's length",
               json_length, body.size));
    if (json_length != NULL && length == 0) {
        return read_raw(body, request) || explain_raw_failure(body, request->form);
    }
    envelope json = {0};
    bool valid = read_json((span){body.start, length}, json_length != NULL, &json) &&
                 read_inputs(&json, (span){body.start + length, body.size - length}, request) &&
                 read_wishes(json.root, request);
    release_envelope(&json);
    return valid;
}
