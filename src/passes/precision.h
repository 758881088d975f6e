/* Choosing where 16 bits will do. */
#pragma once

#include "ir/op.h"

/* ScaledAttention reads this input in whatever type it comes. */
#define SN_ATTENTION_MASK 3

/* Sets `full_precision` on every node. Expects Pointwise nodes and the host marked. */
SNUG_MUST_CHECK snug_status sn_choose_full_precision(sn_model *model);

/* True for coordinates, such as RoiAlign's boxes, which stay as they are beside narrow features. */
bool sn_reads_positions(const sn_node *node, int input);
