/* What an ONNX file says of itself, read without importing it. */
#pragma once

#include "base/arena.h"
#include "onnx/wire.h"

/* The result lies in `arena`. Of a damaged file it holds what comes before the damage. */
SNUG_MUST_CHECK snug_status sn_onnx_read_metadata(sn_bytes file, sn_arena *arena,
                                                  snug_metadata *metadata);
