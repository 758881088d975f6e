/* Fuzzes the .snug reader. Each input is read as it is, and again with a checksum that fits. The
 * layout here follows docs/engine-files.md. */
#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "exercise.h"
#include "libfuzzer.h"
#include "protobuf_mutator.h"

enum {
    CHECKSUM_AT = 16,
    SIZE_AT = 32,
    TABLE_AT = 48,
    SECTION_ALIGNMENT = 4096,
    SECTION_MODEL = 2,
    MOST_SECTIONS_CHANGED = 6,
};

typedef struct section {
    uint32_t type;
    uint32_t flags;
    uint64_t offset;
    uint64_t size;
} section;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    exercise_model(data, size, SNUG_PRECISION_DEFAULT);
    if (size < TABLE_AT) {
        return 0;
    }
    uint8_t *sealed = malloc(size);
    require(sealed != NULL, "memory for a copy");
    memcpy(sealed, data, size);
    memcpy(sealed + SIZE_AT, &(uint64_t){size}, sizeof(uint64_t));
    sn_digest checksum = sn_digest_of(sealed + SIZE_AT, size - SIZE_AT);
    memcpy(sealed + CHECKSUM_AT, &checksum, sizeof checksum);
    exercise_model(sealed, size, SNUG_PRECISION_DEFAULT);
    free(sealed);
    return 0;
}

/* A section may grow into its padding. False if the entry describes no part of the file. */
static bool mutate_section(uint8_t *data, size_t size, size_t entry_at, unsigned seed) {
    section entry;
    memcpy(&entry, data + entry_at, sizeof entry);
    if (entry.size == 0 || entry.offset > size || entry.size > size - entry.offset) {
        return false;
    }
    uint8_t *content = data + entry.offset;
    size_t room = SN_MIN(sn_round_up(entry.size, SECTION_ALIGNMENT), size - entry.offset);
    entry.size = entry.type == SECTION_MODEL
                     ? mutate_protobuf(content, entry.size, room, (sn_bytes){0}, seed)
                     : LLVMFuzzerMutate(content, entry.size, room);
    memcpy(data + entry_at, &entry, sizeof entry);
    return true;
}

/* Most of a small file is padding, so aim at the header or at one section. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    size_t head = TABLE_AT + MOST_SECTIONS_CHANGED * sizeof(section);
    if (size < head || rand_r(&seed) % 16 == 0) {
        return LLVMFuzzerMutate(data, size, capacity);
    }
    size_t entry_at = TABLE_AT + (size_t)rand_r(&seed) % MOST_SECTIONS_CHANGED * sizeof(section);
    if (!mutate_section(data, size, entry_at, seed)) {
        LLVMFuzzerMutate(data, head, head);
    }
    return size;
}
