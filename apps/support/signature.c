/* Reconciles a config with its engine. */
#include "support/signature.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/protocol.h"
#include "support/unicode.h"

#define MAX_LABEL_BYTES ((size_t)64 << 20)

const port *port_named(const ports *list, const char *name) {
    for (size_t i = 0; i < list->count; i++) {
        if (strcmp(list->items[i].name, name) == 0) {
            return &list->items[i];
        }
    }
    return NULL;
}

const port *output_named(const signature *form, const char *name) {
    const port *found = port_named(&form->outputs, name);
    return found != NULL ? found : port_named(&form->derived, name);
}

bool convert_shape(const snug_shape *from, const snug_shape *to, snug_shape *shape) {
    TRY(shapes_agree(from, shape) || reject("the shape is %s, but the config reshapes %s",
                                            spell_shape(shape).text, spell_shape(from).text));
    snug_shape result = *to;
    for (int axis = 0, source = 0; axis < result.rank; axis++) {
        if (result.dims[axis] < 0) {
            while (from->dims[source] >= 0) {
                source++;
            }
            result.dims[axis] = shape->dims[source++];
        }
    }
    *shape = result;
    return true;
}

static int count_varying(const snug_shape *shape) {
    int count = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        count += shape->dims[axis] < 0;
    }
    return count;
}

bool check_reshape(const snug_shape *dims, const snug_shape *reshape) {
    size_t before;
    size_t after;
    TRY(count_elements(dims, &before) && count_elements(reshape, &after));
    return (before == after && count_varying(dims) == count_varying(reshape)) ||
           reject("dims %s and reshape %s differ in size", spell_shape(dims).text,
                  spell_shape(reshape).text);
}

bool add_batch_axis(snug_shape *shape) {
    if (shape->rank >= 0) {
        TRY(shape->rank < SNUG_MAX_RANK || reject("it has more than %d axes", SNUG_MAX_RANK));
        memmove(shape->dims + 1, shape->dims, (size_t)shape->rank++ * sizeof *shape->dims);
        shape->dims[0] = -1;
    }
    return true;
}

static bool configure_shape(const port_config *given, bool has_batch,
                            const mismatch_wording *wording, port *target) {
    snug_shape dims = given->dims;
    snug_shape reshape = given->reshape;
    /* A config has no way to write a scalar but [1]. */
    if (reshape.rank < 0 && dims.rank == 1 && dims.dims[0] == 1 &&
        target->shape.rank == (has_batch ? 1 : 0)) {
        reshape.rank = 0;
    }
    TRY(reshape.rank < 0 || check_reshape(&dims, &reshape));
    TRY(!has_batch || (add_batch_axis(&dims) && add_batch_axis(&reshape)));
    const snug_shape *inner = reshape.rank >= 0 ? &reshape : &dims;
    if (!shapes_agree(inner, &target->shape)) {
        char configured[sizeof(shape_words) + sizeof " with the batch axis"];
        sprintf(configured, "%s%s", spell_shape(inner).text,
                has_batch ? " with the batch axis" : "");
        return reject(wording->shape, configured, spell_shape(&target->shape).text);
    }
    for (int axis = has_batch; reshape.rank < 0 && axis < target->shape.rank; axis++) {
        dims.dims[axis] = dims.dims[axis] >= 0 ? dims.dims[axis] : target->shape.dims[axis];
    }
    target->shape = dims;
    target->reshape = reshape;
    target->has_reshape = given->reshape.rank >= 0;
    return true;
}

static bool configure_port(const port_config *given, int64_t max_batch_size,
                           const mismatch_wording *wording, port *target) {
    const snug_shape *actual = &target->shape;
    bool can_batch = actual->rank < 0 ||
                     (actual->rank > 0 &&
                      (actual->dims[0] < 0 || (actual->dims[0] == 1 && max_batch_size == 1)));
    TRY(max_batch_size <= 0 || can_batch ||
        reject("max_batch_size is %lld, but the model's shape %s has no first axis that varies: "
               "set max_batch_size to 0",
               (long long)max_batch_size, spell_shape(actual).text));
    if (given == NULL) {
        return true;
    }
    TRY(given->dtype != DTYPE_BYTES ||
        reject("data_type is TYPE_STRING: expected a numeric type, such as the model's TYPE_%s",
               datatype_name(target->dtype)));
    TRY(given->dtype == SNUG_DTYPE_NONE || given->dtype == target->dtype ||
        reject(wording->type, datatype_name(given->dtype), datatype_name(target->dtype)));
    target->is_listed = true;
    target->format = given->format;
    target->label_filename = given->label_filename;
    return given->dims.rank < 0 || configure_shape(given, max_batch_size > 0, wording, target);
}

static bool describe_ports(const snug_engine *engine, size_t count,
                           snug_status (*describe)(const snug_engine *, size_t, snug_port *),
                           ports *list) {
    *list = (ports){.items = calloc(count + 1, sizeof *list->items)};
    TRY(obtained(list->items));
    for (size_t i = 0; i < count; i++) {
        snug_port actual = SNUG_INIT(snug_port);
        TRY(accepted(describe(engine, i, &actual)));
        char *name = public_name(actual.name);
        TRY(name != NULL);
        list->items[list->count++] = (port){.name = name,
                                            .engine_name = actual.name,
                                            .index = i,
                                            .dtype = actual.dtype,
                                            .has_default = actual.has_default,
                                            .shape = actual.shape,
                                            .reshape.rank = -1};
    }
    return true;
}

/* Puts the ports that the config lists first, in its order. */
static bool configure_ports(const port_configs *given, const char *kind, int64_t max_batch_size,
                            bool keeps_unlisted, const mismatch_wording *wording, ports *list) {
    for (size_t i = 0; i < given->count; i++) {
        size_t place = i;
        while (place < list->count &&
               strcmp(list->items[place].engine_name, given->items[i].name) != 0) {
            place++;
        }
        TRY(place < list->count || reject(wording->no_port, kind, given->items[i].name));
        port found = list->items[place];
        memmove(&list->items[i + 1], &list->items[i], (place - i) * sizeof found);
        list->items[i] = found;
    }
    while (!keeps_unlisted && list->count > given->count) {
        free(list->items[--list->count].name);
    }
    for (size_t i = 0; i < list->count; i++) {
        TRY(configure_port(i < given->count ? &given->items[i] : NULL, max_batch_size, wording,
                           &list->items[i]) ||
            reject_in(kind, list->items[i].name));
    }
    return true;
}

static void release_ports(ports *list) {
    for (port *item = list->items; list->count > 0; item++, list->count--) {
        while (item->label_count > 0) {
            free(item->labels[--item->label_count]);
        }
        free(item->labels);
        free(item->name);
    }
    free(list->items);
}

/* An optional input that is no initializer is simply required, as nothing could stand in for it. */
static bool list_initializers(const snug_engine *engine, const port_configs *given,
                              const char **names, size_t *count) {
    snug_engine_info info = SNUG_INIT(snug_engine_info);
    ports inputs = {0};
    bool valid = accepted(snug_engine_describe(engine, &info)) &&
                 describe_ports(engine, info.input_count, snug_engine_input, &inputs);
    for (size_t i = 0; valid && i < given->count; i++) {
        if (given->items[i].is_optional && port_named(&inputs, given->items[i].name) == NULL) {
            names[(*count)++] = given->items[i].name;
        }
    }
    release_ports(&inputs);
    return valid;
}

bool load_for_config(snug_runtime *runtime, const char *path, const model_config *config,
                     const snug_engine_options *options, snug_engine **engine) {
    bool has_optional = false;
    for (size_t i = 0; i < config->inputs.count; i++) {
        has_optional |= config->inputs.items[i].is_optional;
    }
    if (!has_optional) {
        return accepted(snug_engine_load(runtime, path, options, engine));
    }
    const char **names = calloc(config->inputs.count, sizeof *names);
    snug_engine_options wishes = *options;
    snug_engine *unbuilt = NULL;
    wishes.deferred = true;
    bool valid = obtained(names) && accepted(snug_engine_load(runtime, path, &wishes, &unbuilt)) &&
                 list_initializers(unbuilt, &config->inputs, names, &wishes.overridable_count);
    snug_engine_release(unbuilt);
    wishes.deferred = options->deferred;
    wishes.overridable = names;
    valid = valid && accepted(snug_engine_load(runtime, path, &wishes, engine));
    free(names);
    return valid;
}

/* Whether the config gives dims, and all of them are one axis short of the model's shapes. */
static bool lacks_batch_axis(const port_configs *given, const ports *actual) {
    for (const port_config *item = given->items; item < given->items + given->count; item++) {
        const port *found = port_named(actual, item->name);
        const snug_shape *dims = item->reshape.rank >= 0 ? &item->reshape : &item->dims;
        TRY(found != NULL && dims->rank >= 0 && found->shape.rank == dims->rank + 1);
    }
    return given->count > 0;
}

bool complete_batching(const snug_engine *engine, int64_t default_batch, model_config *config) {
    if (config->inputs.count > 0 && config->outputs.count > 0) {
        return true;
    }
    snug_engine_info info = SNUG_INIT(snug_engine_info);
    TRY(accepted(snug_engine_describe(engine, &info)));
    bool has_inputs = config->inputs.count > 0;
    ports actual;
    bool valid = has_inputs
                     ? describe_ports(engine, info.input_count, snug_engine_input, &actual)
                     : describe_ports(engine, info.output_count, snug_engine_output, &actual);
    if (valid && config->max_batch_size <= 0 &&
        lacks_batch_axis(has_inputs ? &config->inputs : &config->outputs, &actual)) {
        config->max_batch_size = default_batch;
    }
    release_ports(&actual);
    config->has_dynamic_batching |= config->max_batch_size > 1 && info.splits_batches;
    return valid;
}

bool make_signature(const snug_engine *engine, const model_config *config,
                    const mismatch_wording *wording, signature *made) {
    int64_t batch_size = config->max_batch_size > 0 ? config->max_batch_size : 0;
    *made = (signature){.max_batch_size = batch_size, .limits_batch = batch_size > 0};
    snug_engine_info info = SNUG_INIT(snug_engine_info);
    TRY(accepted(snug_engine_describe(engine, &info)));
    made->engine_output_count = info.output_count;
    made->has_independent_rows = info.splits_batches;
    return describe_ports(engine, info.input_count, snug_engine_input, &made->inputs) &&
           describe_ports(engine, info.output_count, snug_engine_output, &made->outputs) &&
           configure_ports(&config->inputs, "input", batch_size, true, wording, &made->inputs) &&
           configure_ports(&config->outputs, "output", batch_size, config->outputs.count == 0,
                           wording, &made->outputs);
}

static bool split_labels(char *text, port *output) {
    output->labels = calloc(most_lines(text), sizeof *output->labels);
    TRY(obtained(output->labels));
    while (*text != '\0') {
        output->labels[output->label_count] = strdup(take_line(&text));
        TRY(obtained(output->labels[output->label_count++]));
    }
    return true;
}

bool load_labels(signature *made, const char *folder) {
    for (size_t i = 0; i < made->outputs.count; i++) {
        port *output = &made->outputs.items[i];
        if (output->label_filename == NULL) {
            continue;
        }
        buffer path = {0};
        buffer text = {0};
        buffer_print(&path, "%s/%s", folder, output->label_filename);
        char *decoded = buffer_add_file(&text, buffer_text(&path), MAX_LABEL_BYTES)
                            ? decode_text(buffer_span(&text))
                            : NULL;
        bool valid = decoded != NULL && split_labels(decoded, output);
        free(decoded);
        buffer_release(&path);
        buffer_release(&text);
        TRY(valid || reject_in("label file", output->label_filename));
    }
    return true;
}

void release_signature(signature *made) {
    release_ports(&made->inputs);
    release_ports(&made->outputs);
    release_ports(&made->derived);
}
