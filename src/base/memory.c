/* Host allocation. */
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

static bool array_size(size_t count, size_t item_size, size_t *size) {
    if (!sn_mul_size(count, item_size, size) || *size > SN_MAX_BYTES) {
        return false;
    }
    *size = SN_MAX(*size, 1);
    return true;
}

void *sn_alloc(size_t count, size_t item_size) {
    size_t size = 0;
    return array_size(count, item_size, &size) ? calloc(1, size) : NULL;
}

void *sn_alloc_bytes(size_t size) {
    void *memory = NULL;
    return array_size(size, 1, &size) && posix_memalign(&memory, 64, size) == 0 ? memory : NULL;
}

void *sn_resize(void *memory, size_t count, size_t item_size) {
    size_t size = 0;
    return array_size(count, item_size, &size) ? realloc(memory, size) : NULL;
}

char *sn_strdup(const char *text) {
    size_t size = strlen(text) + 1;
    char *copy = sn_alloc(size, 1);
    return copy != NULL ? memcpy(copy, text, size) : NULL;
}

void sn_free(void *memory) {
    free(memory);
}

void snug_free(void *memory) {
    sn_free(memory);
}
