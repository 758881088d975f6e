/* Operators from outside ONNX's standard, which other tools write into their files. Import spells
 * each with Snug's own operators, after which the usual fusions apply. */
#pragma once

#include "onnx/compose.h"

typedef struct sn_foreign_op {
    const char *name;
    snug_status (*lower)(sn_onnx_draft *draft);
    int min_inputs; /* checked before `lower`; these first ones may not be omitted */
    int max_inputs;
} sn_foreign_op;

/* NULL if there is none. The default domain is empty. */
const sn_foreign_op *sn_foreign_find(sn_bytes domain, sn_bytes name);

/* Replaces the draft's node, and checks every node that results. */
SNUG_MUST_CHECK snug_status sn_foreign_lower(const sn_foreign_op *op, sn_onnx_draft *draft);

/* The tables, a file each. Each ends with a row that has no name. */
extern const sn_foreign_op sn_legacy_ops[];
extern const sn_foreign_op sn_microsoft_attention_ops[];
extern const sn_foreign_op sn_microsoft_layer_ops[];
extern const sn_foreign_op sn_microsoft_quantized_ops[];
extern const sn_foreign_op sn_nms_plugins[];
extern const sn_foreign_op sn_tensorrt_plugins[];

/* Softmax(scale * queries * transposed keys + mask), over the last two axes of the given rank.
 * `mask` may be NULL. A scale of 0 stands for 1 / sqrt(the queries' width). */
sn_value *sn_draft_attention_weights(sn_onnx_draft *draft, sn_value *queries, sn_value *keys,
                                     int rank, float scale, sn_value *mask);
