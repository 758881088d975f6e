/* Lists and prunes a cache folder. Only files with names that Snug gives are ever touched. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/text.h"
#include "base/vector.h"
#include "store/cache.h"

#define KEY_DIGITS 32
#define NANOSECONDS 1000000000

/* By snug_cache_kind. The CUDA back end writes the last two. */
static const struct {
    const char *folder;
    const char *suffix;
} subfolders[] = {{SN_ENGINES_FOLDER, SN_ENTRY_SUFFIX}, {"kernels", ".cubin"}, {"tuning", ""}};

typedef struct found_file {
    snug_cache_entry entry;
    long double last_use;
} found_file;

typedef struct folder_scan {
    bool sweeps;
    sn_arena paths;
    SN_VECTOR(found_file) files; /* the most recently used first */
    uint64_t bytes;
    uint64_t freed;
} folder_scan;

static snug_status system_failure(const char *verb, const char *path) {
    char buffer[128];
    return sn_fail(SNUG_IO_ERROR, "cannot %s %s: %s", verb, path,
                   strerror_r(errno, buffer, sizeof buffer));
}

static bool is_named(const char *name, const char *suffix) {
    return strspn(name, "0123456789abcdef") == KEY_DIGITS && strcmp(name + KEY_DIGITS, suffix) == 0;
}

static long double seconds_of(struct timespec time) {
    return (long double)time.tv_sec + (long double)time.tv_nsec / NANOSECONDS;
}

static snug_status note_file(folder_scan *self, snug_cache_kind kind, const char *path,
                             const struct stat *facts) {
    /* A hit renews an engine's time. For the rest, the system's time of access has to do. */
    long double used = seconds_of(facts->st_mtim);
    used = kind == SNUG_CACHE_ENGINE ? used : SN_MAX(used, seconds_of(facts->st_atim));
    const found_file file = {{.kind = kind,
                              .path = sn_arena_string(&self->paths, path, strlen(path)),
                              .bytes = (uint64_t)facts->st_size,
                              .last_use = (int64_t)used},
                             used};
    self->bytes += file.entry.bytes;
    return file.entry.path != NULL ? sn_vector_push(&self->files, file) : sn_fail_host_memory();
}

static snug_status examine(folder_scan *self, snug_cache_kind kind, const char *path) {
    const char *name = strrchr(path, '/') + 1;
    struct stat facts;
    if (lstat(path, &facts) != 0 || !S_ISREG(facts.st_mode)) {
        return SNUG_OK;
    }
    if (is_named(name, subfolders[kind].suffix)) {
        return note_file(self, kind, path, &facts);
    }
    if (self->sweeps && is_named(name, SN_LOCK_SUFFIX)) {
        sn_cache_lock_sweep(path);
    } else if (self->sweeps && sn_file_is_abandoned(path) && unlink(path) == 0) {
        self->freed += (uint64_t)facts.st_size;
    }
    return SNUG_OK;
}

static snug_status scan_subfolder(folder_scan *self, snug_cache_kind kind, sn_text *path) {
    DIR *directory = opendir(path->chars);
    if (directory == NULL) {
        return errno == ENOENT ? SNUG_OK : system_failure("read", path->chars);
    }
    size_t length = path->length;
    snug_status status = SNUG_OK;
    for (const struct dirent *item; status == SNUG_OK && (item = readdir(directory)) != NULL;) {
        path->length = length;
        sn_text_append(path, "/%s", item->d_name);
        status = path->failed ? sn_fail_host_memory() : examine(self, kind, path->chars);
    }
    closedir(directory);
    return status;
}

static int newer_first(const void *a, const void *b) {
    long double left = ((const found_file *)a)->last_use;
    long double right = ((const found_file *)b)->last_use;
    return (left < right) - (left > right);
}

static snug_status scan_folder(folder_scan *self, const char *folder) {
    for (size_t kind = 0; kind < SN_COUNT_OF(subfolders); kind++) {
        sn_text path = {0};
        sn_text_append(&path, "%s/%s", folder, subfolders[kind].folder);
        snug_status status = path.failed ? sn_fail_host_memory()
                                         : scan_subfolder(self, (snug_cache_kind)kind, &path);
        sn_text_release(&path);
        SN_TRY(status);
    }
    if (self->files.count > 0) {
        qsort(self->files.items, self->files.count, sizeof(found_file), newer_first);
    }
    return SNUG_OK;
}

static void release_scan(folder_scan *self) {
    sn_vector_release(&self->files);
    sn_arena_release(&self->paths);
}

snug_status sn_cache_prune(const char *folder, uint64_t limit, uint64_t *freed, uint64_t *kept) {
    folder_scan self = {.sweeps = true};
    snug_status status = scan_folder(&self, folder);
    for (size_t i = self.files.count; status == SNUG_OK && i-- > 0;) {
        const snug_cache_entry *entry = &self.files.items[i].entry;
        if (self.bytes <= limit && limit > 0) {
            break;
        }
        if (unlink(entry->path) == 0) {
            self.freed += entry->bytes;
        } else if (errno != ENOENT) {
            status = system_failure("remove", entry->path);
        }
        self.bytes -= entry->bytes;
    }
    *freed = self.freed;
    *kept = self.bytes;
    release_scan(&self);
    return status;
}

static snug_status find_folder(const char *given, char **folder) {
    SN_TRY(sn_cache_folder(given, folder));
    if (*folder == NULL) {
        return sn_fail(SNUG_NOT_FOUND, "there is no cache folder: expected one of SNUG_CACHE_DIR, "
                                       "XDG_CACHE_HOME and HOME to be set");
    }
    return SNUG_OK;
}

snug_status snug_cache_prune(const char *given, uint64_t limit, uint64_t *freed) {
    char *folder = NULL;
    SN_TRY(find_folder(given, &folder));
    uint64_t removed = 0;
    uint64_t kept = 0;
    snug_status status = sn_cache_prune(folder, limit, &removed, &kept);
    sn_free(folder);
    if (freed != NULL) {
        *freed = removed;
    }
    return status;
}

/* Appends the entry's label and a terminator. The file may be damaged, so control codes go. */
static void append_label(sn_text *names, const snug_cache_entry *entry) {
    sn_entry_header header = {0};
    int file = entry->kind == SNUG_CACHE_ENGINE ? open(entry->path, O_RDONLY | O_CLOEXEC) : -1;
    if (file >= 0) {
        if (read(file, &header, sizeof header) != sizeof header) {
            header.label[0] = '\0';
        }
        close(file);
    }
    header.label[sizeof header.label - 1] = '\0';
    for (char *at = header.label; *at != '\0'; at++) {
        if ((unsigned char)*at < ' ' || *at == '\x7f') {
            *at = '?';
        }
    }
    sn_text_append(names, "%s%c", header.label, '\0');
}

/* One allocation, so that snug_free frees it. */
static snug_cache_listing *make_listing(const folder_scan *self, const char *folder) {
    size_t count = self->files.count;
    sn_text names = {0};
    sn_text_append(&names, "%s%c", folder, '\0');
    for (size_t i = 0; i < count; i++) {
        sn_text_append(&names, "%s%c", self->files.items[i].entry.path, '\0');
        append_label(&names, &self->files.items[i].entry);
    }
    size_t size = sizeof(snug_cache_listing) + count * sizeof(snug_cache_entry) + names.length;
    snug_cache_listing *listing = names.failed ? NULL : sn_alloc(1, size);
    if (listing != NULL) {
        snug_cache_entry *entries = (snug_cache_entry *)(listing + 1);
        const char *name = memcpy(entries + count, names.chars, names.length);
        *listing = (snug_cache_listing){name, self->bytes, count, entries};
        for (size_t i = 0; i < count; i++) {
            entries[i] = self->files.items[i].entry;
            entries[i].path = name + strlen(name) + 1;
            entries[i].label = entries[i].path + strlen(entries[i].path) + 1;
            name = entries[i].label;
        }
    }
    sn_text_release(&names);
    return listing;
}

snug_status snug_cache_list(const char *given, snug_cache_listing **listing) {
    if (listing == NULL) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "snug_cache_list: listing is NULL");
    }
    *listing = NULL;
    char *folder = NULL;
    SN_TRY(find_folder(given, &folder));
    folder_scan self = {0};
    snug_status status = scan_folder(&self, folder);
    if (status == SNUG_OK) {
        *listing = make_listing(&self, folder);
        status = *listing != NULL ? SNUG_OK : sn_fail_host_memory();
    }
    release_scan(&self);
    sn_free(folder);
    return status;
}
