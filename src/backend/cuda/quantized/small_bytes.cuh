/* Hopper's kernel for layers on bytes that are too small to fill it. */
#pragma once

#include "backend/cuda/quantized/job.cuh"

/* True if the TMA unit can feed the job, and all its tiles run at about the same time. */
bool suits_small_blocks(const ByteJob &job);

snug_status run_small_bytes(snug_stream stream, const ByteJob &job);
