/* Whole-file reads and atomic writes. */
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/text.h"

/* Small enough to stay in the processor's cache between reading and hashing. */
#define HASHED_AT_ONCE ((size_t)256 << 10)

static snug_status fail_with_errno(const char *verb, const char *path) {
    int number = errno;
    char buffer[128];
    return sn_fail(number == ENOENT ? SNUG_NOT_FOUND : SNUG_IO_ERROR, "cannot %s %s: %s", verb,
                   path, strerror_r(number, buffer, sizeof buffer));
}

static snug_status read_exactly(int file, const char *path, sn_blob *content) {
    for (size_t done = 0; done < content->size;) {
        ssize_t count = read(file, (char *)content->data + done, content->size - done);
        if (count == 0) {
            return sn_fail(SNUG_IO_ERROR, "%s shrank while it was being read", path);
        }
        if (count < 0 && errno != EINTR) {
            return fail_with_errno("read", path);
        }
        done += (size_t)SN_MAX(count, 0);
    }
    return SNUG_OK;
}

static snug_status read_open_file(int file, const char *path, bool maps, sn_blob **content) {
    struct stat facts;
    if (fstat(file, &facts) != 0) {
        return fail_with_errno("read", path);
    }
    if (!S_ISREG(facts.st_mode)) {
        return sn_fail(SNUG_IO_ERROR, "cannot read %s: it is %s", path,
                       S_ISDIR(facts.st_mode) ? "a folder, not a file" : "not a regular file");
    }
    *content = maps ? sn_blob_map(file, (size_t)facts.st_size) : NULL;
    if (*content != NULL) {
        return SNUG_OK;
    }
    SN_TRY_IN(sn_blob_create((size_t)facts.st_size, content), "%s", path);
    snug_status status = read_exactly(file, path, *content);
    if (status != SNUG_OK) {
        sn_blob_release(*content);
        *content = NULL;
    }
    return status;
}

static snug_status load(const char *path, bool maps, sn_blob **content) {
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) {
        return fail_with_errno("open", path);
    }
    snug_status status = read_open_file(file, path, maps, content);
    close(file);
    return status;
}

snug_status sn_file_read(const char *path, sn_blob **content) {
    return load(path, false, content);
}

snug_status sn_file_map(const char *path, sn_blob **content) {
    return load(path, true, content);
}

static void start_digest(XXH3_state_t *state) {
    XXH3_INITSTATE(state);
    XXH3_128bits_reset(state);
}

static sn_digest end_digest(const XXH3_state_t *state) {
    XXH128_hash_t hash = XXH3_128bits_digest(state);
    return (sn_digest){.low = hash.low64, .high = hash.high64};
}

sn_digest sn_digest_of_spans(const sn_span *spans, size_t count) {
    XXH3_state_t state;
    start_digest(&state);
    for (size_t i = 0; i < count; i++) {
        XXH3_128bits_update(&state, spans[i].data, spans[i].size);
    }
    return end_digest(&state);
}

static snug_status hash_open_file(int file, const char *path, char *buffer, sn_digest *digest) {
    XXH3_state_t state;
    start_digest(&state);
    for (ssize_t count; (count = read(file, buffer, HASHED_AT_ONCE)) != 0;) {
        if (count < 0 && errno != EINTR) {
            return fail_with_errno("read", path);
        }
        XXH3_128bits_update(&state, buffer, (size_t)SN_MAX(count, 0));
    }
    *digest = end_digest(&state);
    return SNUG_OK;
}

snug_status sn_digest_of_file(const char *path, sn_digest *digest) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) {
        return fail_with_errno("open", path);
    }
    char *buffer = sn_alloc_bytes(HASHED_AT_ONCE);
    snug_status status =
        buffer != NULL ? hash_open_file(file, path, buffer, digest) : sn_fail_host_memory();
    sn_free(buffer);
    close(file);
    return status;
}

static bool write_pieces(int file, const sn_span *pieces, size_t count) {
    for (size_t i = 0; i < count; i++) {
        for (size_t done = 0; done < pieces[i].size;) {
            ssize_t written =
                write(file, (const char *)pieces[i].data + done, pieces[i].size - done);
            if (written < 0 && errno != EINTR) {
                return false;
            }
            done += (size_t)SN_MAX(written, 0);
        }
    }
    return fsync(file) == 0;
}

/* Creates a file with a new name in the folder of `path`, locked for as long as it is open. */
static snug_status create_beside(const char *path, char **name, int *file) {
    static atomic_uint serial;
    const char *slash = strrchr(path, '/');
    int folder_length = slash != NULL ? (int)(slash - path) + 1 : 0;
    while (true) {
        sn_text text = {0};
        sn_text_append(&text, "%.*s.snug-%ld-%u.partial", folder_length, path, (long)getpid(),
                       atomic_fetch_add(&serial, 1));
        SN_TRY(sn_text_finish(&text, name));
        *file = open(*name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (*file >= 0) {
            (void)flock(*file, LOCK_EX | LOCK_NB);
            return SNUG_OK;
        }
        snug_status status = errno == EEXIST ? SNUG_OK : fail_with_errno("write", path);
        sn_free(*name);
        SN_TRY(status);
    }
}

bool sn_file_is_abandoned(const char *path) {
    const char *slash = strrchr(path, '/');
    if (fnmatch(".snug-*-*.partial", slash != NULL ? slash + 1 : path, 0) != 0) {
        return false;
    }
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool abandoned = file >= 0 && flock(file, LOCK_SH | LOCK_NB) == 0;
    if (file >= 0) {
        close(file);
    }
    return abandoned;
}

/* Makes a rename last, where the system allows it. Cuts `temporary` down to its folder. */
static void sync_folder(char *temporary) {
    char *slash = strrchr(temporary, '/');
    if (slash != NULL) {
        slash[1] = '\0';
    }
    int folder = open(slash != NULL ? temporary : ".", O_RDONLY | O_CLOEXEC | O_DIRECTORY);
    if (folder >= 0) {
        (void)fsync(folder);
        close(folder);
    }
}

snug_status sn_file_write(const char *path, const sn_span *pieces, size_t count) {
    struct stat facts;
    if (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode)) {
        return sn_fail(SNUG_IO_ERROR, "cannot write %s: it is not a regular file", path);
    }
    char *temporary = NULL;
    int file = -1;
    SN_TRY(create_beside(path, &temporary, &file));
    snug_status status = SNUG_OK;
    if (!write_pieces(file, pieces, count) || rename(temporary, path) != 0) {
        status = fail_with_errno("write", path);
        unlink(temporary);
    } else {
        sync_folder(temporary);
    }
    close(file);
    sn_free(temporary);
    return status;
}

snug_status sn_make_folders(const char *path) {
    char *prefix = sn_strdup(path);
    if (prefix == NULL) {
        return sn_fail_host_memory();
    }
    snug_status status = SNUG_OK;
    size_t length = strlen(path);
    for (size_t end = 1; end <= length && status == SNUG_OK; end++) {
        if (path[end] == '/' || end == length) {
            prefix[end] = '\0';
            if (mkdir(prefix, 0777) != 0 && errno != EEXIST) {
                status = fail_with_errno("create the folder", prefix);
            }
            prefix[end] = path[end];
        }
    }
    sn_free(prefix);
    return status;
}

snug_status sn_make_folders_for(char *path) {
    char *slash = strrchr(path, '/');
    *slash = '\0';
    snug_status status = sn_make_folders(path);
    *slash = '/';
    return status;
}
