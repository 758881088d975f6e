/* What is known of values while compiling, beyond sn_node_infer. */
#pragma once

#include "ops/rules.h"
#include "passes/edit.h"

/* A tensor with more elements is not shape arithmetic. */
#define SN_MAX_SYMBOLS 64

/* A fact for each input of the node, for sn_free; NULL if memory ran out. */
sn_fact *sn_node_facts(const sn_node *node);

/* Sets the symbols of a node's outputs, whose types are set. */
SNUG_MUST_CHECK snug_status sn_infer_symbols(sn_node *node);

/* A constant if every item is a number, else the output of a new Dimensions node. `type` is known,
 * and the items are computable. */
SNUG_MUST_CHECK snug_status sn_insert_dimensions(sn_node *before, const sn_type *type,
                                                 const sn_dim *items, sn_value **value);

bool sn_dims_computable(const sn_model *model, const sn_dim *items, int64_t count);
