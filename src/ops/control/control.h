/* The operators that the planner carries out itself, as the passes and the planner see them.
 *
 * If:   inputs are the condition, then captures. Input i of a branch stands for input i + 1.
 * Loop: inputs are the trip count, the condition, the carried values, then captures, and the body's
 *       inputs match them one for one, its first being the iteration's number. The body gives the
 *       next condition and the carried values; the node gives their last state. Import spells scan
 *       outputs as carried sequences, and Scan and SequenceMap as Loops. */
#pragma once

#include "ir/op.h"

enum {
    SN_LOOP_TRIPS,
    SN_LOOP_CONDITION,
    SN_LOOP_FIRST_CARRIED,
};

extern const sn_op sn_if_op;
extern const sn_op sn_loop_op;
extern const sn_op sn_sequence_empty_op;
extern const sn_op sn_sequence_construct_op;
extern const sn_op sn_sequence_insert_op;
extern const sn_op sn_sequence_erase_op;
extern const sn_op sn_add_part_op; /* appends to a sequence that will only be joined along `axis` */
extern const sn_op sn_sequence_at_op;
extern const sn_op sn_sequence_length_op;
extern const sn_op sn_split_to_sequence_op;
extern const sn_op sn_concat_from_sequence_op;

/* Zero for a node without subgraphs. An If takes body 0 if its condition holds. */
static inline int sn_body_count(const sn_node *node) {
    return node->op == &sn_if_op ? 2 : node->op == &sn_loop_op;
}

const char *sn_body_name(const sn_node *node, int index);
sn_graph *sn_body(const sn_node *node, int index);

/* The input of a body that stands for the node's input, or NULL for the condition of an If. */
sn_value *sn_body_input(const sn_node *node, int index, int input);

static inline int sn_first_capture(const sn_node *node) {
    return node->op == &sn_if_op ? 1 : SN_LOOP_FIRST_CARRIED + node->output_count;
}

/* True if the planner needs the input's elements: to steer the node, or to evaluate it. */
static inline bool sn_needs_on_host(const sn_node *node, int input) {
    if (node->op == &sn_loop_op) {
        return sn_body_input(node, 0, input)->on_host;
    }
    return node->on_host ? !(node->op->flags & SN_OP_SHAPE_ONLY)
                         : sn_op_reads_on_host(node->op, input);
}

/* What the compiler knows of a tensor, or of every element of a sequence. */
typedef struct sn_outline {
    sn_value_kind kind;
    sn_type type;
} sn_outline;

static inline sn_outline sn_outline_of(const sn_value *value) {
    return (sn_outline){value->kind, value->type};
}

/* Widens `outline` until it holds for `other` too. Refuses different kinds or dtypes. */
SNUG_MUST_CHECK snug_status sn_outline_join(sn_dims *dims, sn_outline *outline,
                                            const sn_outline *other);

/* These operators' rules run only while compiling, and set the kinds of their outputs too. */
void sn_infer_outline(const sn_infer *infer, int output, const sn_outline *outline);
snug_status sn_shapes_settled(const sn_infer *infer);
