/* Quick evaluation of host nodes that work on a few integers of fixed shapes. */
#pragma once

#include "plan/tape.h"

typedef struct sn_shortcut sn_shortcut;

/* Leaves *found alone if the node has no shortcut. */
SNUG_MUST_CHECK snug_status sn_find_shortcut(const sn_node *node, sn_arena *arena,
                                             const sn_shortcut **found);

/* Gives the node's output, from its inputs' metas on the host. */
snug_status sn_shortcut_rule(sn_rule_call *call);
