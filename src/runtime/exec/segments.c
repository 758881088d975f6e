/* Crosses from one segment to the next: fetches the values that the planner waits for. */
#include <string.h>

#include "runtime/exec/context.h"

/* A loop may have a segment for each iteration. Those past this many take turns in one place. */
#define MOST_HELD_SEGMENTS 64

/* The caller's input that a read lies in, if the host can read it now; else NULL. */
static const sn_view *readable_input(const sn_run *run, const sn_plan_tensor *read) {
    if (read->space < SN_SPACE_FIRST_PORT) {
        return NULL;
    }
    const sn_view *view = &run->views[read->space - SN_SPACE_FIRST_PORT];
    bool is_ready = view->place == SN_PLACE_PAGEABLE || run->engine->runtime->device->is_host ||
                    (view->place == SN_PLACE_PINNED && !run->lease.enqueued);
    return is_ready ? view : NULL;
}

static snug_status fetch(sn_run *run, const sn_plan *plan, char *bytes) {
    sn_downloads downloads;
    sn_downloads_begin(&downloads, &run->engine->pool->pinned, run->lease.stream);
    snug_status status = SNUG_OK;
    bool waits = false;
    for (size_t i = 0; i < plan->read_count && status == SNUG_OK; i++) {
        const sn_plan_tensor *read = &plan->reads[i];
        const sn_view *input = readable_input(run, read);
        if (read->size > 0 && input != NULL) {
            sn_view_gather(input, read->offset, read->size, bytes);
        } else if (read->size > 0) {
            sn_view to = sn_view_of_bytes(bytes, read->size, SN_PLACE_PAGEABLE);
            status = sn_download(&downloads, &to, run->context->bases[read->space] + read->offset);
            waits = true;
        }
        bytes += read->size;
    }
    if (waits && status == SNUG_OK) {
        atomic_fetch_add(&run->engine->counters.size_waits, 1);
        status = sn_wait_for_results(run);
    }
    return sn_downloads_finish(&downloads, status);
}

snug_status sn_find_next_plan(sn_run *run) {
    snug_context *context = run->context;
    sn_plan_version *parent = context->segments.items[run->segment_count - 1].version;
    sn_key key = {.size = SN_KEY_HEADER + parent->plan->read_size};
    SN_TRY(sn_vector_reserve(&context->later_key, key.size));
    key.bytes = memcpy(context->later_key.items, &parent->id, SN_KEY_HEADER);
    SN_TRY(fetch(run, parent->plan, key.bytes + SN_KEY_HEADER));
    size_t place = SN_MIN(run->segment_count, MOST_HELD_SEGMENTS - 1);
    if (place == context->segments.count) {
        SN_TRY(sn_vector_push(&context->segments, (sn_plan_ref){0}));
    }
    SN_TRY(
        sn_find_plan(run->engine, &key, parent, SN_EFFORT_QUICK, &context->segments.items[place]));
    run->segment_count = place + 1;
    return SNUG_OK;
}
