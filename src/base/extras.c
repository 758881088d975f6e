/* A table of extras. Packed, each entry is its head and then its content. */
#include "base/extras.h"

#include <string.h>

/* Keys from a file can be chosen to collide, so their count is bounded as well as their size. */
#define MOST_ENTRIES 16384

typedef struct entry_head {
    sn_digest key;
    uint64_t size;
} entry_head;

void sn_extras_start(sn_extras *extras) {
    *extras = (sn_extras){.size = 0};
    pthread_mutex_init(&extras->lock, NULL);
}

static void release_content(void *content) {
    sn_blob_release(content);
}

void sn_extras_release(sn_extras *extras) {
    sn_map_release(&extras->entries, release_content);
    pthread_mutex_destroy(&extras->lock);
}

static void put_locked(sn_extras *extras, sn_digest key, sn_span content) {
    sn_blob *earlier = sn_map_get(&extras->entries, &key, sizeof key);
    size_t others = extras->size - (earlier != NULL ? sizeof(entry_head) + earlier->size : 0);
    size_t size = others + sizeof(entry_head) + content.size;
    bool has_room =
        size <= SN_MAX_EXTRAS_BYTES && (earlier != NULL || extras->entries.count < MOST_ENTRIES);
    sn_blob *copy = NULL;
    if (content.size == 0 || !has_room || sn_blob_create(content.size, &copy) != SNUG_OK) {
        return;
    }
    memcpy(copy->data, content.data, content.size);
    if (sn_map_put(&extras->entries, &key, sizeof key, copy) != SNUG_OK) {
        sn_blob_release(copy);
        return;
    }
    sn_blob_release(earlier);
    extras->size = size;
}

void sn_extras_put(sn_extras *extras, sn_digest key, sn_span content) {
    pthread_mutex_lock(&extras->lock);
    put_locked(extras, key, content);
    pthread_mutex_unlock(&extras->lock);
}

sn_blob *sn_extras_get(sn_extras *extras, sn_digest key) {
    pthread_mutex_lock(&extras->lock);
    sn_blob *content = sn_blob_retain(sn_map_get(&extras->entries, &key, sizeof key));
    pthread_mutex_unlock(&extras->lock);
    return content;
}

static void pack_entry(void *user, const void *key, size_t key_size, void *value) {
    uint8_t **next = user;
    const sn_blob *content = value;
    entry_head head = {.size = content->size};
    memcpy(&head.key, key, key_size);
    memcpy(*next, &head, sizeof head);
    memcpy(*next + sizeof head, content->data, content->size);
    *next += sizeof head + content->size;
}

snug_status sn_extras_pack(sn_extras *extras, sn_blob **packed) {
    pthread_mutex_lock(&extras->lock);
    snug_status status = sn_blob_create(extras->size, packed);
    if (status == SNUG_OK) {
        uint8_t *next = (*packed)->data;
        sn_map_visit(&extras->entries, pack_entry, (void *)&next);
    }
    pthread_mutex_unlock(&extras->lock);
    return status;
}

void sn_extras_unpack(sn_extras *extras, sn_span packed) {
    const uint8_t *bytes = packed.data;
    size_t at = 0;
    entry_head head;
    pthread_mutex_lock(&extras->lock);
    for (size_t count = 0; count < MOST_ENTRIES && packed.size - at >= sizeof head; count++) {
        memcpy(&head, bytes + at, sizeof head);
        at += sizeof head;
        if (head.size > packed.size - at) {
            break;
        }
        if (sn_map_get(&extras->entries, &head.key, sizeof head.key) == NULL) {
            put_locked(extras, head.key, (sn_span){bytes + at, head.size});
        }
        at += head.size;
    }
    pthread_mutex_unlock(&extras->lock);
}
