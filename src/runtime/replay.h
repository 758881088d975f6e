/* Replays: the captured steps of one plan on one lane, and a runtime's bound on them.
 *
 * A replay holds addresses. While the caller's tensors stay where they are, all the steps make
 * one replay. Once they move, the steps that touch them are launched and the rest replayed. Each
 * move that costs a capture lengthens the wait for the next, so no caller captures for ever. */
#pragma once

#include "plan/plan.h"

typedef struct sn_passage {
    size_t first; /* steps */
    size_t end;
    sn_replay *replay;
} sn_passage;

typedef enum sn_coverage {
    SN_COVERS_NOTHING,
    SN_COVERS_INNER_STEPS, /* those that touch none of the caller's tensors */
    SN_COVERS_ALL_STEPS,
} sn_coverage;

typedef struct sn_recording {
    sn_coverage coverage;
    SN_VECTOR(sn_passage) passages;
    size_t bytes; /* its part of the cache's */
} sn_recording;

/* Addresses are trusted once they have been the same for more plays than `probation`. */
typedef struct sn_trust {
    uint64_t plays;
    uint64_t probation;
} sn_trust;

/* A space of the caller's that some step touches, and where it was last. */
typedef struct sn_anchor {
    int32_t space;
    const char *address;
} sn_anchor;

/* Zero is a script that was never played. While busy it belongs to the owner of its lane;
 * otherwise its recording may be taken under the runtime's lock. */
typedef struct sn_script {
    sn_recording recording;
    const char *scratch;
    SN_VECTOR(sn_anchor) anchors;
    sn_trust scratch_trust;
    sn_trust anchor_trust;
    atomic_bool busy;
    uint64_t last_use;
} sn_script;

/* Guarded by the runtime's lock. */
typedef struct sn_replay_cache {
    SN_VECTOR(sn_script *) scripts; /* those whose recordings are counted */
    size_t bytes;                   /* an estimate of the driver's memory for them */
    uint64_t clock;
} sn_replay_cache;

/* An event to record right after a step that touches the caller's memory. */
typedef struct sn_mark {
    sn_event *event;
    size_t step;
} sn_mark;

/* Launches the plan, replaying what it can, which it first captures on `lane_stream` if need be. */
SNUG_MUST_CHECK snug_status sn_script_play(snug_runtime *runtime, sn_script *script,
                                           const sn_plan *plan, const sn_frame *frame,
                                           snug_stream lane_stream, const sn_mark *mark,
                                           bool *replayed);

void sn_script_release(snug_runtime *runtime, sn_script *script);

/* Locked. The bytes that could be released now. */
size_t sn_replays_idle_bytes(const snug_runtime *runtime);

/* Relocks if it returns true. Destroys the least recently used recording that is not playing. */
bool sn_replays_release_one(snug_runtime *runtime);

/* `mark` may be NULL, here and above. */
SNUG_MUST_CHECK snug_status sn_launch_steps(const sn_plan *plan, size_t first, size_t end,
                                            const sn_frame *frame, const sn_mark *mark);

/* The same within a capture, on a back end that has capture points. */
SNUG_MUST_CHECK snug_status sn_capture_branches(const sn_plan *plan, size_t first, size_t end,
                                                const sn_frame *frame);
