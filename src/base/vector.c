/* Growth of vectors. */
#include "base/vector.h"

#include <string.h>

snug_status sn_vector_grow(void *items, size_t *capacity, size_t needed, size_t item_size) {
    if (needed <= *capacity) {
        return SNUG_OK;
    }
    void *memory = NULL;
    memcpy(&memory, items, sizeof memory);
    size_t grown = SN_MAX(needed, *capacity * 2);
    memory = sn_resize(memory, grown, item_size);
    if (memory == NULL) {
        return sn_fail_host_memory();
    }
    memcpy(items, &memory, sizeof memory);
    *capacity = grown;
    return SNUG_OK;
}
