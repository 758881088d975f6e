/* Running an operator's rules, and the helpers that rules share. */
#pragma once

#include "ir/op.h"
#include "ops/traits.h"

/* Runs the dtype rule, then the shape rule unless an input's rank is unknown, and checks the
 * size of each known output. The message names the node. */
SNUG_MUST_CHECK snug_status sn_infer_node(const sn_infer *infer);

/* A rule's refusal. The compiler turns it into SNUG_INVALID_MODEL. */
#define sn_reject(...) sn_fail(SNUG_INVALID_ARGUMENT, __VA_ARGS__)

/* NULL if the input is omitted. */
const sn_fact *sn_infer_input(const sn_infer *infer, int index);

/* A short list of integers read from a host input: axes, a shape, pads. */
typedef struct sn_list {
    int count; /* 0 for an omitted input; -1 if not even the length is known yet */
    bool present;
    bool known; /* every item is a number */
    sn_dim items[2 * SN_MAX_RANK];
} sn_list;

/* Items that are not known yet come as symbols. Refuses an input that holds no integers. */
SNUG_MUST_CHECK snug_status sn_infer_list(const sn_infer *infer, int index, sn_list *list);

/* What the compiler knows of a value, which may be NULL. */
sn_fact sn_value_fact(const sn_value *value);

/* An input as the node's shape rule reads it. False if it is no list of a known length. */
bool sn_node_list(const sn_node *node, int input, sn_list *list);

/* The same for a call, whose shape rule has accepted the input already. */
sn_list sn_call_list(const sn_call *call, int index);

/* NULL if omitted. */
const sn_tensor *sn_call_input(const sn_call *call, int index);
const sn_tensor *sn_call_output(const sn_call *call, int index);

/* Resolves a possibly negative axis, or refuses it. */
SNUG_MUST_CHECK snug_status sn_resolve_axis(int64_t axis, int rank, int *resolved);

/* The same for a node's attribute that the shape rule has accepted already. */
int sn_node_axis(const sn_node *node, int64_t fallback, int rank);

/* Resolves a list of known, distinct axes into a bit per axis. */
SNUG_MUST_CHECK snug_status sn_resolve_axes(const sn_list *axes, int rank, unsigned *mask);

/* The input axis that each output axis of a Transpose comes from. */
snug_status sn_read_permutation(const sn_node *node, int rank, int order[SN_MAX_RANK]);

/* Widens the shape of `result` to take in `operand`, by NumPy's rule. */
SNUG_MUST_CHECK snug_status sn_broadcast_shapes(sn_dims *dims, sn_type *result,
                                                const sn_type *operand);

/* Refuses an operand that certainly does not stretch to the shape of `target`. */
SNUG_MUST_CHECK snug_status sn_check_stretches(const sn_type *operand, const sn_type *target);

/* Sets an output's rank, with every dimension a fresh unknown. Only while compiling. */
void sn_infer_rank_only(const sn_infer *infer, int output, int rank);

/* Copies a shape, keeping the dtype of `to`. */
void sn_copy_shape(sn_type *to, const sn_type *from);

/* Rules that many operators use as they are. */
snug_status sn_shapes_like_input(const sn_infer *infer); /* output 0 has input 0's shape */
snug_status sn_dtypes_real(const sn_infer *infer);       /* all inputs but host ones hold reals */
snug_status sn_dtypes_int64(const sn_infer *infer);
