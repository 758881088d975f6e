/* The heap behind snug_runtime_allocate. Every function but sn_buffers_close is "Locked". */
#pragma once

#include "base/map.h"
#include "base/vector.h"

typedef struct sn_buffers {
    SN_VECTOR(struct sn_chunk *) chunks;
    SN_VECTOR(struct sn_block *) free_blocks; /* has room for every block */
    sn_map blocks;                            /* by address */
    size_t in_use;                            /* bytes of the chunks that hold a live block */
} sn_buffers;

/* The bytes that could be released now. */
size_t sn_buffers_idle_bytes(snug_runtime *runtime);

/* True if a freed block waits for the work on its stream. */
bool sn_buffers_draining(const snug_runtime *runtime);

/* Relocks if it returns true. Releases one idle chunk of at least this age. */
bool sn_buffers_release_one(snug_runtime *runtime, int age);

/* Relocks. One round of housekeeping. */
void sn_buffers_age(snug_runtime *runtime);

/* Relocks. Releases every chunk without a live block, once the work that uses it is done. */
void sn_buffers_trim(snug_runtime *runtime);

void sn_buffers_close(snug_runtime *runtime);
