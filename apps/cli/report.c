/* Describes the model, the device, shapes and memory. */
#include "report.h"

#include "calibration.h"
#include "shapes.h"
#include "support/measure.h"
#include "support/memory.h"
#include "support/text.h"

#define JSON_DIGITS 7

static const char *origin_name(snug_origin origin) {
    if (origin == SNUG_ORIGIN_BUILT) {
        return "built";
    }
    return origin == SNUG_ORIGIN_CACHE ? "cache" : "file";
}

static const char *origin_text(snug_origin origin) {
    if (origin == SNUG_ORIGIN_BUILT) {
        return "built";
    }
    return origin == SNUG_ORIGIN_CACHE ? "loaded from the cache" : "loaded";
}

table begin_summary(const model *loaded) {
    const snug_device_info *device = &loaded->device;
    table summary = {.alignments = "ll"};
    add_row(&summary, "model",
            format("%s, %s in %.0f ms", loaded->path, origin_text(loaded->info.origin),
                   loaded->load_ms));
    add_row(&summary, "device",
            format("%s, %s: %s", device->device, snug_precision_name(loaded->info.precision),
                   device->description));
    if (device->reason[0] != '\0') {
        add_row(&summary, "", format("no GPU: %s", device->reason));
    }
    add_calibration_row(&summary, loaded);
    return summary;
}

void add_memory_row(table *summary, const snug_memory *memory) {
    add_row(summary, "memory",
            format("%s weights, %s scratch, %s at the peak; the process's host peak is %s",
                   size_text(memory->weights), size_text(memory->scratch), size_text(memory->peak),
                   size_text(peak_resident_bytes())));
}

static void *allocate_for_json(size_t bytes) {
    return allocate(bytes, 1);
}

void set_up_json(void) {
    json_set_alloc_funcs(allocate_for_json, free);
}

json_t *begin_json(const model *loaded) {
    const snug_device_info *device = &loaded->device;
    return json_pack("{so ss sf ss s{so so si so}}", "model", text_json(loaded->path), "origin",
                     origin_name(loaded->info.origin), "load_ms", loaded->load_ms, "precision",
                     snug_precision_name(loaded->info.precision), "device", "name",
                     text_json(device->device), "description", text_json(device->description),
                     "threads", device->threads, "reason", text_json(device->reason));
}

void print_json(json_t *document) {
    json_dumpf(document, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(JSON_DIGITS));
    putchar('\n');
    json_decref(document);
}

json_t *text_json(const char *text) {
    return json_string(as_unicode(text));
}

json_t *shape_json(const snug_shape *shape) {
    json_t *sizes = shape->rank >= 0 ? json_array() : json_null();
    for (int axis = 0; axis < shape->rank; axis++) {
        json_array_append_new(sizes, shape->dims[axis] >= 0 ? json_integer(shape->dims[axis])
                                                            : json_null());
    }
    return sizes;
}

json_t *request_json(const model *loaded, request asked) {
    json_t *shapes = json_object();
    for (size_t i = 0; i < loaded->info.input_count; i++) {
        json_object_set_new(shapes, as_unicode(asked.shapes[i].input),
                            shape_json(&asked.shapes[i].shape));
    }
    return shapes;
}

const char *outputs_text(const model *loaded, const snug_shape *shapes) {
    const char *text = "";
    for (size_t i = 0; i < loaded->info.output_count; i++) {
        text = format("%s%s%s=%s", text, i > 0 ? " " : "", loaded->outputs[i].name,
                      port_shape_text(&(snug_port){.shape = shapes[i]}));
    }
    return text;
}

json_t *outputs_json(const model *loaded, const snug_shape *shapes) {
    json_t *named = json_object();
    for (size_t i = 0; i < loaded->info.output_count; i++) {
        json_object_set_new(named, as_unicode(loaded->outputs[i].name), shape_json(&shapes[i]));
    }
    return named;
}
