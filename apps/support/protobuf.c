/* A nested message's length is padded to a fixed width, so that closing it moves no bytes. */
#include "support/protobuf.h"

#include <string.h>

#define LENGTH_WIDTH 5
#define MORE 0x80
#define TYPE_BITS 3

static void add_varint(buffer *out, uint64_t value) {
    do {
        uint8_t byte = (value % MORE) | (value >= MORE ? MORE : 0);
        buffer_add(out, &byte, 1);
        value /= MORE;
    } while (value > 0);
}

static void add_tag(buffer *out, int number, wire_type type) {
    add_varint(out, (uint64_t)number << TYPE_BITS | type);
}

void wire_integer(buffer *out, int number, int64_t value) {
    add_tag(out, number, WIRE_VARINT);
    add_varint(out, (uint64_t)value);
}

void wire_float(buffer *out, int number, float value) {
    add_tag(out, number, WIRE_FIXED32);
    buffer_add(out, &value, sizeof value);
}

void wire_head(buffer *out, int number, size_t size) {
    add_tag(out, number, WIRE_SIZED);
    add_varint(out, size);
}

void wire_bytes(buffer *out, int number, const void *bytes, size_t size) {
    wire_head(out, number, size);
    buffer_add(out, bytes, size);
}

void wire_string(buffer *out, int number, const char *text) {
    wire_bytes(out, number, text, strlen(text));
}

size_t wire_open(buffer *out, int number) {
    add_tag(out, number, WIRE_SIZED);
    buffer_add(out, (uint8_t[LENGTH_WIDTH]){0}, LENGTH_WIDTH);
    return out->size;
}

void wire_close_before(buffer *out, size_t start, size_t more) {
    size_t length = out->size - start + more;
    for (size_t i = start - LENGTH_WIDTH; !out->failed && i < start; i++) {
        out->data[i] = (char)((length % MORE) | (i + 1 < start ? MORE : 0));
        length /= MORE;
    }
}

void wire_close(buffer *out, size_t start) {
    wire_close_before(out, start, 0);
}

static bool take_bytes(span *rest, uint64_t size, span *bytes) {
    TRY(size <= rest->size);
    *bytes = (span){rest->start, size};
    *rest = (span){rest->start + size, rest->size - size};
    return true;
}

bool take_wire_number(span *rest, wire_type type, uint64_t *value) {
    span bytes;
    *value = 0;
    if (type == WIRE_FIXED32 || type == WIRE_FIXED64) {
        TRY(take_bytes(rest, type == WIRE_FIXED32 ? sizeof(uint32_t) : sizeof(uint64_t), &bytes));
        memcpy(value, bytes.start, bytes.size);
        return true;
    }
    for (int shift = 0; type == WIRE_VARINT && shift < 64 && take_bytes(rest, 1, &bytes);
         shift += 7) {
        uint8_t byte = (uint8_t)*bytes.start;
        *value |= (uint64_t)(byte % MORE) << shift;
        if (byte < MORE) {
            return true;
        }
    }
    return false;
}

bool take_wire_field(span *rest, wire_field *next) {
    uint64_t tag;
    TRY(take_wire_number(rest, WIRE_VARINT, &tag));
    *next = (wire_field){tag >> TYPE_BITS, (wire_type)(tag % (1 << TYPE_BITS)), .bytes = {"", 0}};
    uint64_t size;
    return next->number > 0 &&
           (next->type == WIRE_SIZED
                ? take_wire_number(rest, WIRE_VARINT, &size) && take_bytes(rest, size, &next->bytes)
                : take_wire_number(rest, next->type, &next->value));
}

bool check_wire_message(span message) {
    for (wire_field next; message.size > 0;) {
        TRY(take_wire_field(&message, &next) || reject("the protobuf message is malformed"));
    }
    return true;
}

wire_field find_wire_field(span message, uint64_t number) {
    wire_field found = {.bytes = {"", 0}};
    FOR_WIRE_FIELDS (next, message) {
        found = next.field.number == number ? next.field : found;
    }
    return found;
}
