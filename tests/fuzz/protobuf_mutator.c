/* Walks down to a random field, changes it, and writes the messages around it anew. */
#include "protobuf_mutator.h"

#include <stdlib.h>
#include <string.h>

#include "base/vector.h"
#include "exercise.h"
#include "libfuzzer.h"
#include "ops/registry.h"

#define NODE_OP_TYPE 4
#define ROOM_TO_GROW 16

typedef SN_VECTOR(uint8_t) buffer;

typedef struct mutator {
    sn_bytes file;
    unsigned seed;
} mutator;

static size_t below(mutator *self, size_t bound) {
    return (size_t)rand_r(&self->seed) % bound;
}

static uint64_t awkward_number(mutator *self) {
    if (below(self, 2) == 0) {
        return (uint64_t)below(self, 24) - 6;
    }
    static const int powers[] = {5, 8, 12, 16, 20, 30, 31, 32, 40, 46, 61, 62, 63};
    uint64_t number =
        ((uint64_t)1 << powers[below(self, SN_COUNT_OF(powers))]) + below(self, 3) - 1;
    return below(self, 4) == 0 ? 0 - number : number;
}

static void put(buffer *out, const void *bytes, size_t size) {
    require(sn_vector_reserve(out, out->count + size + 1) == SNUG_OK, "memory for a mutation");
    if (size > 0) {
        memcpy(out->items + out->count, bytes, size);
    }
    out->count += size;
}

static void put_varint(buffer *out, uint64_t number) {
    do {
        uint8_t byte = (number & 0x7f) | (number > 0x7f ? 0x80 : 0);
        put(out, &byte, 1);
        number >>= 7;
    } while (number != 0);
}

static void put_field(buffer *out, const sn_field *field) {
    put_varint(out, (uint64_t)field->number << 3 | field->type);
    if (field->type == SN_WIRE_BYTES) {
        put_varint(out, field->bytes.size);
        put(out, field->bytes.data, field->bytes.size);
    } else if (field->type == SN_WIRE_VARINT) {
        put_varint(out, field->value);
    } else {
        put(out, &field->value, field->type == SN_WIRE_FIXED64 ? 8 : 4);
    }
}

static bool is_message(sn_bytes bytes) {
    return bytes.size > 0 && sn_message_check(bytes) == SNUG_OK;
}

/* Larger fields are likelier. `around` gets what lies before the field and what lies after. */
static sn_field pick_field(mutator *self, sn_bytes message, sn_bytes around[2]) {
    size_t most_left = below(self, message.size);
    sn_wire wire = {.rest = message};
    sn_field field;
    do {
        around[0] = (sn_bytes){message.data, message.size - wire.rest.size};
    } while (sn_wire_next(&wire, &field) && wire.rest.size > most_left);
    around[1] = wire.rest;
    return field;
}

static sn_field pick_namesake(mutator *self, sn_bytes message, uint32_t number) {
    sn_wire wire = {.rest = message};
    sn_field chosen = {0};
    size_t seen = 0;
    for (sn_field field; sn_wire_seek(&wire, number, &field);) {
        chosen = below(self, ++seen) == 0 ? field : chosen;
    }
    return chosen;
}

/* Mostly a name, so that putting it elsewhere rewires the graph. */
static sn_bytes pick_string(mutator *self) {
    sn_bytes bytes = self->file;
    for (sn_bytes around[2]; is_message(bytes);) {
        bytes = pick_field(self, bytes, around).bytes;
    }
    return bytes;
}

static const char *pick_operator(mutator *self) {
    size_t count = 1;
    while (sn_op_at(count) != NULL) {
        count++;
    }
    return sn_op_at(below(self, count))->name;
}

static void change_bytes(mutator *self, const sn_field *field, buffer *out) {
    size_t size = field->bytes.size;
    if (field->number == NODE_OP_TYPE && below(self, 4) != 0) {
        const char *name = pick_operator(self);
        put(out, name, strlen(name));
    } else if (size >= sizeof(uint64_t) && size % sizeof(uint64_t) == 0 && below(self, 4) != 0) {
        uint64_t number = awkward_number(self);
        put(out, field->bytes.data, size);
        memcpy(out->items + below(self, size / sizeof number) * sizeof number, &number,
               sizeof number);
    } else if (below(self, 2) == 0) {
        sn_bytes string = pick_string(self);
        put(out, string.data, string.size);
    } else {
        put(out, field->bytes.data, size);
        put(out, (uint8_t[ROOM_TO_GROW]){0}, ROOM_TO_GROW);
        out->count = LLVMFuzzerMutate(out->items, SN_MAX(size, 1), out->count);
    }
}

static void change_message(mutator *self, sn_bytes message, sn_bytes donor, buffer *out);

/* Writes what takes the field's place: none, one or two fields. */
static void change_field(mutator *self, sn_field field, sn_bytes donor, buffer *out) {
    sn_field gift = pick_namesake(self, donor, field.number);
    buffer content = {0};
    if (is_message(field.bytes) && below(self, gift.number != 0 ? 3 : 8) != 0) {
        change_message(self, field.bytes, gift.bytes, &content);
        field.bytes = (sn_bytes){content.items, content.count};
    } else if (gift.number != 0) {
        if (below(self, 2) == 0) {
            put_field(out, &field);
        }
        field = gift;
    } else if (below(self, 8) == 0) {
        return;
    } else if (below(self, 6) == 0) {
        put_field(out, &field);
    } else if (field.type == SN_WIRE_BYTES) {
        change_bytes(self, &field, &content);
        field.bytes = (sn_bytes){content.items, content.count};
    } else if (field.type == SN_WIRE_FIXED32 && below(self, 2) == 0) {
        float real = (float)(int64_t)awkward_number(self) / 4;
        memcpy(&field.value, &real, sizeof real);
    } else {
        field.value = awkward_number(self);
    }
    put_field(out, &field);
    sn_vector_release(&content);
}

static void change_message(mutator *self, sn_bytes message, sn_bytes donor, buffer *out) {
    sn_bytes around[2];
    sn_field field = pick_field(self, message, around);
    put(out, around[0].data, around[0].size);
    change_field(self, field, donor, out);
    put(out, around[1].data, around[1].size);
}

size_t mutate_protobuf(uint8_t *data, size_t size, size_t capacity, sn_bytes donor, unsigned seed) {
    mutator self = {.file = {data, size}, .seed = seed};
    if (!is_message(self.file) || below(&self, 8) == 0) {
        return LLVMFuzzerMutate(data, size, capacity);
    }
    buffer changed = {0};
    change_message(&self, self.file, donor, &changed);
    if (changed.count <= capacity) {
        size = changed.count;
        memcpy(data, changed.items, size);
    }
    sn_vector_release(&changed);
    return size;
}
