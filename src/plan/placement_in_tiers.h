/* The quick placement of a tiled plan. */
#pragma once

#include "plan/placement.h"

/* As sn_place_quickly, and never looser. No block is fixed. */
SNUG_MUST_CHECK snug_status sn_place_in_tiers(sn_block *blocks, size_t count);
