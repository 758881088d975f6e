/* Rewrites at the border between an If and its branches. */
#pragma once

#include "passes/edit.h"

#define SN_BRANCH_COUNT 2

/* Branch 0 is taken if the condition holds. Its input i stands for the node's input i + 1. */
sn_graph *sn_branch(const sn_node *node, int index);

/* Gives the branches' inputs what is known outside; a constant is copied in. */
SNUG_MUST_CHECK snug_status sn_enter_branches(sn_node *node);

/* Drops the inputs that neither branch reads. */
SNUG_MUST_CHECK snug_status sn_prune_captures(sn_node *node);

/* Puts the nodes of one branch right after the If, and redirects the uses of its outputs. */
SNUG_MUST_CHECK snug_status sn_inline_branch(sn_node *node, int index);
