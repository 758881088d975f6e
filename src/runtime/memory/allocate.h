/* Device memory for callers' tensors. sn_buffers_free gives it back. */
#pragma once

#include "runtime/memory/pool.h"

/* The memory may be used by work on `stream` at once. May wait for room in the budget. */
SNUG_MUST_CHECK snug_status sn_allocate(sn_pool *pool, size_t bytes, snug_stream stream,
                                        void **memory);
