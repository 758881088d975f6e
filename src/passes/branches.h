/* Rewrites at the border between an If or a Loop and its bodies. */
#pragma once

#include "ops/control/control.h"
#include "passes/edit.h"

/* Gives the bodies' inputs types that hold whenever they run; a constant is copied in. */
SNUG_MUST_CHECK snug_status sn_enter_bodies(sn_node *node);

/* Drops the captures that no body reads. */
SNUG_MUST_CHECK snug_status sn_prune_captures(sn_node *node);

/* Puts the nodes of one branch right after the If, and redirects the uses of its outputs. */
SNUG_MUST_CHECK snug_status sn_inline_branch(sn_node *node, int index);
