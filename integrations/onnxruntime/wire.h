/* Writes protobuf's wire format. After a failure it writes nothing, and wire_status tells. */
#ifndef SNUG_ONNXRUNTIME_WIRE_H
#define SNUG_ONNXRUNTIME_WIRE_H

#include "host.h"

/* Zero is an empty message. The owner frees `bytes`. */
typedef struct wire {
    uint8_t *bytes;
    size_t size;
    size_t capacity;
    bool too_large;
    bool no_memory;
} wire;

void wire_integer(wire *self, int field, int64_t value);
void wire_float(wire *self, int field, float value);
void wire_bytes(wire *self, int field, const void *bytes, size_t size);
void wire_string(wire *self, int field, const char *text);

/* Begins a nested message, and returns what wire_close needs to end it. */
size_t wire_open(wire *self, int field);
void wire_close(wire *self, size_t start);

/* A message beyond protobuf's 2 GiB gives ORT_NOT_IMPLEMENTED. */
OrtStatus *wire_status(const wire *self);

#endif
