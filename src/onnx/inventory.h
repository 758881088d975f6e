/* Looking inside a model: its inner values as outputs, and a list of what it holds. */
#pragma once

#include "ir/graph.h"

typedef struct sn_listed_value {
    snug_value described; /* without its dtype; the sources index the inventory's values */
    size_t output;        /* its place among the outputs of the imported model */
} sn_listed_value;

/* Zero is an empty inventory. */
typedef struct sn_inventory {
    sn_arena arena;
    SN_VECTOR(snug_missing_operator) missing;
    SN_VECTOR(sn_listed_value) values; /* the main graph's results in use, in running order */
} sn_inventory;

void sn_inventory_release(sn_inventory *inventory);

/* What an import exposes beyond the file's outputs: the values named, or all those of an inventory,
 * which it fills in. */
typedef struct sn_extra_outputs {
    const char *const *names;
    size_t count;
    sn_inventory *inventory;
    const char *const *overridable; /* initializers that become the last inputs */
    size_t overridable_count;
} sn_extra_outputs;

struct sn_onnx_document;

/* Before sn_onnx_resolve. A name that no node of the main graph gives is an error. */
SNUG_MUST_CHECK snug_status sn_expose_named(struct sn_onnx_document *document,
                                            const sn_extra_outputs *exposure);

/* After sn_onnx_resolve. */
SNUG_MUST_CHECK snug_status sn_expose_all(struct sn_onnx_document *document,
                                          sn_inventory *inventory);

/* After building: a function is inlined, so its results belong to nodes of its body. */
SNUG_MUST_CHECK snug_status sn_inventory_name_calls(sn_inventory *inventory, const sn_model *model);
