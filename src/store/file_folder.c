/* Reads external data without leaving the model's folder.
 *
 * A location is refused if it is absolute, has a ".." in it, or leads outside once its links are
 * followed. A Hugging Face snapshot is the one exception: its files are all links into a folder
 * named "blobs", so when the model file leads there, its data may too. */
#include "store/file_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

static snug_status system_failure(void) {
    char buffer[128];
    snug_status status = errno == ENOENT || errno == ENOTDIR ? SNUG_NOT_FOUND : SNUG_IO_ERROR;
    return sn_fail(status, "%s", strerror_r(errno, buffer, sizeof buffer));
}

snug_status sn_real_path(const char *path, char **real) {
    char resolved[PATH_MAX];
    if (realpath(path, resolved) == NULL) {
        return system_failure();
    }
    *real = sn_strdup(resolved);
    return *real != NULL ? SNUG_OK : sn_fail_host_memory();
}

static snug_status real_path_of_text(sn_text *path, char **real) {
    snug_status status = path->failed ? sn_fail_host_memory() : sn_real_path(path->chars, real);
    sn_text_release(path);
    return status;
}

/* Cuts the path of a file down to that of the "blobs" folder it lies in, if there is one. */
static bool cut_to_blobs(char *path) {
    static const char name[] = "/blobs";
    char *end = strrchr(path, '/');
    *end = '\0';
    return (size_t)(end - path) >= strlen(name) && strcmp(end - strlen(name), name) == 0;
}

snug_status sn_folder_of(const char *model_path, sn_folder *folder) {
    const char *slash = strrchr(model_path, '/');
    sn_text parent = {0};
    sn_text_append(&parent, "%.*s.", slash ? (int)(slash - model_path) + 1 : 0, model_path);
    SN_TRY(real_path_of_text(&parent, &folder->path));
    SN_TRY(sn_real_path(model_path, &folder->blobs));
    if (!cut_to_blobs(folder->blobs)) {
        sn_free(folder->blobs);
        folder->blobs = NULL;
    }
    return SNUG_OK;
}

void sn_folder_release(sn_folder *folder) {
    sn_free(folder->path);
    sn_free(folder->blobs);
    *folder = (sn_folder){0};
}

static bool has_parent_step(const char *location) {
    for (const char *dots = location; (dots = strstr(dots, "..")) != NULL; dots++) {
        if ((dots == location || dots[-1] == '/') && (dots[2] == '/' || dots[2] == '\0')) {
            return true;
        }
    }
    return false;
}

static bool lies_within(const char *path, const char *folder) {
    if (folder == NULL) {
        return false;
    }
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(path, folder, length) == 0 && path[length] == '/';
}

static snug_status open_within(const sn_folder *folder, const char *location, int *file) {
    if (location[0] == '/' || has_parent_step(location)) {
        return sn_fail(SNUG_INVALID_MODEL, "the location must lie within the model's folder");
    }
    sn_text joined = {0};
    char *real;
    sn_text_append(&joined, "%s/%s", folder->path, location);
    SN_TRY(real_path_of_text(&joined, &real));
    snug_status status = SNUG_OK;
    if (!lies_within(real, folder->path) && !lies_within(real, folder->blobs)) {
        status = sn_fail(SNUG_INVALID_MODEL,
                         "the location must lie within the model's folder, "
                         "but it leads to '%s'",
                         real);
    } else if ((*file = open(real, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK)) < 0) {
        status = system_failure();
    }
    sn_free(real);
    return status;
}

static snug_status fill(int file, size_t offset, sn_blob *data) {
    for (size_t done = 0; done < data->size;) {
        ssize_t count =
            pread(file, (char *)data->data + done, data->size - done, (off_t)(offset + done));
        if (count == 0) {
            return sn_fail(SNUG_IO_ERROR, "the file shrank while it was read");
        }
        if (count < 0 && errno != EINTR) {
            return system_failure();
        }
        done += count > 0 ? (size_t)count : 0;
    }
    return SNUG_OK;
}

static snug_status read_range(int file, size_t offset, size_t length, sn_blob **data,
                              sn_digest *identity) {
    struct stat info;
    if (fstat(file, &info) != 0) {
        return system_failure();
    }
    if (!S_ISREG(info.st_mode)) {
        return sn_fail(SNUG_INVALID_MODEL, "this is not a regular file");
    }
    *identity = (sn_digest){info.st_ino, info.st_dev};
    size_t size = (size_t)info.st_size;
    if (length == SIZE_MAX && offset <= size) {
        length = size - offset;
    }
    if (offset > size || length > size - offset) {
        return sn_fail(SNUG_INVALID_MODEL,
                       "the file is truncated: it has %zu bytes, but %zu are needed at offset %zu",
                       size, length, offset);
    }
    sn_blob *blob;
    SN_TRY(sn_blob_create(length, &blob));
    snug_status status = fill(file, offset, blob);
    if (status != SNUG_OK) {
        sn_blob_release(blob);
        return status;
    }
    *data = blob;
    return SNUG_OK;
}

snug_status sn_folder_read(const sn_folder *folder, const char *location, size_t offset,
                           size_t length, sn_blob **data, sn_digest *identity) {
    int file = -1;
    snug_status status = open_within(folder, location, &file);
    if (status == SNUG_OK) {
        status = read_range(file, offset, length, data, identity);
        close(file);
    }
    SN_TRY_IN(status, "external data '%.200s'", location);
    return SNUG_OK;
}
