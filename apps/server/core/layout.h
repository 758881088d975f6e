/* Finds models and versions on disk. Paths are made from listings, never from a client's text. */
#pragma once

#include "core/config.h"
#include "support/buffer.h"

typedef struct listed_model {
    char *name; /* as clients know it */
    char *path;
    bool is_file; /* NAME.onnx or NAME.snug, and not a folder in Triton's layout */
} listed_model;

typedef struct listing {
    listed_model *items;
    size_t count;
} listing;

/* In order of name. Release the listing even after a failure. */
bool list_models(const char *repository, listing *found);
void release_listing(listing *found);

/* The one model of this name. */
bool find_listed(const listing *found, const char *name, const listed_model **model);

/* The versions that the config's policy asks for, in rising order. Free their items. */
bool choose_versions(const listed_model *model, const serving_config *config, integers *chosen);

bool find_model_file(const listed_model *model, const serving_config *config, int64_t version,
                     buffer *path);

/* Adds the text of the model's config.pbtxt, if it has one. */
bool read_config_file(const listed_model *model, buffer *text);

/* Changes when a file of the model is added, removed or written. Never 0. */
uint64_t fingerprint_files(const listed_model *model);

/* A decimal number with no leading zero, or else -1. */
int64_t parse_version(const char *text);
