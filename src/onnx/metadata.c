/* Reads a model's descriptive fields and its metadata_props. */
#include "onnx/metadata.h"

#include "base/map.h"
#include "onnx/tensor.h"

enum {
    MODEL_IR_VERSION = 1,
    MODEL_PRODUCER_NAME = 2,
    MODEL_DOMAIN = 4,
    MODEL_VERSION = 5,
    MODEL_DESCRIPTION = 6,
    MODEL_GRAPH = 7,
    MODEL_PROPERTY = 14,
    PROPERTY_KEY = 1,
    PROPERTY_VALUE = 2,
    GRAPH_NAME = 2,
    GRAPH_INITIALIZER = 5,
    GRAPH_DESCRIPTION = 10,
    GRAPH_INPUT = 11,
    VALUE_NAME = 1,
};

/* Before this version every initializer had to be listed as an input, so that meant nothing. */
#define FIRST_IR_WITH_OVERRIDES 4

static snug_status copy_text(sn_arena *arena, sn_bytes bytes, const char **text) {
    *text = bytes.size > 0 ? sn_arena_string(arena, sn_bytes_chars(bytes), bytes.size) : "";
    return *text != NULL ? SNUG_OK : sn_fail_host_memory();
}

static snug_status read_text(sn_arena *arena, sn_bytes message, uint32_t number,
                             const char **text) {
    return copy_text(arena, sn_message_field(message, number).bytes, text);
}

static snug_status read_properties(sn_bytes file, sn_arena *arena, snug_metadata *metadata) {
    size_t count = sn_message_count(file, MODEL_PROPERTY);
    snug_property *properties = sn_arena_alloc(arena, SN_MAX(count, 1), sizeof *properties);
    if (properties == NULL) {
        return sn_fail_host_memory();
    }
    metadata->properties = properties;
    sn_wire wire = {.rest = file};
    for (sn_field field;
         metadata->property_count < count && sn_wire_seek(&wire, MODEL_PROPERTY, &field);) {
        snug_property *property = &properties[metadata->property_count++];
        SN_TRY(read_text(arena, field.bytes, PROPERTY_KEY, &property->key));
        SN_TRY(read_text(arena, field.bytes, PROPERTY_VALUE, &property->value));
    }
    return SNUG_OK;
}

/* `inputs` starts empty, and is the caller's to release. */
static snug_status read_overridable(sn_bytes graph, sn_map *inputs, sn_arena *arena,
                                    snug_metadata *metadata) {
    sn_wire wire = {.rest = graph};
    for (sn_field field; sn_wire_seek(&wire, GRAPH_INPUT, &field);) {
        sn_bytes name = sn_message_field(field.bytes, VALUE_NAME).bytes;
        SN_TRY(sn_map_put(inputs, sn_bytes_chars(name), name.size, inputs));
    }
    const char **names = sn_arena_alloc(arena, SN_MAX(inputs->count, 1), sizeof *names);
    if (names == NULL) {
        return sn_fail_host_memory();
    }
    metadata->overridable = names;
    wire = (sn_wire){.rest = graph};
    for (sn_field field; metadata->overridable_count < inputs->count &&
                         sn_wire_seek(&wire, GRAPH_INITIALIZER, &field);) {
        sn_bytes name = sn_onnx_tensor_name(field.bytes, false);
        if (sn_map_get(inputs, sn_bytes_chars(name), name.size) != NULL) {
            SN_TRY(copy_text(arena, name, &names[metadata->overridable_count++]));
        }
    }
    return SNUG_OK;
}

snug_status sn_onnx_read_metadata(sn_bytes file, sn_arena *arena, snug_metadata *metadata) {
    sn_bytes graph = sn_message_field(file, MODEL_GRAPH).bytes;
    *metadata = (snug_metadata){.version = (int64_t)sn_message_field(file, MODEL_VERSION).value};
    SN_TRY(read_text(arena, file, MODEL_PRODUCER_NAME, &metadata->producer_name));
    SN_TRY(read_text(arena, file, MODEL_DOMAIN, &metadata->domain));
    SN_TRY(read_text(arena, file, MODEL_DESCRIPTION, &metadata->description));
    SN_TRY(read_text(arena, graph, GRAPH_NAME, &metadata->graph_name));
    SN_TRY(read_text(arena, graph, GRAPH_DESCRIPTION, &metadata->graph_description));
    SN_TRY(read_properties(file, arena, metadata));
    if (sn_message_field(file, MODEL_IR_VERSION).value < FIRST_IR_WITH_OVERRIDES) {
        return SNUG_OK;
    }
    sn_map inputs = {0};
    snug_status status = read_overridable(graph, &inputs, arena, metadata);
    sn_map_release(&inputs, NULL);
    return status;
}
