/* Grows buffers, and fills them from files. */
#include "support/buffer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/host_pool.h"

#define FIRST_CAPACITY 512

bool buffer_reserve(buffer *target, size_t more) {
    if (target->failed || more < target->capacity - target->size) {
        return !target->failed;
    }
    size_t capacity = more < SIZE_MAX - target->size ? target->size + more + 1 : SIZE_MAX;
    size_t ample = target->capacity + target->capacity / 2 + FIRST_CAPACITY;
    capacity = capacity > ample ? capacity : ample;
    char *data = pool_take(&capacity);
    target->failed = data == NULL;
    TRY(data != NULL);
    if (target->data != NULL) {
        memcpy(data, target->data, target->size);
        pool_give(target->data, target->capacity);
    }
    target->data = data;
    target->capacity = capacity;
    return true;
}

void buffer_add(buffer *target, const void *bytes, size_t size) {
    if (buffer_reserve(target, size)) {
        if (size > 0) {
            memcpy(target->data + target->size, bytes, size);
        }
        target->size += size;
        target->data[target->size] = '\0';
    }
}

void buffer_print(buffer *target, const char *pattern, ...) {
    for (size_t length = 0; buffer_reserve(target, length);) {
        size_t room = target->capacity - target->size;
        va_list arguments;
        va_start(arguments, pattern);
        length = (size_t)vsnprintf(target->data + target->size, room, pattern, arguments);
        va_end(arguments);
        if (length < room) {
            target->size += length;
            return;
        }
    }
}

static bool add_content(buffer *target, int file, size_t limit) {
    struct stat status;
    TRY(fstat(file, &status) == 0 || reject("%m"));
    TRY(!S_ISDIR(status.st_mode) || reject("it is a folder"));
    size_t start = target->size;
    for (ssize_t count = 1; count != 0;) {
        char piece[4096];
        count = read(file, piece, sizeof piece);
        TRY(count >= 0 || errno == EINTR || reject("%m"));
        buffer_add(target, piece, count > 0 ? (size_t)count : 0);
        TRY(!target->failed);
        TRY(target->size - start <= limit || reject("it has more than %zu bytes", limit));
    }
    return true;
}

bool buffer_add_file(buffer *target, const char *path, size_t limit) {
    /* Opening a pipe that nobody writes to must not wait. */
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    TRY(file >= 0 || reject("%m"));
    fcntl(file, F_SETFL, 0);
    bool done = add_content(target, file, limit);
    close(file);
    return done;
}

const char *buffer_text(const buffer *source) {
    return source->size > 0 && !source->failed ? source->data : "";
}

void buffer_release(buffer *target) {
    pool_give(target->data, target->capacity);
    *target = (buffer){0};
}
