/* The protobuf wire format. */
#include "onnx/wire.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are read as little-endian");

#define MAX_FIELD_NUMBER ((1u << 29) - 1)

bool sn_bytes_equal(sn_bytes a, sn_bytes b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

bool sn_bytes_are(sn_bytes bytes, const char *text) {
    return sn_bytes_equal(bytes, (sn_bytes){(const uint8_t *)text, strlen(text)});
}

static bool take(sn_wire *wire, uint64_t size, sn_bytes *taken) {
    if (size > wire->rest.size) {
        wire->truncated = true;
        return false;
    }
    *taken = (sn_bytes){wire->rest.data, size};
    wire->rest.data += size;
    wire->rest.size -= size;
    return true;
}

static bool read_varint(sn_wire *wire, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        sn_bytes byte;
        if (!take(wire, 1, &byte)) {
            return false;
        }
        *value |= (uint64_t)(byte.data[0] & 0x7f) << shift;
        if (byte.data[0] < 0x80) {
            return true;
        }
    }
    wire->malformed = true;
    return false;
}

static bool read_number(sn_wire *wire, sn_wire_type type, uint64_t *value) {
    if (type == SN_WIRE_VARINT) {
        return read_varint(wire, value);
    }
    if (type != SN_WIRE_FIXED32 && type != SN_WIRE_FIXED64) {
        wire->malformed = true;
        return false;
    }
    sn_bytes bytes;
    if (!take(wire, type == SN_WIRE_FIXED32 ? 4 : 8, &bytes)) {
        return false;
    }
    *value = 0;
    memcpy(value, bytes.data, bytes.size);
    return true;
}

bool sn_wire_next(sn_wire *wire, sn_field *field) {
    uint64_t tag;
    if (wire->rest.size == 0 || wire->truncated || wire->malformed || !read_varint(wire, &tag)) {
        return false;
    }
    if (tag >> 3 == 0 || tag >> 3 > MAX_FIELD_NUMBER) {
        wire->malformed = true;
        return false;
    }
    *field = (sn_field){.number = (uint32_t)(tag >> 3), .type = (sn_wire_type)(tag & 7)};
    if (field->type != SN_WIRE_BYTES) {
        return read_number(wire, field->type, &field->value);
    }
    uint64_t size;
    return read_varint(wire, &size) && take(wire, size, &field->bytes);
}

snug_status sn_wire_status(const sn_wire *wire) {
    if (wire->truncated || wire->malformed) {
        return sn_fail(SNUG_INVALID_MODEL, "the protobuf data is damaged: %s",
                       wire->truncated ? "a field is truncated" : "a field is malformed");
    }
    return SNUG_OK;
}

bool sn_wire_seek(sn_wire *wire, uint32_t number, sn_field *field) {
    while (sn_wire_next(wire, field)) {
        if (field->number == number) {
            return true;
        }
    }
    return false;
}

snug_status sn_message_check(sn_bytes message) {
    sn_wire wire = {.rest = message};
    sn_field field;
    while (sn_wire_next(&wire, &field)) {
    }
    return sn_wire_status(&wire);
}

sn_field sn_message_field(sn_bytes message, uint32_t number) {
    sn_wire wire = {.rest = message};
    sn_field last = {0};
    for (sn_field field; sn_wire_seek(&wire, number, &field);) {
        last = field;
    }
    return last;
}

size_t sn_message_count(sn_bytes message, uint32_t number) {
    sn_wire wire = {.rest = message};
    size_t count = 0;
    for (sn_field field; sn_wire_seek(&wire, number, &field);) {
        count++;
    }
    return count;
}

sn_numbers sn_numbers_of(sn_bytes message, uint32_t number, sn_wire_type type) {
    return (sn_numbers){.fields.rest = message, .number = number, .type = type};
}

bool sn_numbers_next(sn_numbers *numbers, uint64_t *value) {
    while (numbers->packed.rest.size == 0) {
        sn_field field;
        if (!sn_wire_seek(&numbers->fields, numbers->number, &field)) {
            return false;
        }
        if (field.type == numbers->type) {
            *value = field.value;
            return true;
        }
        if (field.type != SN_WIRE_BYTES) {
            numbers->fields.malformed = true;
            return false;
        }
        numbers->packed.rest = field.bytes;
    }
    return read_number(&numbers->packed, numbers->type, value);
}

snug_status sn_numbers_count(sn_numbers numbers, size_t *count) {
    *count = 0;
    for (uint64_t value; sn_numbers_next(&numbers, &value);) {
        ++*count;
    }
    SN_TRY(sn_wire_status(&numbers.fields));
    return sn_wire_status(&numbers.packed);
}
