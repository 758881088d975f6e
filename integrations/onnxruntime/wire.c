/* A nested message's length is padded to a fixed width, so that closing it moves no bytes. */
#include "wire.h"

enum {
    VARINT = 0,
    SIZED = 2,
    FIXED32 = 5,
    LENGTH_WIDTH = 5,
    MORE = 0x80
};

static void append(wire *self, const void *bytes, size_t size) {
    self->too_large |= size > INT32_MAX - self->size;
    if (self->too_large || self->no_memory || size == 0) {
        return;
    }
    if (size > self->capacity - self->size) {
        size_t capacity = 2 * (self->size + size);
        uint8_t *grown = realloc(self->bytes, capacity);
        if (grown == NULL) {
            self->no_memory = true;
            return;
        }
        self->bytes = grown;
        self->capacity = capacity;
    }
    memcpy(self->bytes + self->size, bytes, size);
    self->size += size;
}

static void append_varint(wire *self, uint64_t value) {
    do {
        uint8_t byte = (value % MORE) | (value >= MORE ? MORE : 0);
        append(self, &byte, 1);
        value /= MORE;
    } while (value > 0);
}

static void append_tag(wire *self, int field, int kind) {
    append_varint(self, (uint64_t)field << 3 | kind);
}

void wire_integer(wire *self, int field, int64_t value) {
    append_tag(self, field, VARINT);
    append_varint(self, (uint64_t)value);
}

void wire_float(wire *self, int field, float value) {
    append_tag(self, field, FIXED32);
    append(self, &value, sizeof value);
}

void wire_bytes(wire *self, int field, const void *bytes, size_t size) {
    append_tag(self, field, SIZED);
    append_varint(self, size);
    append(self, bytes, size);
}

void wire_string(wire *self, int field, const char *text) {
    wire_bytes(self, field, text, strlen(text));
}

size_t wire_open(wire *self, int field) {
    append_tag(self, field, SIZED);
    append(self, (uint8_t[LENGTH_WIDTH]){0}, LENGTH_WIDTH);
    return self->size;
}

void wire_close(wire *self, size_t start) {
    if (self->too_large || self->no_memory) {
        return;
    }
    size_t length = self->size - start;
    for (size_t i = start - LENGTH_WIDTH; i < start; i++) {
        self->bytes[i] = (length % MORE) | (i + 1 < start ? MORE : 0);
        length /= MORE;
    }
}

OrtStatus *wire_status(const wire *self) {
    if (self->too_large) {
        return fail(ORT_NOT_IMPLEMENTED, "Snug: one engine takes at most 2 GiB of weights here");
    }
    return self->no_memory ? fail_host_memory() : NULL;
}
