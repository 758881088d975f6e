/* A runtime: one device and everything that its engines share.
 *
 * Lock order. A thread may take these locks only from left to right:
 *
 *   an engine's `building` > the exit gate (background.c) > a plan entry's `tuning` > a leaf
 *
 * The leaves are the locks of the pool, the plan cache, the background thread, the workers, pinned
 * memory and a weight image's `sending`. No other lock is taken while one of them is held. */
#pragma once

#include "base/workers.h"
#include "runtime/engine/background.h"
#include "runtime/engine/modules.h"
#include "runtime/memory/pool.h"
#include "store/cache.h"

struct snug_runtime {
    atomic_int references;
    sn_opened_device opened;
    sn_device *device;
    sn_cache cache;

    /* Each of these has a lock of its own. */
    sn_pool pool;
    sn_workers workers;
    sn_background background;
};

snug_runtime *sn_runtime_retain(snug_runtime *runtime);
