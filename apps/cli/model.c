/* Opens the device and the model, and matches the command line's shapes to its inputs. */
#include "model.h"

#include <string.h>

#include "calibration.h"
#include "progress.h"
#include "shapes.h"
#include "support/measure.h"
#include "support/memory.h"
#include "support/text.h"

bool read_engine_options(const options *given, snug_engine_options *wishes) {
    snug_profile *profiles = keep(allocate(given->profiles.count, sizeof *profiles));
    for (size_t i = 0; i < given->profiles.count; i++) {
        TRY(parse_profile(given->profiles.items[i], &profiles[i]));
    }
    *wishes = given->engine;
    wishes->profiles = given->profiles.count > 0 ? profiles : NULL;
    wishes->profile_count = given->profiles.count;
    wishes->fp32_nodes = given->fp32_nodes.items;
    wishes->fp32_node_count = given->fp32_nodes.count;
    wishes->loop_limit = (uint64_t)given->loop_limit;
    wishes->progress = show_progress;
    return given->calibrate == NULL || list_calibration_files(given, &wishes->calibration);
}

static bool describe_ports(const snug_engine *engine, size_t count,
                           snug_status (*describe)(const snug_engine *, size_t, snug_port *),
                           snug_port **ports) {
    *ports = keep(allocate(count, sizeof **ports));
    for (size_t i = 0; i < count; i++) {
        (*ports)[i].size = sizeof **ports;
        TRY(accepted(describe(engine, i, &(*ports)[i])));
    }
    return true;
}

bool open_device(const options *given, model *loaded) {
    *loaded = (model){.path = given->operand,
                      .device = SNUG_INIT(snug_device_info),
                      .info = SNUG_INIT(snug_engine_info)};
    snug_runtime_options settings = given->runtime;
    settings.warn = show_warning;
    snug_status status = snug_runtime_create(&settings, &loaded->runtime);
    TRY(status != SNUG_INVALID_ARGUMENT || misuse("%s", snug_last_error()));
    return accepted(status) && accepted(snug_runtime_device(loaded->runtime, &loaded->device));
}

bool load_engine(model *loaded, const snug_engine_options *wishes) {
    unload_engine(loaded);
    double start = now_ms();
    begin_progress();
    loaded->load_status = snug_engine_load(loaded->runtime, loaded->path, wishes, &loaded->engine);
    bool was_read = end_calibration(wishes->calibration);
    TRY(end_progress() && was_read);
    TRY(accepted(loaded->load_status) || blame_calibration_file(wishes->calibration));
    loaded->load_ms = now_ms() - start;

    snug_engine *engine = loaded->engine;
    return accepted(snug_engine_describe(engine, &loaded->info)) &&
           describe_ports(engine, loaded->info.input_count, snug_engine_input, &loaded->inputs) &&
           describe_ports(engine, loaded->info.output_count, snug_engine_output,
                          &loaded->outputs) &&
           accepted(snug_context_create(engine, &loaded->context));
}

void unload_engine(model *loaded) {
    snug_context_release(loaded->context);
    snug_engine_release(loaded->engine);
    loaded->context = NULL;
    loaded->engine = NULL;
}

bool open_model(const options *given, model *loaded) {
    *loaded = (model){0};
    snug_engine_options wishes;
    return read_engine_options(given, &wishes) && open_device(given, loaded) &&
           load_engine(loaded, &wishes);
}

void close_model(model *loaded) {
    unload_engine(loaded);
    snug_runtime_release(loaded->runtime);
}

bool find_input(const model *loaded, const char *name, size_t *index) {
    size_t count = loaded->info.input_count;
    for (*index = 0; *index < count; (*index)++) {
        if (name == NULL ? count == 1 : strcmp(name, loaded->inputs[*index].name) == 0) {
            return true;
        }
    }
    const char *names = "none";
    for (size_t i = 0; i < count; i++) {
        names = format("%s%s'%s'", i > 0 ? names : "", i > 0 ? ", " : "", loaded->inputs[i].name);
    }
    if (name == NULL) {
        return fail("the model has %zu inputs: expected NAME=... with one of %s", count, names);
    }
    return fail("the model has no input '%s': expected %s", name, names);
}

bool run_timed(const model *loaded, double *milliseconds) {
    double start = now_ms();
    snug_status status = snug_context_run(loaded->context);
    *milliseconds = now_ms() - start;
    return accepted(status);
}

request default_request(const model *loaded, const snug_profile *profile, bool at_maximum) {
    request asked = {keep(allocate(loaded->info.input_count, sizeof *asked.shapes))};
    for (size_t i = 0; i < loaded->info.input_count; i++) {
        const snug_port *input = &loaded->inputs[i];
        snug_shape shape = input->shape;
        for (int axis = 0; axis < input->shape.rank; axis++) {
            shape.rank = shape.dims[axis] < 0 ? -1 : shape.rank;
        }
        for (size_t j = 0; profile != NULL && j < profile->range_count; j++) {
            if (strcmp(profile->ranges[j].input, input->name) == 0) {
                shape = at_maximum ? profile->ranges[j].max : profile->ranges[j].opt;
            }
        }
        asked.shapes[i] = (snug_named_shape){input->name, shape};
    }
    return asked;
}

request usual_request(const model *loaded) {
    return default_request(loaded, loaded->info.profile_count > 0 ? loaded->info.profiles : NULL,
                           false);
}

static request copy_request(const model *loaded, request original) {
    request copy = {keep(allocate(loaded->info.input_count, sizeof *copy.shapes))};
    memcpy(copy.shapes, original.shapes, loaded->info.input_count * sizeof *copy.shapes);
    return copy;
}

bool read_requests(const model *loaded, const text_list *texts, request **requests, size_t *count) {
    size_t most = 1;
    for (size_t i = 0; i < texts->count; i++) {
        most += strlen(texts->items[i]);
    }
    request *list = keep(allocate(most, sizeof *list));
    /* For each input, how many requests there were when it was last named. */
    size_t *named_in = keep(allocate(loaded->info.input_count, sizeof *named_in));
    list[0] = usual_request(loaded);
    *requests = list;
    *count = 1;
    for (size_t i = 0; i < texts->count; i++) {
        snug_named_shape *items;
        size_t item_count;
        TRY(parse_shapes(texts->items[i], &items, &item_count));
        for (size_t j = 0; j < item_count; j++) {
            size_t input;
            TRY(find_input(loaded, items[j].input, &input));
            if (named_in[input] == *count) {
                list[*count] = copy_request(loaded, list[*count - 1]);
                (*count)++;
            }
            named_in[input] = *count;
            list[*count - 1].shapes[input].shape = items[j].shape;
        }
    }
    return true;
}

/* The size of the first decided axis of this name, or -1. */
static int64_t size_named(const model *loaded, request asked, const char *name) {
    for (size_t i = 0; name != NULL && strcmp(name, "?") != 0 && i < loaded->info.input_count;
         i++) {
        const snug_port *input = &loaded->inputs[i];
        const snug_shape *shape = &asked.shapes[i].shape;
        for (int axis = 0; shape->rank == input->shape.rank && axis < shape->rank; axis++) {
            if (input->dim_names[axis] != NULL && strcmp(input->dim_names[axis], name) == 0) {
                return shape->dims[axis];
            }
        }
    }
    return -1;
}

void follow_named_axes(const model *loaded, request asked) {
    for (size_t i = 0; i < loaded->info.input_count; i++) {
        const snug_port *input = &loaded->inputs[i];
        snug_shape shape = input->shape;
        bool follows = asked.shapes[i].shape.rank < 0;
        for (int axis = 0; follows && axis < shape.rank; axis++) {
            if (shape.dims[axis] < 0) {
                shape.dims[axis] = size_named(loaded, asked, input->dim_names[axis]);
                follows = shape.dims[axis] >= 0;
            }
        }
        if (follows) {
            asked.shapes[i].shape = shape;
        }
    }
}

bool check_decided(const model *loaded, request asked) {
    for (size_t i = 0; i < loaded->info.input_count; i++) {
        const snug_port *input = &loaded->inputs[i];
        TRY(asked.shapes[i].shape.rank >= 0 ||
            fail("input '%s' is %s: give its sizes with --shape %s=AxBx...", input->name,
                 port_shape_text(input), input->name));
    }
    return true;
}

bool tune_request(const model *loaded, request asked) {
    snug_status status = snug_engine_tune(loaded->engine, asked.shapes, loaded->info.input_count);
    return status == SNUG_OUT_OF_MEMORY || accepted(status);
}

const char *request_text(const model *loaded, request asked) {
    const char *text = "no inputs";
    for (size_t i = 0; i < loaded->info.input_count; i++) {
        const snug_shape *shape = &asked.shapes[i].shape;
        text = format("%s%s%s=%s", i > 0 ? text : "", i > 0 ? " " : "", asked.shapes[i].input,
                      shape->rank >= 0 ? shape_text(shape) : "?");
    }
    return text;
}
