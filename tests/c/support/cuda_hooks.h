/* Some of the test device's hooks, laid over a real GPU so that the same tests run there: holding a
 * stream, limiting memory, failing graphs, and counting all but single launches. */
#pragma once

#include "backend/test/hooks.h"

/* Call before the driver starts. */
void prepare_for_cuda(void);

/* For a device that has just been opened. One device at a time. */
void add_cuda_hooks(sn_device *device);
