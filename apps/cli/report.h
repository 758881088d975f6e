/* What several commands say about a model, as text and as JSON. */
#ifndef SNUG_CLI_REPORT_H
#define SNUG_CLI_REPORT_H

#include <jansson.h>

#include "model.h"
#include "support/table.h"

/* A table of a topic and what there is to say on it, begun with the model and the device. */
table begin_summary(const model *loaded);

void add_memory_row(table *summary, const snug_memory *memory);

/* The same beginning as an object. From here on Jansson cannot run out of memory and return. */
json_t *begin_json(const model *loaded);

/* Prints the document and releases it. */
void print_json(json_t *document);

json_t *text_json(const char *text);
json_t *shape_json(const snug_shape *shape);

/* Each input's shape by name, or null where it is undecided. */
json_t *request_json(const model *loaded, request asked);

/* A shape for each output, in which -1 is a size or a rank that is not known. */
const char *outputs_text(const model *loaded, const snug_shape *shapes);
json_t *outputs_json(const model *loaded, const snug_shape *shapes);

/* Makes running out of memory for JSON end the program, as it does elsewhere. */
void set_up_json(void);

#endif
