/* Checks for operators whose operands have fixed ranks, and readers of their scalars. */
#pragma once

#include "ops/operands.h"

/* Refuses an input that is there and has another rank. */
SNUG_MUST_CHECK snug_status sn_expect_rank(const sn_infer *infer, int input, const char *name,
                                           int rank);

/* Refuses an input that is there and certainly has another shape. */
SNUG_MUST_CHECK snug_status sn_expect_dims(const sn_infer *infer, int input, const char *name,
                                           int rank, const sn_dim *dims);

/* Does nothing for an output that the node lacks. */
void sn_set_dims(const sn_infer *infer, int output, int rank, const sn_dim *dims);

#define SN_DIMS(...) (int)SN_COUNT_OF(((sn_dim[]){__VA_ARGS__})), ((sn_dim[]){__VA_ARGS__})

/* SN_TRY(SN_EXPECT(infer, BIAS, "B", directions, width)); SN_SHAPE(infer, 0, rows, columns); */
#define SN_EXPECT(infer, input, name, ...) sn_expect_dims(infer, input, name, SN_DIMS(__VA_ARGS__))
#define SN_SHAPE(infer, output, ...) sn_set_dims(infer, output, SN_DIMS(__VA_ARGS__))

/* Refuses an input that is there and does not hold reals. */
SNUG_MUST_CHECK snug_status sn_expect_reals(const sn_infer *infer, int input);

/* For every input but those with a bit in `others`; all outputs get the dtype of input 0. */
SNUG_MUST_CHECK snug_status sn_dtypes_real_but(const sn_infer *infer, unsigned others);

/* whole / parts. Refuses a count of parts below 1, and a known size that leaves a remainder. */
SNUG_MUST_CHECK snug_status sn_divide_evenly(const sn_infer *infer, sn_dim whole, sn_dim parts,
                                             const char *name, sn_dim *share);

/* Reads a host input of one integer that is at least `least`. Leaves `size` if it is omitted. */
SNUG_MUST_CHECK snug_status sn_read_size(const sn_infer *infer, int input, const char *name,
                                         int64_t least, sn_dim *size);

/* The place of a string attribute among `words`, which ends with NULL. The first is the default. */
SNUG_MUST_CHECK snug_status sn_read_word(const sn_node *node, const char *name,
                                         const char *const *words, int *index);

/* Refuses a string attribute that is not among `names`. */
SNUG_MUST_CHECK snug_status sn_check_word(const sn_node *node, const char *attribute,
                                          const char *const *names);

/* The place of an attribute that a rule has accepted. */
int sn_node_word(const sn_node *node, const char *name, const char *const *words);

/* A call's input or output; one that is omitted has no dtype. */
sn_tensor sn_input_or_absent(const sn_call *call, int index);
sn_tensor sn_output_or_absent(const sn_call *call, int index);

/* The one integer of a host input. */
int64_t sn_call_int(const sn_call *call, int index, int64_t fallback);

/* `count` items of `size` bytes, or more than any device has if that overflows. */
size_t sn_workspace_bytes(int64_t count, int64_t size);

/* [batch, length, heads * width] seen as [batch, heads, length, width]. Rank 4 stays as it is. */
sn_tensor sn_tensor_by_heads(const sn_tensor *tensor, int64_t heads);
