/* Carries an inference over HTTP, and writes its response. */
#include "http/infer.h"

#include "core/inference.h"
#include "http/decode.h"
#include "http/numbers.h"
#include "support/unicode.h"

typedef struct http_inference {
    const http_call *asked;
    reply *answer;
} http_inference;

static bool read_body(void *user, infer_request *request) {
    const http_call *asked = ((const http_inference *)user)->asked;
    request->work.from = asked->from;
    return read_request(asked->body, asked->json_length, request);
}

static bool write_strings(span rest, buffer *text) {
    buffer_add(text, "[", 1);
    for (const char *start = rest.start; rest.size > 0 && !text->failed;) {
        buffer_add(text, ",", rest.start != start);
        span element;
        TRY(take_element(&rest, &element));
        buffer string = {0};
        buffer_add(&string, element.start, element.size);
        buffer_escape(text, buffer_text(&string), ESCAPE_JSON);
        text->failed |= string.failed;
        buffer_release(&string);
    }
    buffer_add(text, "]", 1);
    return true;
}

static bool write_output(const request_output *output, reply *answer) {
    buffer *text = &answer->text;
    snug_tensor tensor = output->tensor;
    tensor.data = output->bytes.data;
    span bytes = {output->bytes.data, output->bytes.bytes};
    buffer_print(text, "{\"name\":");
    buffer_escape(text, output->source->name, ESCAPE_JSON);
    buffer_print(text, ",\"datatype\":\"%s\"", datatype_name(tensor.dtype));
    bool is_sent = output->region.owner == NULL;
    if (is_sent && output->is_binary) {
        buffer_print(text, ",\"parameters\":{\"binary_data_size\":%zu}", bytes.size);
        buffer_add(&answer->tail, &bytes, sizeof bytes);
    } else if (is_sent && tensor.dtype == DTYPE_BYTES) {
        buffer_print(text, ",\"data\":");
        TRY(write_strings(bytes, text));
    } else if (is_sent) {
        buffer_print(text, ",\"data\":");
        write_elements(&tensor, text);
    }
    buffer_print(text, ",\"shape\":%s}", spell_shape(&tensor.shape).text);
    return !text->failed && !answer->tail.failed;
}

static bool write_response(void *user, const char *model, int64_t version,
                           const infer_request *request) {
    reply *answer = ((const http_inference *)user)->answer;
    buffer *text = &answer->text;
    buffer_print(text, "{\"model_name\":");
    buffer_escape(text, model, ESCAPE_JSON);
    buffer_print(text, ",\"model_version\":\"%lld\"", (long long)version);
    if (request->has_id) {
        buffer_print(text, ",\"id\":");
        buffer_escape(text, buffer_text(&request->id), ESCAPE_JSON);
    }
    buffer_print(text, ",\"outputs\":[");
    for (size_t i = 0; i < request->output_count; i++) {
        const request_output *output = &request->outputs[i];
        buffer_add(text, ",", i > 0);
        TRY(write_output(output, answer) || reject_in("output", output->source->name));
    }
    buffer_print(text, "]}");
    return !text->failed;
}

bool infer(const http_call *asked, reply *answer) {
    static const transport http = {read_body, write_response};
    const operation_call *call = &asked->call;
    return serve_inference(call->models, call->name, call->version, &http,
                           &(http_inference){asked, answer}, &answer->owner);
}
