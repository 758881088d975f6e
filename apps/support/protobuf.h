/* Protobuf's wire format. Generated code would copy every tensor into and out of its message. */
#pragma once

#include "support/buffer.h"

typedef enum wire_type {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_SIZED = 2,
    WIRE_FIXED32 = 5,
} wire_type;

/* ---- Writing ---- */

void wire_integer(buffer *out, int number, int64_t value);
void wire_float(buffer *out, int number, float value);
void wire_bytes(buffer *out, int number, const void *bytes, size_t size);
void wire_string(buffer *out, int number, const char *text);

/* Only what comes before the bytes of a field, which is at most LONGEST_WIRE_HEAD. */
#define LONGEST_WIRE_HEAD 15
void wire_head(buffer *out, int number, size_t size);

/* Begins a nested message, and returns what `wire_close` needs to end it. `more` counts bytes that
 * belong to the message but will follow from elsewhere. */
size_t wire_open(buffer *out, int number);
void wire_close(buffer *out, size_t start);
void wire_close_before(buffer *out, size_t start, size_t more);

/* ---- Reading ---- */

typedef struct wire_field {
    uint64_t number;
    wire_type type;
    uint64_t value; /* unless it is WIRE_SIZED */
    span bytes;     /* if it is; else empty */
} wire_field;

/* Takes a field off the front of a message. False at the end, or where the message is malformed. */
bool take_wire_field(span *rest, wire_field *next);

/* Takes a number of this type, which has no tag, as in a packed list. */
bool take_wire_number(span *rest, wire_type type, uint64_t *value);

/* Whether the message's own fields are well formed. The loop below stops silently where not. */
bool check_wire_message(span message);

#define FOR_WIRE_FIELDS(next, message)                                                             \
    for (struct {                                                                                  \
             span rest;                                                                            \
             wire_field field;                                                                     \
         } next = {.rest = message};                                                               \
         take_wire_field(&next.rest, &next.field);)

/* The last field of this number, which is the one that counts; all zero if there is none. */
wire_field find_wire_field(span message, uint64_t number);
