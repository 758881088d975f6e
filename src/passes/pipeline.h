/* The passes that sn_run_passes calls, a file each. Every one covers the branches too. */
#pragma once

#include "passes/edit.h"
#include "passes/passes.h"

/* Marks the nodes that the options name, while they are still those of the file. */
SNUG_MUST_CHECK snug_status sn_require_fp32(sn_model *model, const sn_pass_options *options);

/* Sets what all runs of sn_fold_constants together may spend, from the size of the file's
 * constants, and notes whether the model has layers. */
SNUG_MUST_CHECK snug_status sn_grant_folding(sn_model *model);

/* Gives every value its type, computes what constants decide, turns shape arithmetic into
 * Dimensions nodes, and inlines each If whose condition is known. */
SNUG_MUST_CHECK snug_status sn_fold_constants(sn_model *model);

/* Sets `fp32_in_file` on the values that the file's own casts to float32 enclose. */
SNUG_MUST_CHECK snug_status sn_honour_casts(sn_model *model);

/* Removes nodes that change nothing, and turns a Gather of one position into a view. */
SNUG_MUST_CHECK snug_status sn_simplify(sn_model *model);

/* Has a Loop that lengthens a tensor in each iteration keep the parts, and join them once. */
SNUG_MUST_CHECK snug_status sn_collect_parts(sn_model *model);

/* Merges the reshapes and the transposes that follow one another. */
SNUG_MUST_CHECK snug_status sn_merge_views(sn_model *model);

/* Merges equal nodes, and equal small constants. */
SNUG_MUST_CHECK snug_status sn_eliminate_common_subexpressions(sn_model *model);

/* Sets `on_host` afresh on every node and value. */
SNUG_MUST_CHECK snug_status sn_mark_host(sn_model *model);

/* The two causes of sn_node_waits. */
bool sn_input_waits(const sn_node *node, int input);
bool sn_bodies_wait(const sn_node *node);

/* Turns each elementwise device node, and each BatchNormalization with constant statistics, into
 * a Pointwise. */
SNUG_MUST_CHECK snug_status sn_lower_to_pointwise(sn_model *model);

/* Merges each Pointwise into the one that alone reads it. */
SNUG_MUST_CHECK snug_status sn_merge_pointwise(sn_model *model);

/* Narrows float32 as the precision asks, or widens 16-bit reals if the device has none. */
SNUG_MUST_CHECK snug_status sn_set_precision(sn_model *model, const sn_pass_options *options);

SNUG_MUST_CHECK snug_status sn_schedule(sn_model *model);

/* Forgets removed nodes and unused values, and numbers the rest afresh. */
SNUG_MUST_CHECK snug_status sn_compact(sn_model *model);
