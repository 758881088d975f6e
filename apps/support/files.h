/* Reads and writes whole files. Every failure names the path. */
#ifndef SNUG_SUPPORT_FILES_H
#define SNUG_SUPPORT_FILES_H

#include <stdbool.h>
#include <stdio.h>

typedef struct file_content {
    unsigned char *bytes;
    size_t size;
} file_content;

/* Reads a file or a pipe. The caller frees the bytes. */
bool read_file(const char *path, file_content *content);

bool starts_with(const file_content *content, const char *signature);

bool create_file(const char *path, FILE **file);

/* Closes a file from `create_file`, and fails if any write to it did. */
bool finish_file(const char *path, FILE *file);

/* Makes a folder and its parents, where they are missing. */
bool make_folder(const char *path);

/* Fails if writing to `path` would replace the model. */
bool check_spares_model(const char *path, const char *model);

#endif
