/* Reference-counted bytes.
 *
 * Large blobs are mapped, not taken from the heap: a model's weights pass through several of them
 * while it compiles, and the heap would keep that memory after they are gone. */
#include "base/blob.h"

#include <sys/mman.h>

#define SMALLEST_MAPPED ((size_t)64 << 10)

static void *take_bytes(size_t size) {
    if (size < SMALLEST_MAPPED) {
        return sn_alloc_bytes(size);
    }
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) {
        return NULL;
    }
    madvise(data, size, MADV_HUGEPAGE);
    return data;
}

static snug_status wrap(void *data, size_t size, sn_blob **blob) {
    *blob = sn_alloc(1, sizeof **blob);
    if (*blob == NULL) {
        return sn_fail_host_memory();
    }
    (*blob)->data = data;
    (*blob)->size = size;
    atomic_init(&(*blob)->references, 1);
    return SNUG_OK;
}

snug_status sn_blob_create(size_t size, sn_blob **blob) {
    SN_TRY(wrap(NULL, size, blob));
    (*blob)->data = take_bytes(size);
    if ((*blob)->data == NULL) {
        sn_free(*blob);
        *blob = NULL;
        return sn_fail(SNUG_OUT_OF_MEMORY, "out of host memory for %zu bytes", size);
    }
    return SNUG_OK;
}

sn_blob *sn_blob_map(int file, size_t size) {
    sn_blob *blob = NULL;
    if (size < SMALLEST_MAPPED || wrap(NULL, size, &blob) != SNUG_OK) {
        return NULL;
    }
    blob->data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    if (blob->data == MAP_FAILED) {
        sn_free(blob);
        return NULL;
    }
    return blob;
}

snug_status sn_blob_slice(sn_blob *parent, size_t offset, size_t size, sn_blob **blob) {
    SN_TRY(wrap((char *)parent->data + offset, size, blob));
    (*blob)->parent = sn_blob_retain(parent);
    return SNUG_OK;
}

sn_blob *sn_blob_retain(sn_blob *blob) {
    if (blob != NULL) {
        atomic_fetch_add(&blob->references, 1);
    }
    return blob;
}

void sn_blob_release(sn_blob *blob) {
    if (blob == NULL || atomic_fetch_sub(&blob->references, 1) > 1) {
        return;
    }
    if (blob->parent != NULL) {
        sn_blob_release(blob->parent);
    } else if (blob->size < SMALLEST_MAPPED) {
        sn_free(blob->data);
    } else {
        munmap(blob->data, blob->size);
    }
    sn_free(blob);
}
