/* Pictures that are written as slices of the channels of a later concatenation.
 *
 * With channels innermost, such a slice has a gap after each pixel. Its other readers take it as it
 * lies, so a skip connection, a dense block and a stage that concatenates the halves of a split
 * need no Concat step. A reader that cannot step over gaps gets a copy, as for any other layout.
 *
 * At load, values are given homes: a `whole`, which is the result of an outermost Concat, and a
 * first channel in it. A value always equals that range of its whole, so it does no harm to copy it
 * there at any time. The trace makes the whole's buffer when it writes the first slice. */
#pragma once

#include "plan/tracer.h"

/* NULL is the reference kernel too, which takes any strides. */
static inline bool sn_writes_slices(const sn_kernel *kernel) {
    return kernel == NULL || kernel == &sn_reference_kernel || kernel->strided_output;
}

/* concat_homes.c: sets `whole` and `first_channel` of the planner's values. */
SNUG_MUST_CHECK snug_status sn_find_concat_homes(sn_planner *planner);

/* For output 0 of a kernel that can leave gaps, which would otherwise lie as `meta` says. Sets
 * *slot to the value's home, unless it has none that suits. */
SNUG_MUST_CHECK snug_status sn_write_as_slice(sn_tracer *tracer, const sn_value *value,
                                              const sn_meta *meta, sn_slot **slot);

/* If some of a Concat's whole is written, binds its result there, copies in the parts that lie
 * elsewhere, and sets *is_done. */
SNUG_MUST_CHECK snug_status sn_concatenate_slices(sn_tracer *tracer, const sn_node *node,
                                                  sn_slot *const *inputs, const sn_meta *shape,
                                                  bool *is_done);
