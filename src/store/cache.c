/* Finds the cache folder, and reads and publishes its engines. */
#include "store/cache.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "store/snapshot.h"

#define DEFAULT_LIMIT ((uint64_t)16 << 30)

/* Other processes and the back ends add files too, so the folder is measured this often. */
#define STORES_PER_SCAN 32

static const char magic[8] = "SNUGKEPT";

_Static_assert(sizeof(sn_entry_header) % SN_SNAPSHOT_ALIGNMENT == 0, "the body is aligned");

static bool is_set(const char *text) {
    return text != NULL && *text != '\0';
}

snug_status sn_cache_folder(const char *given, char **folder) {
    const char *const starts[] = {given, secure_getenv("SNUG_CACHE_DIR"),
                                  secure_getenv("XDG_CACHE_HOME"), secure_getenv("HOME")};
    const char *const ends[] = {"", "", "/snug", "/.cache/snug"};
    *folder = NULL;
    for (size_t i = 0; i < SN_COUNT_OF(starts); i++) {
        if (!is_set(starts[i])) {
            continue;
        }
        /* The program may change its working folder later. */
        char here[PATH_MAX];
        bool is_relative = starts[i][0] != '/' && getcwd(here, sizeof here) != NULL;
        sn_text text = {0};
        sn_text_append(&text, "%s%s%s%s", is_relative ? here : "", is_relative ? "/" : "",
                       starts[i], ends[i]);
        return sn_text_finish(&text, folder);
    }
    return SNUG_OK;
}

snug_status sn_cache_open(sn_cache *cache, const snug_runtime_options *options) {
    cache->limit = options->cache_limit > 0 ? options->cache_limit : DEFAULT_LIMIT;
    cache->warn = options->warn;
    cache->warn_user = options->warn_user;
    return options->no_cache ? SNUG_OK : sn_cache_folder(options->cache_dir, &cache->folder);
}

snug_status sn_cache_path(const sn_cache *cache, sn_digest key, const char *suffix, char **path) {
    sn_text text = {0};
    sn_text_append(&text, "%s/" SN_ENGINES_FOLDER "/%016" PRIx64 "%016" PRIx64 "%s", cache->folder,
                   key.high, key.low, suffix);
    return sn_text_finish(&text, path);
}

static bool is_sound(const sn_blob *entry, sn_digest key) {
    const sn_entry_header *header = entry->data;
    if (entry->size < sizeof *header || memcmp(header->magic, magic, sizeof magic) != 0 ||
        !sn_digests_equal(header->key, key)) {
        return false;
    }
    size_t start = offsetof(sn_entry_header, key);
    return sn_digests_equal(header->checksum,
                            sn_digest_of((const char *)entry->data + start, entry->size - start));
}

sn_blob *sn_cache_read(const sn_cache *cache, sn_digest key) {
    char *path = NULL;
    sn_blob *entry = NULL;
    /* Read, not mapped: a file that somebody truncates would fault. */
    if (sn_cache_path(cache, key, SN_ENTRY_SUFFIX, &path) == SNUG_OK &&
        sn_file_read(path, &entry) == SNUG_OK && is_sound(entry, key)) {
        (void)utimensat(AT_FDCWD, path, NULL, 0);
    } else {
        sn_blob_release(entry);
        entry = NULL;
    }
    sn_free(path);
    return entry;
}

void sn_cache_warn(const sn_cache *cache) {
    if (cache->warn != NULL) {
        char message[SN_MESSAGE_CAPACITY];
        sn_prefix_message("the engine was not cached");
        memcpy(message, sn_message_buffer(), sizeof message);
        cache->warn(cache->warn_user, message);
    }
}

/* `all` has room for the header before the body's pieces. */
static snug_status publish(const sn_cache *cache, sn_entry_header *header, sn_span *all,
                           size_t count) {
    all[0] = (sn_span){&header->key, sizeof *header - offsetof(sn_entry_header, key)};
    header->checksum = sn_digest_of_spans(all, count);
    all[0] = (sn_span){header, sizeof *header};
    char *path = NULL;
    SN_TRY(sn_cache_path(cache, header->key, SN_ENTRY_SUFFIX, &path));
    snug_status status = sn_make_folders_for(path);
    if (status == SNUG_OK) {
        status = sn_file_write(path, all, count);
    }
    sn_free(path);
    return status;
}

static snug_status store(sn_cache *cache, sn_entry_header *header, const sn_span *pieces,
                         size_t count) {
    size_t size = sizeof *header;
    for (size_t i = 0; i < count; i++) {
        size += pieces[i].size;
    }
    if (size > cache->limit) {
        return sn_fail(SNUG_IO_ERROR, "it takes %zu bytes, but the cache's limit is %" PRIu64, size,
                       cache->limit);
    }
    sn_span *all = sn_alloc(count + 1, sizeof *all);
    if (all == NULL) {
        return sn_fail_host_memory();
    }
    memcpy(all + 1, pieces, count * sizeof *pieces);
    /* Room is made first, which may be just what a full disk needs. */
    bool is_over = atomic_fetch_add(&cache->bytes, size) + size > cache->limit;
    uint64_t freed = 0;
    uint64_t kept = 0;
    if ((atomic_fetch_add(&cache->stores, 1) % STORES_PER_SCAN == 0 || is_over) &&
        sn_cache_prune(cache->folder, cache->limit - size, &freed, &kept) == SNUG_OK) {
        cache->bytes = kept + size;
    }
    snug_status status = publish(cache, header, all, count + 1);
    sn_free(all);
    return status;
}

void sn_cache_store(sn_cache *cache, sn_digest key, const char *label, const sn_span *pieces,
                    size_t count) {
    sn_entry_header header = {.key = key};
    memcpy(header.magic, magic, sizeof magic);
    snprintf(header.label, sizeof header.label, "%s", label);
    if (store(cache, &header, pieces, count) != SNUG_OK) {
        sn_cache_warn(cache);
    }
}
