/* Merged steps: neighbouring steps of a plan that a back end runs as one.
 *
 * The passes fuse operators before any size is known. Where a joint kernel pays only at some sizes,
 * or only on some devices, the graph keeps its nodes, and the back end is offered their steps each
 * time a plan is made. What it declines runs step by step. */
#pragma once

#include "backend/kernel.h"

/* A step that is not planned yet, and so has no state. */
typedef struct sn_merge_part {
    sn_step step;

    /* By operand, inputs first: equal for those in one buffer. */
    const int32_t *buffers;

    /* How many steps later output 0 is last used. INT32_MAX if it lies in a port, or shares its
     * buffer with what others write. */
    int32_t lifetime;
} sn_merge_part;

/* How a back end will run some parts. Masks have a bit for each part. */
typedef struct sn_merge {
    const sn_kernel_class *kind; /* only `name` and `launch` are used */
    int count;                   /* of parts, each with one output */
    int links;         /* the parts' inputs that it knows to be outputs of earlier parts */
    unsigned skipped;  /* outputs that are never written, which no later step may use */
    unsigned in_place; /* outputs that may take over their part's `overwritten_input` */
    size_t workspace_size;
    int32_t choice; /* the back end's own, for its launches */
} sn_merge;

/* The state of a merged step. Its own operands are those of the parts that are really read and
 * written, and its node is the first part's. */
typedef struct sn_merged {
    sn_merge merge;
    sn_kernel kernel;
    sn_merge_part parts[];
} sn_merged;

/* True if an input of `reader` starts where the output of `writer` does. Before buffers are placed
 * as well as after. */
static inline bool sn_part_reads(const sn_merge_part *reader, int input,
                                 const sn_merge_part *writer) {
    return sn_step_has_input(&reader->step, input) &&
           reader->buffers[input] == writer->buffers[writer->step.input_count] &&
           reader->step.inputs[input].offset == writer->step.outputs[0].offset;
}
