/* Makes a request of each sample, and runs it past the queue and the statistics. */
#include "core/warmup.h"

#include <stdlib.h>
#include <string.h>

#include "core/pictures.h"
#include "support/tensor.h"

#define MOST_RUNS 10000

/* One entry of model_warmup. */
typedef struct warmup_sample {
    const char *folder;
    size_t most_bytes; /* of a file */
    int64_t rows;
    int64_t runs;
    infer_request *request;
} warmup_sample;

/* Integers are often indices, and zero is the one that any table has. */
static void fill_with_noise(const snug_tensor *tensor) {
    unsigned short seed[3] = {1, 2, 3};
    bool is_byte = tensor->dtype == SNUG_UINT8;
    size_t count = is_real(tensor->dtype) || is_byte ? element_count(&tensor->shape) : 0;
    for (size_t i = 0; i < count; i++) {
        set_element(tensor, i, erand48(seed) * (is_byte ? UINT8_MAX : 1));
    }
}

/* The file holds one row, which the batch repeats. */
static bool fill_from_file(const warmup_sample *sample, const char *name, request_input *input) {
    buffer path = {0};
    buffer row = {0};
    buffer_print(&path, "%s/warmup/%s", sample->folder, name);
    bool valid = buffer_add_file(&row, buffer_text(&path), sample->most_bytes) &&
                 buffer_reserve(&input->owned, row.size * (size_t)sample->rows);
    for (int64_t i = 0; valid && i < sample->rows; i++) {
        buffer_add(&input->owned, row.data, row.size);
    }
    buffer_release(&path);
    buffer_release(&row);
    return (valid && lend_input(input, buffer_span(&input->owned), "its size times the batch")) ||
           reject_in("file", name);
}

static bool read_input(const warmup_sample *sample, const field *message, request_input *input) {
    snug_dtype dtype = input->source->dtype;
    snug_shape shape;
    bool is_zero = false;
    bool is_random = false;
    const char *file = NULL;
    TRY(as_message(message) && read_data_type(message, &dtype) &&
        get_shape(message, "dims", &shape) && get_truth(message, "zero_data", &is_zero) &&
        get_truth(message, "random_data", &is_random) &&
        get_path(message, "input_data_file", "model", &file));
    const signature *form = sample->request->form;
    /* Without a max_batch_size of the config's own, dims may have the batch axis or not. */
    if (form->limits_batch ||
        (form->max_batch_size > 0 && shape.rank != input->source->shape.rank)) {
        TRY(add_batch_axis(&shape));
        shape.dims[0] = sample->rows;
    }
    TRY(set_input_type(input, datatype_name(dtype)) && set_input_shape(input, &shape));
    if (file != NULL) {
        return fill_from_file(sample, file, input);
    }
    TRY(reserve_input(input));
    memset(input->bytes.data, 0, input->bytes.bytes);
    if (is_random) {
        fill_with_noise(&input->tensor);
    }
    return true;
}

static bool read_sample(const field *message, warmup_sample *sample) {
    TRY(get_integer(message, "batch_size", INT32_MAX, &sample->rows) &&
        get_integer(message, "count", MOST_RUNS, &sample->runs));
    sample->rows = sample->rows > 0 && sample->request->form->max_batch_size > 0 ? sample->rows : 1;
    sample->runs = sample->runs > 0 ? sample->runs : 1;
    field_map inputs;
    bool valid = get_map(message, "inputs", &inputs);
    for (size_t i = 0; valid && i < inputs.count; i++) {
        const map_entry *entry = &inputs.items[i];
        request_input *input;
        valid = find_request_input(sample->request, entry->key, &input) &&
                (read_input(sample, entry->value, input) || reject_in("input", entry->key));
    }
    free(inputs.items);
    return valid;
}

/* A request that the budget has no room to tune for may still run, split. */
static bool tune_for(const instance *target, const infer_request *request) {
    snug_named_shape *shapes = calloc(request->input_count + 1, sizeof *shapes);
    TRY(obtained(shapes));
    size_t count = 0;
    for (size_t i = 0; i < request->input_count; i++) {
        if (request->bound[i].shape.rank >= 0) {
            shapes[count++] =
                (snug_named_shape){request->inputs[i].source->engine_name, request->bound[i].shape};
        }
    }
    snug_status status = snug_engine_tune(target->engine, shapes, count);
    free(shapes);
    return status == SNUG_OUT_OF_MEMORY || accepted_on(target->place, status);
}

static bool run_sample(const warmup_sample *sample, scheduler *queue) {
    job *work = &sample->request->work;
    admit_job(queue, work);
    work->deadline = INT64_MAX;
    TRY(decode_pictures(&queue->host->decoders, sample->request) && check_request(sample->request));
    for (size_t i = 0; i < queue->instance_count; i++) {
        for (int64_t run = 0; run < sample->runs && !queue->host->draining; run++) {
            TRY(run_unqueued(queue, &queue->instances[i], work));
        }
        TRY(tune_for(&queue->instances[i], sample->request));
    }
    return true;
}

bool warm_up(const serving_config *config, const char *folder, model_version *version) {
    FOR_FIELDS (message, &config->model.tree, "model_warmup") {
        const char *name = "";
        TRY(as_message(message) && get_text(message, "name", &name));
        warmup_sample sample = {folder, version->queue.host->options->host_memory,
                                .request = open_request(&version->form)};
        bool done = sample.request != NULL && read_sample(message, &sample) &&
                    run_sample(&sample, &version->queue);
        release_request(sample.request);
        TRY(done || reject_in("model_warmup", name));
    }
    return true;
}
