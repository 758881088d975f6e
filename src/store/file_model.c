/* Aligns the raw data of the main graph's initializers and Constant nodes, by putting before each
 * a field that ONNX does not define. Protobuf readers skip such fields. */
#include "store/file_model.h"

#include <string.h>

#include "onnx/import.h"
#include "onnx/wire.h"

#define SMALLEST_ALIGNED 4096

enum {
    MODEL_GRAPH = 7,
    GRAPH_NODE = 1,
    GRAPH_INITIALIZER = 5,
    GRAPH_PADDING = 2047,
    NODE_ATTRIBUTE = 5,
    ATTRIBUTE_TENSOR = 5,
    TENSOR_RAW_DATA = 9,
};

/* A field's head has a fixed size, so that a length never moves what it measures. */
enum {
    TAG_SIZE = 2,
    LENGTH_SIZE = 5,
    HEAD_SIZE = TAG_SIZE + LENGTH_SIZE
};

static void put_varint(uint8_t *out, size_t number, int size) {
    for (int i = 0; i < size; i++, number >>= 7) {
        out[i] = (uint8_t)((number & 0x7f) | (i + 1 < size ? 0x80 : 0));
    }
}

static void put_head(uint8_t *out, size_t at, uint32_t number, size_t length) {
    if (out != NULL) {
        put_varint(out + at, number << 3 | SN_WIRE_BYTES, TAG_SIZE);
        put_varint(out + at + TAG_SIZE, length, LENGTH_SIZE);
    }
}

/* These return the place behind what they wrote. */
static size_t put_range(uint8_t *out, size_t at, const uint8_t *start, const uint8_t *end) {
    if (out != NULL && end != start) {
        memcpy(out + at, start, (size_t)(end - start));
    }
    return at + (size_t)(end - start);
}

static size_t put_padding(uint8_t *out, size_t at, size_t distance_to_data) {
    size_t data = at + HEAD_SIZE + distance_to_data;
    size_t length = sn_round_up(data, SN_ONNX_LENT_ALIGNMENT) - data;
    put_head(out, at, GRAPH_PADDING, length);
    if (out != NULL) {
        memset(out + at + HEAD_SIZE, 0, length);
    }
    return at + HEAD_SIZE + length;
}

static sn_bytes raw_data_of(const sn_field *field) {
    sn_bytes tensor = field->number == GRAPH_INITIALIZER ? field->bytes : (sn_bytes){0};
    if (field->number == GRAPH_NODE) {
        sn_bytes attribute = sn_message_field(field->bytes, NODE_ATTRIBUTE).bytes;
        tensor = sn_message_field(attribute, ATTRIBUTE_TENSOR).bytes;
    }
    return sn_message_field(tensor, TENSOR_RAW_DATA).bytes;
}

static size_t put_graph(uint8_t *out, size_t at, sn_bytes graph) {
    sn_wire wire = {.rest = graph};
    const uint8_t *start = graph.data;
    for (sn_field field; sn_wire_next(&wire, &field); start = wire.rest.data) {
        sn_bytes raw = raw_data_of(&field);
        if (raw.size >= SMALLEST_ALIGNED) {
            at = put_padding(out, at, (size_t)(raw.data - start));
        }
        if (field.number != GRAPH_PADDING) {
            at = put_range(out, at, start, wire.rest.data);
        }
    }
    return put_range(out, at, start, graph.data + graph.size);
}

static size_t put_model(uint8_t *out, sn_bytes model) {
    sn_wire wire = {.rest = model};
    const uint8_t *start = model.data;
    size_t at = 0;
    for (sn_field field; sn_wire_next(&wire, &field); start = wire.rest.data) {
        if (field.number == MODEL_GRAPH && field.bytes.size >= SMALLEST_ALIGNED) {
            size_t end = put_graph(out, at + HEAD_SIZE, field.bytes);
            put_head(out, at, MODEL_GRAPH, end - at - HEAD_SIZE);
            at = end;
        } else {
            at = put_range(out, at, start, wire.rest.data);
        }
    }
    return put_range(out, at, start, model.data + model.size);
}

size_t sn_copy_model_aligned(sn_span model, uint8_t *out) {
    const sn_bytes bytes = {model.data, model.size};
    return put_model(NULL, bytes) <= SN_ONNX_MAX_FILE_BYTES
               ? put_model(out, bytes)
               : put_range(out, 0, bytes.data, bytes.data + bytes.size);
}
