/* File handling over the C library. */
#include "support/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "support/memory.h"
#include "support/text.h"

#define FIRST_READ 65536

static bool fail_to(const char *action, const char *path) {
    return fail("cannot %s %s: %s", action, path, strerror(errno));
}

static bool read_stream(FILE *file, const char *path, file_content *content) {
    struct stat status;
    TRY(fstat(fileno(file), &status) == 0 || fail_to("read", path));
    if (!S_ISREG(status.st_mode) && !S_ISFIFO(status.st_mode)) {
        return fail("%s is a %s: expected a file", path,
                    S_ISDIR(status.st_mode) ? "folder" : "device");
    }
    for (size_t capacity = (size_t)status.st_size + FIRST_READ;; capacity *= 2) {
        content->bytes = reallocate(content->bytes, capacity, 1);
        content->size += fread(content->bytes + content->size, 1, capacity - content->size, file);
        if (content->size < capacity) {
            return !ferror(file) || fail_to("read", path);
        }
    }
}

bool read_file(const char *path, file_content *content) {
    *content = (file_content){0};
    FILE *file = fopen(path, "rb");
    TRY(file != NULL || fail_to("open", path));
    bool was_read = read_stream(file, path, content);
    fclose(file);
    if (!was_read) {
        free(content->bytes);
        *content = (file_content){0};
    }
    return was_read;
}

bool starts_with(const file_content *content, const char *signature) {
    size_t length = strlen(signature);
    return content->size >= length && memcmp(content->bytes, signature, length) == 0;
}

bool create_file(const char *path, FILE **file) {
    *file = fopen(path, "wb");
    return *file != NULL || fail_to("write", path);
}

bool finish_file(const char *path, FILE *file) {
    bool written = ferror(file) == 0;
    return (fclose(file) == 0 && written) || fail_to("write", path);
}

bool make_folder(const char *path) {
    for (size_t length = 0; path[length] != '\0';) {
        length += strspn(path + length, "/");
        length += strcspn(path + length, "/");
        const char *part = format("%.*s", (int)length, path);
        struct stat status;
        if (stat(part, &status) != 0) {
            TRY(mkdir(part, ACCESSPERMS) == 0 || errno == EEXIST ||
                fail_to("make the folder", part));
        } else if (!S_ISDIR(status.st_mode)) {
            return fail("%s is a file: expected a folder", part);
        }
    }
    return true;
}

bool check_spares_model(const char *path, const char *model) {
    struct stat target;
    struct stat source;
    bool same = stat(path, &target) == 0 && stat(model, &source) == 0 &&
                target.st_dev == source.st_dev && target.st_ino == source.st_ino;
    return !same || misuse("%s is the model itself: name another file to write", path);
}
