/* Checks and readers of an operator's operands, for the rules of every family. */
#pragma once

#include "ops/rules.h"

/* Refuses two inputs of different dtypes, unless one is omitted. float32, float16 and bfloat16
 * may mix, because weights keep float32 beside 16-bit activations. */
SNUG_MUST_CHECK snug_status sn_check_alike(const sn_infer *infer, int first, int second);

/* Refuses an input that is there and does not hold integers. */
SNUG_MUST_CHECK snug_status sn_check_integers(const sn_infer *infer, int input, const char *name);

/* Refuses an input that is there and certainly does not have `count` elements. */
SNUG_MUST_CHECK snug_status sn_check_count(const sn_infer *infer, int input, int64_t count,
                                           const char *name);

/* Refuses an input of a lower rank. */
SNUG_MUST_CHECK snug_status sn_check_least_rank(const sn_infer *infer, int input, int rank);

/* Refuses a rank that no tensor can have. */
SNUG_MUST_CHECK snug_status sn_check_result_rank(int rank);

/* Reads a dtype from an attribute; without a fallback, the attribute is required. */
SNUG_MUST_CHECK snug_status sn_read_dtype(const sn_node *node, const char *name,
                                          snug_dtype fallback, snug_dtype *dtype);

/* Reads a host input that lists sizes. The rank stays unknown if the list's length is. */
SNUG_MUST_CHECK snug_status sn_read_shape(const sn_infer *infer, int input, sn_type *shape);

/* Resolves a list of known, distinct axes in order; an omitted list means the first `count`. */
SNUG_MUST_CHECK snug_status sn_list_axes(const sn_list *list, int count, int rank,
                                         int axes[SN_MAX_RANK]);

/* Dtype rules that give every output input 0's dtype. The second wants all inputs alike. */
snug_status sn_dtypes_of_first(const sn_infer *infer);
snug_status sn_dtypes_all_alike(const sn_infer *infer);
