/* snug run: files in, files and classes out. */
#include <string.h>

#include "classes.h"
#include "commands.h"
#include "formats/npy.h"
#include "inputs.h"
#include "report.h"
#include "shapes.h"
#include "support/files.h"
#include "support/measure.h"
#include "support/memory.h"
#include "support/text.h"
#include "support/unicode.h"

#define DEFAULT_TOP 5

/* Leaves room within a file name's 255 bytes for an index and the extension. */
#define LONGEST_STEM 224

typedef struct run_result {
    snug_tensor *inputs;
    snug_tensor *outputs;
    double first_ms;
    double median_ms;
    snug_memory memory;
} run_result;

static bool check_all_given(const model *loaded, const snug_tensor *inputs) {
    for (size_t i = 0; i < loaded->info.input_count; i++) {
        const snug_port *input = &loaded->inputs[i];
        TRY(inputs[i].data != NULL ||
            fail("input '%s' is missing: expected --input %s=FILE with %s %s", input->name,
                 input->name, snug_dtype_name(input->dtype), port_shape_text(input)));
    }
    return true;
}

static bool repeat_tuned(const model *loaded, size_t count, run_result *result) {
    request asked = usual_request(loaded);
    for (size_t i = 0; i < loaded->info.input_count; i++) {
        asked.shapes[i].shape = result->inputs[i].shape;
    }
    TRY(tune_request(loaded, asked));
    double *samples = keep(allocate(count, sizeof *samples));
    for (size_t i = 0; i < count; i++) {
        TRY(run_timed(loaded, &samples[i]));
    }
    sort_samples(samples, count);
    result->median_ms = percentile(samples, count, 50);
    return true;
}

static bool run_model(const model *loaded, const options *given, run_result *result) {
    TRY(run_timed(loaded, &result->first_ms));
    TRY(given->runs == 0 || repeat_tuned(loaded, (size_t)given->runs, result));
    result->outputs = keep(allocate(loaded->info.output_count, sizeof *result->outputs));
    for (size_t i = 0; i < loaded->info.output_count; i++) {
        TRY(accepted(snug_context_output(loaded->context, i, &result->outputs[i])));
    }
    return accepted(snug_runtime_memory(loaded->runtime, &result->memory));
}

/* A name that is too long is cut and numbered after "%%", which escaping never produces. */
static const char *output_path(const char *folder, const char *name, size_t index) {
    char *stem = as_file_name(name);
    if (strlen(stem) > LONGEST_STEM) {
        size_t length = LONGEST_STEM;
        while (character_length(stem + length, NULL) == 0) {
            length--;
        }
        stem = format("%.*s%%%%%zu", (int)length, stem, index);
    }
    return format("%s%s%s.npy", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", stem);
}

static bool write_outputs(const model *loaded, const char *folder, const snug_tensor *outputs) {
    TRY(make_folder(folder));
    for (size_t i = 0; i < loaded->info.output_count; i++) {
        const char *path = output_path(folder, loaded->outputs[i].name, i);
        FILE *file;
        TRY(create_file(path, &file));
        write_npy(file, &outputs[i]);
        TRY(finish_file(path, file));
    }
    return true;
}

static const char *tensor_text(const char *name, const snug_tensor *tensor) {
    return format("%s: %s %s", name, snug_dtype_name(tensor->dtype), shape_text(&tensor->shape));
}

static void print_summary(const model *loaded, const options *given, const run_result *result) {
    table summary = begin_summary(loaded);
    for (size_t i = 0; i < loaded->info.input_count; i++) {
        add_row(&summary, "input", tensor_text(loaded->inputs[i].name, &result->inputs[i]));
    }
    for (size_t i = 0; i < loaded->info.output_count; i++) {
        const char *name = loaded->outputs[i].name;
        const char *text = tensor_text(name, &result->outputs[i]);
        if (given->output_dir != NULL) {
            text = format("%s in %s", text, output_path(given->output_dir, name, i));
        }
        add_row(&summary, "output", text);
    }
    const char *time = format("%.2f ms for the first run", result->first_ms);
    if (given->runs > 0) {
        time = format("%s, then %.2f ms (median of %d)", time, result->median_ms, given->runs);
    }
    add_row(&summary, "time", time);
    add_memory_row(&summary, &result->memory);
    print_table(&summary);
}

bool run_command(const model *loaded, const options *given) {
    run_result result = {.memory = SNUG_INIT(snug_memory)};
    label_list labels = {0};
    class_scores scores = {0};
    TRY(given->labels == NULL || read_labels(given->labels, &labels));
    TRY(read_inputs(loaded, given, &result.inputs) && check_all_given(loaded, result.inputs));
    TRY(run_model(loaded, given, &result));
    TRY(given->output_dir == NULL || write_outputs(loaded, given->output_dir, result.outputs));
    TRY(given->labels == NULL || find_scores(loaded, result.outputs, &labels, &scores));
    print_summary(loaded, given, &result);
    print_classes(&scores, given->top > 0 ? (size_t)given->top : DEFAULT_TOP);
    return true;
}
