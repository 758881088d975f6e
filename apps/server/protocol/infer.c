/* Reads a request, has it run, writes the response and counts it. */
#include "protocol/infer.h"

#include "base/clock.h"
#include "base/tensors.h"
#include "protocol/classes.h"
#include "protocol/numbers.h"

static bool write_output(const wanted_output *wanted, const job *done, bool has_batch,
                         reply *answer) {
    const port *output = wanted->source;
    buffer *text = &answer->text;
    snug_tensor tensor = job_output(done, output);
    TRY(output->reshape.rank < 0 || convert_shape(&output->reshape, &output->shape, &tensor.shape));
    snug_shape shape = tensor.shape;
    span bytes = {tensor.data, bytes_of(&tensor)};

    buffer_print(text, "{\"name\":");
    buffer_escape(text, output->name, ESCAPE_JSON);
    buffer_print(text, ",\"datatype\":\"%s\",%s",
                 wanted->classes > 0 ? "BYTES" : datatype_name(tensor.dtype),
                 wanted->is_binary ? "" : "\"data\":");
    if (wanted->classes > 0) {
        size_t before = answer->classes.size;
        TRY(write_classes(wanted, &tensor, has_batch, wanted->is_binary ? &answer->classes : text,
                          &shape));
        bytes = (span){NULL, answer->classes.size - before};
    } else if (!wanted->is_binary) {
        write_elements(&tensor, text);
    }
    if (wanted->is_binary) {
        buffer_print(text, "\"parameters\":{\"binary_data_size\":%zu}", bytes.size);
        buffer_add(&answer->tail, &bytes, sizeof bytes);
    }
    buffer_print(text, ",\"shape\":%s}", spell_shape(&shape).text);
    return !text->failed && !answer->tail.failed;
}

/* The classes' buffer moves as it grows, so their spans get addresses last. */
static void locate_classes(reply *answer) {
    span *parts = (span *)answer->tail.data;
    const char *next = buffer_text(&answer->classes);
    for (size_t i = 0; i + 1 < count_parts(answer); i++) {
        if (parts[i].start == NULL) {
            parts[i].start = next;
            next += parts[i].size;
        }
    }
}

static bool write_response(const char *name, const model_version *version,
                           const infer_request *request, const job *done, reply *answer) {
    buffer *text = &answer->text;
    buffer_print(text, "{\"model_name\":");
    buffer_escape(text, name, ESCAPE_JSON);
    buffer_print(text, ",\"model_version\":\"%lld\"", (long long)version->number);
    if (request->id != NULL) {
        buffer_print(text, ",\"id\":");
        buffer_escape(text, request->id, ESCAPE_JSON);
    }
    buffer_print(text, ",\"outputs\":[");
    for (size_t i = 0; i < request->output_count; i++) {
        const wanted_output *wanted = &request->outputs[i];
        buffer_add(text, ",", i > 0);
        TRY(write_output(wanted, done, version->form.max_batch_size > 0, answer) ||
            reject_in("output", wanted->source->name));
    }
    buffer_print(text, "]}");
    locate_classes(answer);
    return !text->failed;
}

bool infer(const call *asked, reply *answer) {
    model_version *version = asked->of_version;
    int64_t start = now_ns();
    infer_request request;
    job work = {.from = asked->from};
    bool done = read_request(&version->form, asked->body, asked->json_length, &request);
    if (done) {
        work.inputs = request.inputs;
        work.rows = request.rows;
        work.timeout_ns = duration_ns((double)request.timeout_us, NS_PER_US);
        done = schedule(&version->queue, &work);
        answer->owner = work.outcome;
    }
    int64_t ran = now_ns();
    done = done && write_response(asked->served->name, version, &request, &work, answer);
    int64_t end = now_ns();
    if (done) {
        work.phase_ns[PHASE_OUTPUT] = end - ran;
        count_success(version->queue.counters, request.rows, end - start, work.phase_ns);
    } else {
        count_failure(version->queue.counters, end - start);
    }
    release_request(&request);
    return done;
}
