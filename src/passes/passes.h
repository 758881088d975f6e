/* The compiler: from an imported model to one that the planner can walk. */
#pragma once

#include "passes/quantize/calibration.h"

typedef struct sn_pass_options {
    snug_precision precision; /* of the floats: never DEFAULT, INT8 or FP8 */
    bool has_half;            /* if not, 16-bit arithmetic in the file is widened to float32 */
    bool lacks_bf16;          /* the same for bfloat16 alone */
    bool has_int8;            /* as in sn_device */
    bool has_fp8;
    bool fuse;
    bool saves_launches; /* each kernel has a fixed cost, so fusion may span layers */
    bool verify;         /* run the verifier after each pass, not only after the last */
    const char *const *fp32_nodes;
    size_t fp32_node_count;
    const sn_calibration *calibration; /* or NULL */
    sn_calibration_mode calibration_mode;
} sn_pass_options;

/* Afterwards
 * - every value has a dtype, and the main graph's inputs and outputs have their original ones;
 * - nodes and values of shape arithmetic are marked `on_host`, and such a node has only
 *   constant and host inputs (SN_OP_SHAPE_ONLY and the integer inputs of a loop's body aside);
 * - every elementwise node that is not on the host is a Pointwise;
 * - no node is dead, and nodes are in the order in which they will run. */
SNUG_MUST_CHECK snug_status sn_run_passes(sn_model *model, const sn_pass_options *options);

/* After sn_run_passes: tries to prove that every input and output has the batch as its first axis,
 * and that each row of the outputs depends on the same row of the inputs alone. Gives NULL if so,
 * and else a sentence, in `arena`, that names what stopped the proof. */
SNUG_MUST_CHECK snug_status sn_prove_rows(const sn_model *model, sn_arena *arena,
                                          const char **obstacle);

/* For a caller who vouches for that: refuses inputs and outputs that cannot have such rows. */
SNUG_MUST_CHECK snug_status sn_check_vouched_rows(const sn_model *model);

/* After sn_run_passes: true if planning the node needs a value that the device computes. */
bool sn_node_waits(const sn_node *node);
