/* Captures and replays a plan's steps, and keeps the replays within their share of memory. */
#include "runtime/runtime.h"

/* The driver does not say what a replay holds. CUDA takes about 3.3 KiB for each launch. */
#define BYTES_PER_STEP ((size_t)4 << 10)
#define BYTES_PER_RECORDING ((size_t)16 << 10)
#define MOST_BYTES ((size_t)128 << 20)
#define SHARE_OF_LIMIT 16

/* Fewer steps cost less to launch than to replay. */
#define SHORTEST_PASSAGE 3

/* A recording gives way to another only after this many plays of others. Were it the least
 * recently used that went, a round of more scripts than fit would capture on every request. */
#define PLAYS_BEFORE_STALE 1024

#define FIRST_PROBATION 16
#define PROBATION_FACTOR 4

snug_status sn_launch_steps(const sn_plan *plan, size_t first, size_t end, const sn_frame *frame,
                            const sn_mark *mark) {
    for (size_t i = first; i < end; i++) {
        SN_TRY(sn_step_launch(&plan->steps[i], frame));
        if (mark != NULL && mark->step == i) {
            SN_TRY(frame->device->backend->record_event(frame->device, mark->event, frame->stream));
        }
    }
    return SNUG_OK;
}

/* Relocks. */
static void erase(snug_runtime *runtime, sn_script *script) {
    sn_replay_cache *cache = &runtime->replays;
    sn_recording recording = script->recording;
    script->recording = (sn_recording){0};
    if (recording.bytes == 0) {
        return;
    }
    for (size_t i = 0; i < cache->scripts.count; i++) {
        if (cache->scripts.items[i] == script) {
            cache->scripts.items[i] = cache->scripts.items[--cache->scripts.count];
        }
    }
    sn_unlock(runtime);
    for (size_t i = 0; i < recording.passages.count; i++) {
        runtime->device->backend->destroy_replay(runtime->device,
                                                 recording.passages.items[i].replay);
    }
    sn_vector_release(&recording.passages);
    sn_lock(runtime);
    cache->bytes -= recording.bytes;
    sn_announce(runtime);
}

void sn_script_release(snug_runtime *runtime, sn_script *script) {
    if (script->last_use > 0) {
        sn_lock(runtime);
        erase(runtime, script);
        sn_unlock(runtime);
        sn_vector_release(&script->anchors);
    }
}

size_t sn_replays_idle_bytes(const snug_runtime *runtime) {
    size_t bytes = 0;
    for (size_t i = 0; i < runtime->replays.scripts.count; i++) {
        const sn_script *script = runtime->replays.scripts.items[i];
        bytes += script->busy ? 0 : script->recording.bytes;
    }
    return bytes;
}

/* Relocks if it returns true. */
static bool erase_oldest(snug_runtime *runtime, uint64_t least_age) {
    const sn_replay_cache *cache = &runtime->replays;
    sn_script *oldest = NULL;
    for (size_t i = 0; i < cache->scripts.count; i++) {
        sn_script *script = cache->scripts.items[i];
        if (!script->busy && cache->clock - script->last_use >= least_age &&
            (oldest == NULL || script->last_use < oldest->last_use)) {
            oldest = script;
        }
    }
    if (oldest != NULL) {
        erase(runtime, oldest);
    }
    return oldest != NULL;
}

bool sn_replays_release_one(snug_runtime *runtime) {
    return erase_oldest(runtime, 0);
}

/* Relocks. Counts a recording, if that takes room from nothing but stale ones. */
static bool admit(snug_runtime *runtime, sn_script *script, size_t bytes) {
    sn_replay_cache *cache = &runtime->replays;
    size_t share = SN_MIN(MOST_BYTES, runtime->limit / SHARE_OF_LIMIT);
    while (cache->bytes + bytes > share || sn_committed(runtime) + bytes > runtime->limit) {
        if (bytes > share || !erase_oldest(runtime, PLAYS_BEFORE_STALE)) {
            return false;
        }
    }
    if (sn_vector_push(&cache->scripts, script) != SNUG_OK) {
        return false;
    }
    script->recording.bytes = bytes;
    cache->bytes += bytes;
    return true;
}

static snug_status capture(const sn_plan *plan, const sn_frame *frame, sn_passage *passage) {
    const sn_backend *backend = frame->device->backend;
    SN_TRY(backend->begin_capture(frame->device, frame->stream));
    snug_status status = backend->capture_point != NULL
                             ? sn_capture_branches(plan, passage->first, passage->end, frame)
                             : sn_launch_steps(plan, passage->first, passage->end, frame, NULL);
    SN_TRY(backend->end_capture(frame->device, frame->stream, &passage->replay));
    if (status != SNUG_OK) {
        backend->destroy_replay(frame->device, passage->replay);
    }
    return status;
}

/* A failure only means that those steps will be launched. */
static void capture_passages(sn_recording *recording, const sn_plan *plan, const sn_frame *frame) {
    bool covers_all = recording->coverage == SN_COVERS_ALL_STEPS;
    for (size_t first = 0; first < plan->step_count;) {
        sn_passage passage = {.first = first, .end = first};
        while (passage.end < plan->step_count &&
               (covers_all || !sn_step_touches_ports(&plan->steps[passage.end]))) {
            passage.end++;
        }
        if (passage.end - first >= SHORTEST_PASSAGE &&
            sn_vector_reserve(&recording->passages, recording->passages.count + 1) == SNUG_OK &&
            capture(plan, frame, &passage) == SNUG_OK) {
            recording->passages.items[recording->passages.count++] = passage;
        }
        first = passage.end + 1;
    }
}

static void record(snug_runtime *runtime, sn_script *script, sn_coverage coverage,
                   const sn_plan *plan, const sn_frame *frame) {
    size_t bytes = BYTES_PER_RECORDING + plan->step_count * BYTES_PER_STEP;
    sn_lock(runtime);
    erase(runtime, script);
    bool admitted = coverage != SN_COVERS_NOTHING && admit(runtime, script, bytes);
    sn_unlock(runtime);
    if (admitted) {
        script->recording.coverage = coverage;
        capture_passages(&script->recording, plan, frame);
    }
}

static snug_status add_anchors(sn_script *script, const sn_operand *operands, int count) {
    for (int i = 0; i < count; i++) {
        bool is_new = operands[i].space >= SN_SPACE_FIRST_PORT;
        for (size_t known = 0; known < script->anchors.count && is_new; known++) {
            is_new = script->anchors.items[known].space != operands[i].space;
        }
        if (is_new) {
            SN_TRY(sn_vector_push(&script->anchors, (sn_anchor){.space = operands[i].space}));
        }
    }
    return SNUG_OK;
}

static snug_status find_anchors(sn_script *script, const sn_plan *plan) {
    for (size_t i = 0; i < plan->step_count; i++) {
        SN_TRY(add_anchors(script, plan->steps[i].inputs, plan->steps[i].input_count));
        SN_TRY(add_anchors(script, plan->steps[i].outputs, plan->steps[i].output_count));
    }
    return SNUG_OK;
}

static bool keeps_trust(sn_trust *trust, bool moved, bool was_captured) {
    if (moved && was_captured) {
        trust->probation = SN_MAX(FIRST_PROBATION, trust->probation * PROBATION_FACTOR);
    }
    trust->plays = moved ? 1 : trust->plays + 1;
    return trust->plays > trust->probation;
}

/* Notes the frame's addresses. After a move, the answer is never a coverage that held them. A mark
 * counts as a move, since it cannot be recorded from within a replay. */
static sn_coverage choose_coverage(sn_script *script, const sn_frame *frame, bool is_marked) {
    bool scratch_moved = script->scratch != frame->bases[SN_SPACE_SCRATCH];
    script->scratch = frame->bases[SN_SPACE_SCRATCH];
    bool anchors_moved = is_marked;
    for (size_t i = 0; i < script->anchors.count; i++) {
        sn_anchor *anchor = &script->anchors.items[i];
        anchors_moved |= anchor->address != frame->bases[anchor->space];
        anchor->address = frame->bases[anchor->space];
    }
    sn_coverage held = script->recording.coverage;
    bool trusts_scratch =
        keeps_trust(&script->scratch_trust, scratch_moved, held != SN_COVERS_NOTHING);
    bool trusts_anchors =
        keeps_trust(&script->anchor_trust, anchors_moved, held == SN_COVERS_ALL_STEPS);
    if (!trusts_scratch) {
        return SN_COVERS_NOTHING;
    }
    return trusts_anchors && !is_marked ? SN_COVERS_ALL_STEPS : SN_COVERS_INNER_STEPS;
}

static snug_status play(const sn_recording *recording, const sn_plan *plan, const sn_frame *frame,
                        const sn_mark *mark) {
    size_t next = 0;
    for (size_t i = 0; i < recording->passages.count; i++) {
        const sn_passage *passage = &recording->passages.items[i];
        SN_TRY(sn_launch_steps(plan, next, passage->first, frame, mark));
        SN_TRY(frame->device->backend->replay(frame->device, passage->replay, frame->stream));
        next = passage->end;
    }
    return sn_launch_steps(plan, next, plan->step_count, frame, mark);
}

snug_status sn_script_play(snug_runtime *runtime, sn_script *script, const sn_plan *plan,
                           const sn_frame *frame, snug_stream lane_stream, const sn_mark *mark,
                           bool *replayed) {
    if (plan->step_count < SHORTEST_PASSAGE) {
        return sn_launch_steps(plan, 0, plan->step_count, frame, mark);
    }
    sn_lock(runtime);
    atomic_store_explicit(&script->busy, true, memory_order_relaxed);
    script->last_use = ++runtime->replays.clock;
    sn_unlock(runtime);

    snug_status status = script->anchor_trust.plays == 0 ? find_anchors(script, plan) : SNUG_OK;
    if (status == SNUG_OK) {
        sn_coverage coverage = choose_coverage(script, frame, mark != NULL);
        if (coverage != script->recording.coverage) {
            sn_frame on_lane = *frame;
            on_lane.stream = lane_stream;
            record(runtime, script, coverage, plan, &on_lane);
        }
        *replayed |= script->recording.passages.count > 0;
        status = play(&script->recording, plan, frame, mark);
    }
    atomic_store_explicit(&script->busy, false, memory_order_release);
    return status;
}
