/* Captures and replays the steps that do not touch the caller's memory. */
#include "runtime/replay.h"

/* Each holds about 0.3 MiB of the driver's device memory. */
#define MAX_REPLAYS 256

/* Fewer steps cost less to launch than to replay. */
#define SHORTEST_PASSAGE 3

/* A script gives way only after this many plays of others. Were it the least recently used that
 * went, a round of more scripts than fit would capture on every request. */
#define PLAYS_BEFORE_STALE (4 * MAX_REPLAYS)

snug_status sn_launch_steps(const sn_plan *plan, size_t first, size_t end, const sn_frame *frame) {
    for (size_t i = first; i < end; i++) {
        SN_TRY(sn_step_launch(&plan->steps[i], frame));
    }
    return SNUG_OK;
}

static void destroy_passages(sn_device *device, sn_passages *passages) {
    for (size_t i = 0; i < passages->count; i++) {
        device->backend->destroy_replay(device, passages->items[i].replay);
    }
    sn_vector_release(passages);
}

/* Needs the lock. */
static sn_passages take_passages(sn_replay_cache *cache, sn_script *script) {
    sn_passages passages = script->passages;
    for (size_t i = 0; i < cache->scripts.count && passages.count > 0; i++) {
        if (cache->scripts.items[i] == script) {
            cache->scripts.items[i] = cache->scripts.items[--cache->scripts.count];
        }
    }
    cache->replay_count -= passages.count;
    script->passages = (sn_passages){0};
    script->attempted = false;
    return passages;
}

void sn_script_clear(sn_replay_cache *cache, sn_script *script) {
    pthread_mutex_lock(&cache->lock);
    sn_passages passages = take_passages(cache, script);
    pthread_mutex_unlock(&cache->lock);
    destroy_passages(cache->device, &passages);
}

/* Needs the lock. */
static sn_script *stalest(const sn_replay_cache *cache) {
    sn_script *found = NULL;
    for (size_t i = 0; i < cache->scripts.count; i++) {
        sn_script *script = cache->scripts.items[i];
        if (!atomic_load(&script->busy) && cache->clock - script->last_use > PLAYS_BEFORE_STALE &&
            (found == NULL || script->last_use < found->last_use)) {
            found = script;
        }
    }
    return found;
}

/* Counts one more replay, if there is room or room can be made. */
static bool admit_replay(sn_replay_cache *cache) {
    sn_passages dropped = {0};
    pthread_mutex_lock(&cache->lock);
    sn_script *victim = cache->replay_count == MAX_REPLAYS ? stalest(cache) : NULL;
    if (victim != NULL) {
        dropped = take_passages(cache, victim);
    }
    bool admitted = cache->replay_count < MAX_REPLAYS;
    cache->replay_count += admitted;
    pthread_mutex_unlock(&cache->lock);
    destroy_passages(cache->device, &dropped);
    return admitted;
}

static snug_status capture(const sn_plan *plan, const sn_frame *frame, sn_passage *passage) {
    const sn_backend *backend = frame->device->backend;
    SN_TRY(backend->begin_capture(frame->device, frame->stream));
    snug_status status = sn_launch_steps(plan, passage->first, passage->end, frame);
    SN_TRY(backend->end_capture(frame->device, frame->stream, &passage->replay));
    if (status != SNUG_OK) {
        backend->destroy_replay(frame->device, passage->replay);
    }
    return status;
}

/* For an admitted replay. A failure only means that the steps will be launched. */
static void add_passage(sn_replay_cache *cache, sn_script *script, const sn_plan *plan,
                        const sn_frame *frame, sn_passage passage) {
    sn_passages *passages = &script->passages;
    bool captured = sn_vector_reserve(passages, passages->count + 1) == SNUG_OK &&
                    capture(plan, frame, &passage) == SNUG_OK;
    pthread_mutex_lock(&cache->lock);
    bool kept =
        captured && (passages->count > 0 || sn_vector_push(&cache->scripts, script) == SNUG_OK);
    if (kept) {
        passages->items[passages->count++] = passage;
    } else {
        cache->replay_count--;
    }
    pthread_mutex_unlock(&cache->lock);
    if (captured && !kept) {
        cache->device->backend->destroy_replay(cache->device, passage.replay);
    }
}

static void write_script(sn_replay_cache *cache, sn_script *script, const sn_plan *plan,
                         const sn_frame *frame) {
    for (size_t first = 0; first < plan->step_count;) {
        size_t end = first;
        while (end < plan->step_count && !sn_step_touches_ports(&plan->steps[end])) {
            end++;
        }
        if (end - first >= SHORTEST_PASSAGE) {
            if (!admit_replay(cache)) {
                script->attempted = script->passages.count > 0;
                return;
            }
            add_passage(cache, script, plan, frame, (sn_passage){first, end, NULL});
        }
        first = end + 1;
    }
    script->attempted = true;
}

static snug_status play(const sn_script *script, const sn_plan *plan, const sn_frame *frame) {
    size_t next = 0;
    for (size_t i = 0; i < script->passages.count; i++) {
        const sn_passage *passage = &script->passages.items[i];
        SN_TRY(sn_launch_steps(plan, next, passage->first, frame));
        SN_TRY(frame->device->backend->replay(frame->device, passage->replay, frame->stream));
        next = passage->end;
    }
    return sn_launch_steps(plan, next, plan->step_count, frame);
}

snug_status sn_script_play(sn_replay_cache *cache, sn_script *script, const sn_plan *plan,
                           const sn_frame *frame, snug_stream lane_stream, bool steady,
                           bool *replayed) {
    pthread_mutex_lock(&cache->lock);
    atomic_store_explicit(&script->busy, true, memory_order_relaxed);
    script->last_use = ++cache->clock;
    pthread_mutex_unlock(&cache->lock);

    bool moved = script->scratch != frame->bases[SN_SPACE_SCRATCH];
    if (moved) {
        sn_script_clear(cache, script);
        script->scratch = frame->bases[SN_SPACE_SCRATCH];
    }
    if (!script->attempted && (steady || !moved)) {
        sn_frame on_lane = *frame;
        on_lane.stream = lane_stream;
        write_script(cache, script, plan, &on_lane);
    }
    *replayed |= script->passages.count > 0;
    snug_status status = play(script, plan, frame);
    atomic_store_explicit(&script->busy, false, memory_order_release);
    return status;
}
