/* Reconciles a config with its engine. */
#include "models/signature.h"

#include <stdlib.h>
#include <string.h>

#include "base/tensors.h"
#include "support/text.h"

#define MAX_LABEL_BYTES ((size_t)64 << 20)

const port *port_named(const ports *list, const char *name) {
    for (size_t i = 0; i < list->count; i++) {
        if (strcmp(list->items[i].name, name) == 0) {
            return &list->items[i];
        }
    }
    return NULL;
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

static bool check_reshape(const snug_shape *dims, const snug_shape *reshape) {
    size_t before;
    size_t after;
    TRY(count_elements(dims, &before) && count_elements(reshape, &after));
    return (before == after && count_varying(dims) == count_varying(reshape)) ||
           reject("dims %s and reshape %s differ in size", spell_shape(dims).text,
                  spell_shape(reshape).text);
}

static bool add_batch_axis(snug_shape *shape) {
    if (shape->rank >= 0) {
        TRY(shape->rank < SNUG_MAX_RANK || reject("it has more than %d axes", SNUG_MAX_RANK));
        memmove(shape->dims + 1, shape->dims, (size_t)shape->rank++ * sizeof *shape->dims);
        shape->dims[0] = -1;
    }
    return true;
}

static bool configure_shape(const port_config *given, bool has_batch, port *target) {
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
    TRY(shapes_agree(inner, &target->shape) ||
        reject("the config gives the shape %s%s, but the model has %s", spell_shape(inner).text,
               has_batch ? " with the batch axis" : "", spell_shape(&target->shape).text));
    for (int axis = has_batch; reshape.rank < 0 && axis < target->shape.rank; axis++) {
        dims.dims[axis] = dims.dims[axis] >= 0 ? dims.dims[axis] : target->shape.dims[axis];
    }
    target->shape = dims;
    target->reshape = reshape;
    return true;
}

static bool configure_port(const port_config *given, int64_t max_batch_size, port *target) {
    const snug_shape *actual = &target->shape;
    bool can_batch = actual->rank < 0 ||
                     (actual->rank > 0 &&
                      (actual->dims[0] < 0 || (actual->dims[0] == 1 && max_batch_size == 1)));
    TRY(max_batch_size <= 0 || can_batch ||
        reject("max_batch_size is %lld, but the model's shape %s has no first axis that varies",
               (long long)max_batch_size, spell_shape(actual).text));
    if (given == NULL) {
        return true;
    }
    TRY(given->dtype == SNUG_DTYPE_NONE || given->dtype == target->dtype ||
        reject("the config gives TYPE_%s, but the model has TYPE_%s", datatype_name(given->dtype),
               datatype_name(target->dtype)));
    target->format = given->format;
    target->label_filename = given->label_filename;
    return given->dims.rank < 0 || configure_shape(given, max_batch_size > 0, target);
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
                                            .shape = actual.shape,
                                            .reshape.rank = -1};
    }
    return true;
}

/* Puts the ports that the config lists first, in its order. */
static bool configure_ports(const port_configs *given, const char *kind, int64_t max_batch_size,
                            bool keeps_unlisted, ports *list) {
    for (size_t i = 0; i < given->count; i++) {
        size_t place = i;
        while (place < list->count &&
               strcmp(list->items[place].engine_name, given->items[i].name) != 0) {
            place++;
        }
        TRY(place < list->count || reject("the config has an %s '%s', but the model does not", kind,
                                          given->items[i].name));
        port found = list->items[place];
        memmove(&list->items[i + 1], &list->items[i], (place - i) * sizeof found);
        list->items[i] = found;
    }
    while (!keeps_unlisted && list->count > given->count) {
        free(list->items[--list->count].name);
    }
    for (size_t i = 0; i < list->count; i++) {
        TRY(configure_port(i < given->count ? &given->items[i] : NULL, max_batch_size,
                           &list->items[i]) ||
            reject_in(kind, list->items[i].name));
    }
    return true;
}

/* A config cannot describe a port that has the batch axis alone. */
static bool all_have_rows(const ports *list) {
    for (size_t i = 0; i < list->count; i++) {
        TRY(list->items[i].shape.rank > 1 && list->items[i].shape.dims[0] < 0);
    }
    return true;
}

static bool gives_dims(const port_configs *given) {
    for (size_t i = 0; i < given->count; i++) {
        if (given->items[i].dims.rank >= 0) {
            return true;
        }
    }
    return false;
}

bool make_signature(const snug_engine *engine, const model_config *config, int64_t default_batch,
                    signature *made) {
    *made = (signature){.limits_batch = config->max_batch_size > 0};
    snug_engine_info info = SNUG_INIT(snug_engine_info);
    TRY(accepted(snug_engine_describe(engine, &info)));
    made->engine_output_count = info.output_count;
    TRY(describe_ports(engine, info.input_count, snug_engine_input, &made->inputs) &&
        describe_ports(engine, info.output_count, snug_engine_output, &made->outputs));
    TRY(configure_ports(&config->inputs, "input", config->max_batch_size, true, &made->inputs) &&
        configure_ports(&config->outputs, "output", config->max_batch_size,
                        config->outputs.count == 0, &made->outputs));

    bool is_open =
        config->max_batch_size < 0 && !gives_dims(&config->inputs) && !gives_dims(&config->outputs);
    if (made->limits_batch) {
        made->max_batch_size = config->max_batch_size;
    } else if (is_open && info.splits_batches && all_have_rows(&made->inputs) &&
               all_have_rows(&made->outputs)) {
        made->max_batch_size = default_batch;
    }
    if (info.splits_batches && info.input_count > 0 && (is_open || config->batching.is_given)) {
        made->merged_rows = made->limits_batch ? made->max_batch_size : default_batch;
    }
    return true;
}

static bool split_labels(char *text, port *output) {
    text += strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    size_t most = 1;
    for (const char *at = text; *at != '\0'; at++) {
        most += *at == '\n' || *at == '\r';
    }
    output->labels = calloc(most, sizeof *output->labels);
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
        bool valid = buffer_add_file(&text, buffer_text(&path), MAX_LABEL_BYTES) &&
                     (strlen(buffer_text(&text)) == text.size || reject("it is not UTF-8 text")) &&
                     split_labels(text.data, output);
        buffer_release(&path);
        buffer_release(&text);
        TRY(valid || reject_in("label file", output->label_filename));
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

void release_signature(signature *made) {
    release_ports(&made->inputs);
    release_ports(&made->outputs);
}
