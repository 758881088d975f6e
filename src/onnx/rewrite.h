/* From a node as the file wrote it to nodes of Snug's operator set. */
#pragma once

#include "ir/op.h"
#include "onnx/wire.h"

/* A node that has its file's inputs and attributes, unchecked, and is the last of its graph.
 * A rewrite edits it, adds nodes before it, or removes it. */
typedef struct sn_onnx_draft {
    sn_node *node;
    struct sn_importer *importer;
    int64_t opset;
    sn_value *tensor;   /* ConstantOfShape's value */
    sn_value **results; /* what the file's outputs stand for; at first the node's outputs */
    int result_count;   /* at least 1 */

    /* The first failure of the helpers below. After one they do nothing and give NULL, so a
     * rewrite can nest them as a formula and look at the status once. */
    snug_status status;
} sn_onnx_draft;

/* The operator that a file's name starts out as. NULL if it is unsupported. The default
 * domain is empty. */
const sn_op *sn_onnx_op(sn_bytes domain, sn_bytes op_type);

/* In turn, with repeats, every name that sn_onnx_op might know; NULL past the last. */
const char *sn_onnx_op_name(size_t index);

/* Applies the rewrites for the draft's opset, and checks every node that results. */
SNUG_MUST_CHECK snug_status sn_onnx_rewrite(sn_bytes op_type, sn_onnx_draft *draft);

/* Drops attributes that change nothing, and refuses those that only Snug's own nodes may have. */
SNUG_MUST_CHECK snug_status sn_screen_attributes(sn_node *node);

/* Checks each node after `earlier` against its operator; all of them if that is NULL. */
SNUG_MUST_CHECK snug_status sn_check_nodes_after(const sn_graph *graph, const sn_node *earlier);

/* Adds a node with one output. `second` may be NULL. */
sn_value *sn_draft_apply(sn_onnx_draft *draft, const char *op_name, sn_value *first,
                         sn_value *second);
sn_value *sn_draft_constant(sn_onnx_draft *draft, snug_dtype dtype, int rank, const void *items,
                            size_t count);
sn_value *sn_draft_int(sn_onnx_draft *draft, int64_t item); /* a list of one */

/* A scalar with the dtype of `like`, which is not known until types are inferred. */
sn_value *sn_draft_real_like(sn_onnx_draft *draft, float number, sn_value *like);

/* Sets an attribute of the node that produces `value`, and returns `value`. */
sn_value *sn_draft_with(sn_onnx_draft *draft, sn_value *value, const char *name,
                        sn_attribute_kind kind, const void *items, size_t count);

void sn_draft_set_input(sn_onnx_draft *draft, int index, sn_value *value);

/* Removes an attribute and returns it, or NULL if it is absent. Another kind is a failure. */
const sn_attribute *sn_draft_take(sn_onnx_draft *draft, const char *name, sn_attribute_kind kind);
int64_t sn_draft_take_int(sn_onnx_draft *draft, const char *name, int64_t fallback);
float sn_draft_take_float(sn_onnx_draft *draft, const char *name, float fallback);

/* Refuses other counts of inputs, and the omission of one of the first `least`. */
SNUG_MUST_CHECK snug_status sn_draft_expect_inputs(const sn_onnx_draft *draft, int least, int most);

/* Removes the draft's node, which must have no attributes left, in favour of draft->results. */
SNUG_MUST_CHECK snug_status sn_draft_discard(sn_onnx_draft *draft, int most_outputs);

/* Operators that Snug spells with others (lower.c). */
snug_status sn_lower_gemm(sn_onnx_draft *draft);
snug_status sn_lower_dropout(sn_onnx_draft *draft);
snug_status sn_lower_chain(sn_onnx_draft *draft);
snug_status sn_lower_mean(sn_onnx_draft *draft);
snug_status sn_lower_batch_norm_in_training(sn_onnx_draft *draft);
snug_status sn_lower_batch_norm_per_element(sn_onnx_draft *draft);

/* Operators whose result has a size that depends on data (counted.c). */
snug_status sn_lower_nonzero(sn_onnx_draft *draft);
snug_status sn_lower_compress(sn_onnx_draft *draft);
snug_status sn_lower_suppression(sn_onnx_draft *draft);
snug_status sn_lower_unique(sn_onnx_draft *draft);

/* control.c */
snug_status sn_lower_has_element(sn_onnx_draft *draft);
