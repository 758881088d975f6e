/* Files that name a classifier's classes, one a line, in UTF-8 or in UTF-16 with its mark. */
#ifndef SNUG_CLI_LABELS_H
#define SNUG_CLI_LABELS_H

#include <stdbool.h>
#include <stddef.h>

/* All of it is kept memory. */
typedef struct label_list {
    const char *path;
    const char **lines; /* trimmed, up to the last that is not blank */
    size_t line_count;
    const char **names; /* the lines that are not blank */
    size_t name_count;
} label_list;

bool read_labels(const char *path, label_list *labels);

/* The labels of so many classes, or NULL if the file has another number. Blank lines are unnamed
 * classes if the count needs them all, and spacing if it needs none. */
const char *const *labels_for(const label_list *labels, size_t class_count);

#endif
