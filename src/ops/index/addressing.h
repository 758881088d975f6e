/* The three ways in which indices address data: along an axis, by element, and by tuples.
 * A gather and the scatter of the same name differ only in which way the elements flow. */
#pragma once

#include "ir/op.h"
#include "ops/index/elements.h"

/* The walked shape is a gather's output or a scatter's updates. Each of its axes runs along an
 * axis of the data, of the indices, or of both; -1 stands for none. */
typedef struct sn_addressing {
    int rank;
    int data_axes[SN_MAX_RANK];
    int index_axes[SN_MAX_RANK];
    int first_indexed; /* the indices choose positions on `indexed_count` axes from this one */
    int indexed_count;
} sn_addressing;

/* Each checks input 0 (data) against input 1 (indices). The rank is SN_UNKNOWN_RANK where it
 * depends on a symbol. */
typedef snug_status (*sn_addresser)(const sn_node *node, const sn_type *data,
                                    const sn_type *indices, sn_addressing *addressing);

snug_status sn_address_axis(const sn_node *node, const sn_type *data, const sn_type *indices,
                            sn_addressing *addressing);
snug_status sn_address_elements(const sn_node *node, const sn_type *data, const sn_type *indices,
                                sn_addressing *addressing);
snug_status sn_address_tuples(const sn_node *node, const sn_type *data, const sn_type *indices,
                              sn_addressing *addressing);

/* Sets the shape that a node walks. */
SNUG_MUST_CHECK snug_status sn_infer_walked(const sn_infer *infer, sn_addresser address,
                                            sn_type *walked);

/* The addressing of a call, whose shape rule has accepted the inputs already. */
sn_addressing sn_call_addressing(const sn_call *call, sn_addresser address);

/* `tensor`, which has the data's rank, and the call's indices, in the shape of `walked`. */
sn_indexed sn_index_tensor(const sn_call *call, const sn_addressing *addressing,
                           const sn_tensor *tensor, const sn_tensor *walked);
