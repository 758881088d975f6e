/* Replays: the captured runs of one plan's steps on one lane, and a runtime's bound on them. */
#pragma once

#include <pthread.h>

#include "plan/plan.h"

typedef struct sn_passage {
    size_t first; /* steps */
    size_t end;
    sn_replay *replay;
} sn_passage;

typedef SN_VECTOR(sn_passage) sn_passages;

/* Zero is a script with nothing captured. While busy it belongs to the owner of its lane. */
typedef struct sn_script {
    sn_passages passages;
    const char *scratch; /* the address that they hold */
    bool attempted;
    atomic_bool busy;
    uint64_t last_use;
} sn_script;

typedef struct sn_replay_cache {
    sn_device *device;
    pthread_mutex_t lock;
    SN_VECTOR(sn_script *) scripts; /* those with passages */
    size_t replay_count;
    uint64_t clock;
} sn_replay_cache;

/* Launches the plan, replaying what it can, which it first captures on `lane_stream` if need be.
 * Scratch that is not `steady` must be seen at one address twice running before that. */
SNUG_MUST_CHECK snug_status sn_script_play(sn_replay_cache *cache, sn_script *script,
                                           const sn_plan *plan, const sn_frame *frame,
                                           snug_stream lane_stream, bool steady, bool *replayed);

/* Destroys the script's replays. */
void sn_script_clear(sn_replay_cache *cache, sn_script *script);

SNUG_MUST_CHECK snug_status sn_launch_steps(const sn_plan *plan, size_t first, size_t end,
                                            const sn_frame *frame);
