/* A bounded reader of the protobuf wire format. It copies nothing and never leaves its range. */
#pragma once

#include "base/memory.h"

/* A range within the file. */
typedef struct sn_bytes {
    const uint8_t *data;
    size_t size;
} sn_bytes;

/* The arguments of "%.*s", cut to a length that suits a message. */
#define SN_SHOW(bytes) (int)SN_MIN((bytes).size, 200), sn_bytes_chars(bytes)

static inline const char *sn_bytes_chars(sn_bytes bytes) {
    return bytes.size > 0 ? (const char *)bytes.data : "";
}

bool sn_bytes_equal(sn_bytes a, sn_bytes b);
bool sn_bytes_are(sn_bytes bytes, const char *text);

typedef enum sn_wire_type {
    SN_WIRE_VARINT = 0,
    SN_WIRE_FIXED64 = 1,
    SN_WIRE_BYTES = 2,
    SN_WIRE_FIXED32 = 5,
} sn_wire_type;

/* The member that does not suit the field's type is zero. */
typedef struct sn_field {
    uint32_t number;
    sn_wire_type type;
    uint64_t value;
    sn_bytes bytes;
} sn_field;

typedef struct sn_wire {
    sn_bytes rest;
    bool truncated;
    bool malformed;
} sn_wire;

/* False at the end of the message and at a fault; sn_wire_status tells them apart. */
bool sn_wire_next(sn_wire *wire, sn_field *field);
SNUG_MUST_CHECK snug_status sn_wire_status(const sn_wire *wire);

/* The same, passing over the fields with other numbers. */
bool sn_wire_seek(sn_wire *wire, uint32_t number, sn_field *field);

/* Checks that a message is a sequence of whole fields. The readers below rely on it: at a fault
 * they just stop. */
SNUG_MUST_CHECK snug_status sn_message_check(sn_bytes message);

/* The last field with this number, or a zeroed one. */
sn_field sn_message_field(sn_bytes message, uint32_t number);
size_t sn_message_count(sn_bytes message, uint32_t number);

/* Walks a repeated numeric field, whether it is packed, unpacked or both. */
typedef struct sn_numbers {
    sn_wire fields;
    sn_wire packed;
    uint32_t number;
    sn_wire_type type;
} sn_numbers;

sn_numbers sn_numbers_of(sn_bytes message, uint32_t number, sn_wire_type type);
bool sn_numbers_next(sn_numbers *numbers, uint64_t *value);

/* Counts the numbers that remain, and checks their encoding. */
SNUG_MUST_CHECK snug_status sn_numbers_count(sn_numbers numbers, size_t *count);
