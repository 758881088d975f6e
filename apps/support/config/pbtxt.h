/* Reads protobuf's text format, without a schema, into a tree of fields. It also takes the same
 * message as JSON, which differs only in its outer braces and its quoted names. */
#pragma once

#include "support/problem.h"

/* A list becomes one field for each of its items. */
typedef struct field {
    char *name;
    char *text; /* NULL for a message */
    struct field *children;
    struct field *next;
    int line;
    bool is_json;
    bool is_used; /* for whoever interprets the tree */
} field;

/* Release `root` even after a failure. A problem begins with its line. */
bool read_pbtxt(const char *text, size_t size, field *root);
void release_fields(field *root);

#define reject_at(line, pattern, ...) reject("line %d: " pattern, line, __VA_ARGS__)
