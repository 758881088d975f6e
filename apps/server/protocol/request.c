/* Turns a body of JSON, binary tensors or raw bytes into the engine's inputs. */
#include "protocol/request.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/tensors.h"
#include "protocol/numbers.h"

bool parse_length(const char *text, size_t *length) {
    TRY(text != NULL && *text >= '0' && *text <= '9');
    char *end;
    errno = 0;
    *length = strtoull(text, &end, 10);
    return errno == 0 && end[strspn(end, " \t")] == '\0';
}

static bool require_member(const json_t *object, const char *name, json_type type,
                           const json_t **member) {
    return get_member(object, name, type, member) &&
           (*member != NULL || reject("\"%s\" is missing", name));
}

static bool find_port(const ports *list, const char *kind, const json_t *item, const port **found) {
    const json_t *name;
    TRY(json_is_object(item) || reject("each %s must be an object", kind));
    TRY(require_member(item, "name", JSON_STRING, &name) ||
        reject("an %s's %s", kind, latest_problem()->cause));
    *found = port_named(list, json_string_value(name));
    if (*found == NULL) {
        buffer names = {0};
        for (size_t i = 0; i < list->count; i++) {
            buffer_print(&names, "%s'%s'", i > 0 ? ", " : "", list->items[i].name);
        }
        record_problem(HTTP_BAD_REQUEST, "the model has no %s '%.200s': expected %s", kind,
                       json_string_value(name), names.size > 0 ? buffer_text(&names) : "none");
        buffer_release(&names);
    }
    return *found != NULL;
}

static bool get_parameters(const json_t *item, const json_t **parameters) {
    return get_member(item, "parameters", JSON_OBJECT, parameters) &&
           (json_object_get(*parameters, "shared_memory_region") == NULL ||
            reject("shared memory is not supported: send tensors in the body"));
}

static bool read_shape(const json_t *item, snug_shape *shape) {
    const json_t *sizes;
    TRY(require_member(item, "shape", JSON_ARRAY, &sizes));
    TRY(json_array_size(sizes) <= SNUG_MAX_RANK ||
        reject("the shape has more than %d axes", SNUG_MAX_RANK));
    shape->rank = (int32_t)json_array_size(sizes);
    for (int axis = 0; axis < shape->rank; axis++) {
        const json_t *size = json_array_get(sizes, (size_t)axis);
        shape->dims[axis] = json_is_integer(size) ? json_integer_value(size) : -1;
        TRY(shape->dims[axis] >= 0 ||
            reject("axis %d of the shape must be a whole number, zero or more", axis));
    }
    return true;
}

/* Kernels count on a boolean being 0 or 1. */
static bool use_bytes(const char *bytes, snug_tensor *tensor, buffer *decoded) {
    tensor->data = (void *)bytes;
    if (tensor->dtype == SNUG_BOOL) {
        size_t size = bytes_of(tensor);
        TRY(buffer_reserve(decoded, size));
        for (size_t i = 0; i < size; i++) {
            decoded->data[i] = (char)(bytes[i] != 0);
        }
        tensor->data = decoded->data;
    }
    return true;
}

static bool take_binary(size_t size, span *binary, snug_tensor *tensor, buffer *decoded) {
    TRY(size == bytes_of(tensor) ||
        reject("binary_data_size is %zu, but the shape %s of %s needs %zu bytes", size,
               spell_shape(&tensor->shape).text, datatype_name(tensor->dtype), bytes_of(tensor)));
    TRY(size <= binary->size ||
        reject("binary_data_size is %zu, but only %zu bytes are left after the JSON, whose length "
               "Inference-Header-Content-Length gives",
               size, binary->size));
    TRY(use_bytes(binary->start, tensor, decoded));
    *binary = (span){binary->start + size, binary->size - size};
    return true;
}

static bool take_listed(span list, size_t count, snug_tensor *tensor, buffer *decoded) {
    TRY(count <= list.size || reject("the data has fewer than the %zu elements of the shape %s",
                                     count, spell_shape(&tensor->shape).text));
    TRY(buffer_reserve(decoded, bytes_of(tensor)));
    tensor->data = decoded->data;
    return read_elements(list, tensor);
}

static bool read_input(const json_t *item, const port *input, size_t place, span *binary,
                       infer_request *request) {
    snug_tensor *tensor = &request->inputs[place];
    TRY(tensor->dtype == SNUG_DTYPE_NONE || reject("it is given twice"));
    const json_t *type;
    TRY(require_member(item, "datatype", JSON_STRING, &type));
    tensor->dtype = datatype_named(json_string_value(type));
    TRY(tensor->dtype == input->dtype ||
        reject("the datatype is '%.40s', but the model takes %s", json_string_value(type),
               datatype_name(input->dtype)));
    size_t count;
    TRY(read_shape(item, &tensor->shape) && count_elements(&tensor->shape, &count));
    TRY(shapes_agree(&tensor->shape, &input->shape) ||
        reject("the shape is %s, but the model takes %s", spell_shape(&tensor->shape).text,
               spell_shape(&input->shape).text));

    const json_t *parameters;
    const json_t *size;
    const json_t *data;
    TRY(get_parameters(item, &parameters) &&
        get_member(parameters, "binary_data_size", JSON_INTEGER, &size) &&
        get_member(item, "data", JSON_INTEGER, &data));
    TRY((size != NULL) != (data != NULL) ||
        reject("expected either \"data\" or the parameter binary_data_size"));
    buffer *decoded = &request->decoded[place];
    return size != NULL ? take_binary((size_t)json_integer_value(size), binary, tensor, decoded)
                        : take_listed(lifted_data(&request->json, data), count, tensor, decoded);
}

static bool read_inputs(const signature *form, span binary, infer_request *request) {
    const json_t *list;
    TRY(require_member(request->json.root, "inputs", JSON_ARRAY, &list));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        const port *input;
        TRY(find_port(&form->inputs, "input", item, &input));
        TRY(read_input(item, input, (size_t)(input - form->inputs.items), &binary, request) ||
            reject_in("input", input->name));
    }
    return binary.size == 0 ||
           reject("the body has %zu bytes more than its inputs' binary_data_size", binary.size);
}

static void want_all_outputs(const signature *form, bool is_binary, infer_request *request) {
    for (size_t i = 0; i < form->outputs.count; i++) {
        request->outputs[i] = (wanted_output){&form->outputs.items[i], is_binary, 0};
    }
    request->output_count = form->outputs.count;
}

static bool read_output(const json_t *item, wanted_output wanted, infer_request *request) {
    for (size_t i = 0; i < request->output_count; i++) {
        TRY(request->outputs[i].source != wanted.source || reject("it is asked for twice"));
    }
    const json_t *parameters;
    const json_t *binary;
    const json_t *classes;
    TRY(get_parameters(item, &parameters) &&
        get_member(parameters, "binary_data", JSON_TRUE, &binary) &&
        get_member(parameters, "classification", JSON_INTEGER, &classes));
    wanted.is_binary = binary != NULL ? json_is_true(binary) : wanted.is_binary;
    wanted.classes = (size_t)json_integer_value(classes);
    request->outputs[request->output_count++] = wanted;
    return true;
}

static bool read_wishes(const signature *form, infer_request *request) {
    const json_t *root = request->json.root;
    const json_t *id;
    const json_t *parameters;
    const json_t *binary;
    const json_t *timeout;
    const json_t *list;
    TRY(get_member(root, "id", JSON_STRING, &id) && get_parameters(root, &parameters) &&
        get_member(parameters, "binary_data_output", JSON_TRUE, &binary) &&
        get_member(parameters, "timeout", JSON_INTEGER, &timeout) &&
        get_member(root, "outputs", JSON_ARRAY, &list));
    request->id = json_string_value(id);
    request->timeout_us = json_integer_value(timeout);
    if (json_array_size(list) == 0) {
        want_all_outputs(form, json_is_true(binary), request);
    }
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        wanted_output wanted = {.is_binary = json_is_true(binary)};
        TRY(find_port(&form->outputs, "output", item, &wanted.source));
        TRY(read_output(item, wanted, request) || reject_in("output", wanted.source->name));
    }
    return true;
}

/* The body is one row of the only input, and its length decides the one size that may vary. */
static bool read_raw(const signature *form, span body, infer_request *request) {
    TRY(form->inputs.count == 1 ||
        reject("a raw body needs a model with one input, and this has %zu", form->inputs.count));
    const port *input = form->inputs.items;
    snug_tensor *tensor = request->inputs;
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
    want_all_outputs(form, true, request);
    return use_bytes(body.start, tensor, request->decoded);
}

static bool read_json(span text, bool has_length, envelope *json) {
    static const char mark[] = "\"binary_data_size\"";
    TRY(text.size > 0 || reject("the body is empty: expected JSON"));
    if (read_envelope(text, json)) {
        return true;
    }
    return !has_length && memmem(text.start, text.size, mark, strlen(mark)) != NULL &&
           reject("%s; binary tensors need the header Inference-Header-Content-Length",
                  latest_problem()->cause);
}

static bool check_batch(const signature *form, size_t place, infer_request *request) {
    const snug_shape *shape = &request->inputs[place].shape;
    TRY(shape->rank > 0 || reject("it has no batch axis"));
    long long rows = shape->dims[0];
    TRY(!form->limits_batch || rows <= form->max_batch_size ||
        reject("the batch has %lld rows, but max_batch_size is %lld", rows,
               (long long)form->max_batch_size));
    TRY(!form->limits_batch || place == 0 || rows == request->rows ||
        reject("the batch has %lld rows, but %lld in input '%s'", rows, (long long)request->rows,
               form->inputs.items[0].name));
    request->rows = rows;
    return true;
}

static bool finish_input(const signature *form, size_t place, infer_request *request) {
    const port *input = &form->inputs.items[place];
    snug_tensor *tensor = &request->inputs[place];
    TRY(tensor->dtype != SNUG_DTYPE_NONE || reject("it is missing"));
    TRY(form->max_batch_size == 0 || check_batch(form, place, request));
    return input->reshape.rank < 0 || convert_shape(&input->shape, &input->reshape, &tensor->shape);
}

bool read_request(const signature *form, span body, const char *json_length,
                  infer_request *request) {
    size_t count = form->inputs.count;
    *request = (infer_request){.inputs = calloc(count + 1, sizeof *request->inputs),
                               .decoded = calloc(count + 1, sizeof *request->decoded),
                               .outputs = calloc(form->outputs.count + 1, sizeof *request->outputs),
                               .rows = 1};
    TRY(obtained(request->inputs) && obtained(request->decoded) && obtained(request->outputs));
    request->input_count = count;
    size_t length = body.size;
    TRY(json_length == NULL || (parse_length(json_length, &length) && length <= body.size) ||
        reject("Inference-Header-Content-Length is '%.40s': expected 0 to %zu, the body's length",
               json_length, body.size));
    if (json_length != NULL && length == 0) {
        TRY(read_raw(form, body, request));
    } else {
        TRY(read_json((span){body.start, length}, json_length != NULL, &request->json) &&
            read_inputs(form, (span){body.start + length, body.size - length}, request) &&
            read_wishes(form, request));
    }
    for (size_t i = 0; i < count; i++) {
        TRY(finish_input(form, i, request) || reject_in("input", form->inputs.items[i].name));
    }
    return true;
}

void release_request(infer_request *request) {
    for (size_t i = 0; i < request->input_count; i++) {
        buffer_release(&request->decoded[i]);
    }
    free(request->inputs);
    free(request->decoded);
    free(request->outputs);
    release_envelope(&request->json);
}
