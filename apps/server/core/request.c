/* Checks a request against its model's signature, a step at a time. */
#include "core/request.h"

#include <stdlib.h>
#include <string.h>

infer_request *open_request(const signature *form) {
    size_t count = form->inputs.count;
    infer_request *request = calloc(1, sizeof *request);
    if (!obtained(request)) {
        return NULL;
    }
    request->form = form;
    request->inputs = calloc(count + 1, sizeof *request->inputs);
    request->bound = calloc(count + 1, sizeof *request->bound);
    request->outputs =
        calloc(form->outputs.count + form->derived.count + 1, sizeof *request->outputs);
    if (!obtained(request->inputs) || !obtained(request->bound) || !obtained(request->outputs)) {
        release_request(request);
        return NULL;
    }
    for (; request->input_count < count; request->input_count++) {
        request->inputs[request->input_count].source = &form->inputs.items[request->input_count];
    }
    request->work.counted_rows = 1;
    request->work.member.inputs = request->bound;
    return request;
}

static void drop_pictures(request_input *input) {
    for (size_t i = 0; i < input->picture_count; i++) {
        if (input->pictures[i].tensor.holder != NULL) {
            free_piece(&input->pictures[i].tensor);
        }
        buffer_release(&input->pictures[i].memory);
    }
    free(input->pictures);
    free(input->pieces);
}

void drop_inputs(infer_request *request) {
    for (; request->input_count > 0; request->input_count--) {
        request_input *input = &request->inputs[request->input_count - 1];
        buffer_release(&input->owned);
        release_region_part(&input->region);
        drop_pictures(input);
    }
}

void release_request(infer_request *request) {
    if (request == NULL) {
        return;
    }
    drop_inputs(request);
    for (size_t i = 0; i < request->output_count; i++) {
        buffer_release(&request->outputs[i].owned);
        release_region_part(&request->outputs[i].region);
    }
    for (size_t i = 0; i < request->inner_count; i++) {
        release_request(request->inner[i]);
    }
    free(request->inner);
    release_results(request->work.member.outcome);
    buffer_release(&request->id);
    free(request->inputs);
    free(request->bound);
    free(request->outputs);
    free(request);
}

static bool reject_unknown_port(const ports *list, const char *kind, const char *name) {
    buffer names = {0};
    for (size_t i = 0; i < list->count; i++) {
        buffer_print(&names, "%s'%s'", i > 0 ? ", " : "", list->items[i].name);
    }
    record_problem(PROBLEM_INVALID, "the model has no %s '%.200s': expected %s", kind, name,
                   names.size > 0 ? buffer_text(&names) : "none");
    buffer_release(&names);
    return false;
}

/* ---- Inputs ---- */

bool find_request_input(infer_request *request, const char *name, request_input **input) {
    const ports *list = &request->form->inputs;
    const port *found = port_named(list, name);
    TRY(found != NULL || reject_unknown_port(list, "input", name));
    *input = &request->inputs[found - list->items];
    return (*input)->tensor.dtype == SNUG_DTYPE_NONE ||
           reject("input '%s': it is given twice", name);
}

bool set_input_type(request_input *input, const char *datatype) {
    input->tensor.dtype = datatype_named(datatype);
    input->holds_files = input->tensor.dtype == DTYPE_BYTES && input->source->picture != NULL;
    return input->tensor.dtype == input->source->dtype || input->holds_files ||
           reject("the datatype is '%.40s', but the model takes %s", datatype,
                  datatype_name(input->source->dtype));
}

bool set_input_shape(request_input *input, const snug_shape *shape) {
    const snug_shape *wanted = &input->source->shape;
    size_t count;
    for (int axis = 0; axis < shape->rank; axis++) {
        TRY(shape->dims[axis] >= 0 ||
            reject("axis %d of the shape must be a whole number, zero or more", axis));
    }
    TRY(count_elements(shape, &count));
    input->tensor.shape = *shape;
    if (input->holds_files) {
        return shape->rank == 1 || (shape->rank == 2 && shape->dims[1] == 1) ||
               reject("the shape is %s, but pictures come as [n] or [n,1]",
                      spell_shape(shape).text);
    }
    /* Triton has no shape without axes, so its clients send a scalar as [1]. */
    if (wanted->rank == 0 && shape->rank == 1 && count == 1) {
        input->tensor.shape.rank = 0;
    }
    return shapes_agree(&input->tensor.shape, wanted) ||
           reject("the shape is %s, but the model takes %s", spell_shape(shape).text,
                  spell_shape(wanted).text);
}

bool lend_input(request_input *input, span bytes, const char *measure) {
    const snug_tensor *tensor = &input->tensor;
    input->bytes = (piece){.data = (char *)bytes.start, .bytes = bytes.size};
    return tensor->dtype == DTYPE_BYTES || bytes.size == bytes_of(tensor) ||
           reject("%s is %zu, but the shape %s of %s needs %zu bytes", measure, bytes.size,
                  spell_shape(&tensor->shape).text, datatype_name(tensor->dtype), bytes_of(tensor));
}

bool reserve_input(request_input *input) {
    TRY(input->tensor.dtype != DTYPE_BYTES ||
        reject("BYTES must come in binary form, since they hold files"));
    TRY(buffer_reserve(&input->owned, bytes_of(&input->tensor)));
    input->tensor.data = input->owned.data;
    input->bytes = (piece){.data = input->owned.data, .bytes = bytes_of(&input->tensor)};
    return true;
}

static bool check_batch(infer_request *request, size_t place) {
    const signature *form = request->form;
    const snug_shape *shape = &request->inputs[place].tensor.shape;
    TRY(shape->rank > 0 || reject("it has no batch axis"));
    long long rows = shape->dims[0];
    TRY(!form->limits_batch || rows <= form->max_batch_size ||
        reject("the batch has %lld rows, but max_batch_size is %lld", rows,
               (long long)form->max_batch_size));
    TRY(!form->limits_batch || place == 0 || rows == request->work.counted_rows ||
        reject("the batch has %lld rows, but %lld in input '%s'", rows,
               (long long)request->work.counted_rows, form->inputs.items[0].name));
    request->work.counted_rows = rows;
    return true;
}

static bool check_input(infer_request *request, size_t place) {
    const request_input *input = &request->inputs[place];
    const port *source = input->source;
    batch_input *bound = &request->bound[place];
    if (input->tensor.dtype == SNUG_DTYPE_NONE) {
        bound->shape.rank = -1;
        return source->has_default || reject("it is missing");
    }
    TRY(request->form->max_batch_size == 0 || check_batch(request, place));
    *bound = (batch_input){input->tensor.shape, &input->bytes, 1};
    if (input->picture_count > 0) {
        bound->pieces = input->pieces;
        bound->piece_count = input->picture_count;
    }
    return source->reshape.rank < 0 ||
           convert_shape(&source->shape, &source->reshape, &bound->shape);
}

bool check_request(infer_request *request) {
    for (size_t i = 0; i < request->input_count; i++) {
        TRY(check_input(request, i) || reject_in("input", request->inputs[i].source->name));
    }
    return true;
}

/* ---- Outputs ---- */

bool want_output(infer_request *request, const char *name, request_output **output) {
    const port *found = output_named(request->form, name);
    TRY(found != NULL || reject_unknown_port(&request->form->outputs, "output", name));
    for (size_t i = 0; i < request->output_count; i++) {
        TRY(request->outputs[i].source != found ||
            reject("output '%s': it is asked for twice", name));
    }
    *output = &request->outputs[request->output_count++];
    (*output)->source = found;
    return true;
}

void want_all_outputs(infer_request *request) {
    const ports *list = &request->form->outputs;
    for (request->output_count = 0; request->output_count < list->count; request->output_count++) {
        request->outputs[request->output_count].source = &list->items[request->output_count];
    }
}

bool bring_to_host(piece *bytes, buffer *owned) {
    if (bytes->holder == NULL) {
        return true;
    }
    TRY(buffer_reserve(owned, bytes->bytes));
    piece source = *bytes;
    *bytes = (piece){.data = owned->data, .bytes = source.bytes};
    return copy_piece(*bytes, source);
}

/* ---- BYTES ---- */

bool take_element(span *rest, span *element) {
    uint32_t length = 0;
    TRY(rest->size >= sizeof length || reject("the bytes end before an element's length"));
    memcpy(&length, rest->start, sizeof length);
    size_t left = rest->size - sizeof length;
    TRY(length <= left ||
        reject("an element's length is %u, but only %zu bytes follow it", length, left));
    *element = (span){rest->start + sizeof length, length};
    *rest = (span){element->start + length, left - length};
    return true;
}

void add_element(buffer *target, span element) {
    uint32_t length = (uint32_t)element.size;
    buffer_add(target, &length, sizeof length);
    buffer_add(target, element.start, element.size);
}
