/* What an engine can be asked about a set of shapes: memory, the plan, and to tune for them. */
#include <string.h>

#include "passes/analysis/bounds.h"
#include "runtime/engine/engine.h"

/* The caller's shapes, or one corner of a profile. */
typedef struct question {
    const snug_named_shape *shapes;
    size_t count;
    const snug_profile *profile;
    bool at_optimum; /* else at the maximum */
} question;

static bool is_fixed(const snug_shape *shape) {
    bool fixed = shape->rank >= 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        fixed = fixed && shape->dims[axis] >= 0;
    }
    return fixed;
}

/* Gives each input its shape from the question or else the model, or NULL where neither has one. */
static snug_status gather_shapes(const snug_engine *engine, const question *asked,
                                 const snug_shape **shapes) {
    if (asked->count > 0 && asked->shapes == NULL) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "count is %zu, but shapes is NULL", asked->count);
    }
    size_t port;
    for (port = 0; port < engine->input_count; port++) {
        shapes[port] = is_fixed(&engine->ports[port].shape) ? &engine->ports[port].shape : NULL;
    }
    for (size_t i = 0; asked->profile != NULL && i < asked->profile->range_count; i++) {
        const snug_profile_range *range = &asked->profile->ranges[i];
        SN_TRY(sn_find_input(engine, range->input, &port));
        shapes[port] = asked->at_optimum ? &range->opt : &range->max;
    }
    for (size_t i = 0; i < asked->count; i++) {
        SN_TRY(sn_find_input(engine, asked->shapes[i].input, &port));
        shapes[port] = &asked->shapes[i].shape;
    }
    return SNUG_OK;
}

static snug_status set_shapes(const snug_engine *engine, const snug_shape *const *shapes,
                              const sn_key *key) {
    for (size_t i = 0; i < engine->input_count; i++) {
        if (shapes[i] == NULL) {
            return sn_refuse_input(&engine->ports[i],
                                   "varies in size: expected a shape or a profile for it");
        }
        SN_TRY(sn_check_input_shape(&engine->ports[i], shapes[i]));
        sn_key_set_shape(key, i, shapes[i]->rank, shapes[i]->dims);
    }
    return sn_check_profiles(engine, sn_key_shapes(key), -1);
}

static snug_status fill_key(const snug_engine *engine, const question *asked, const sn_key *key) {
    const snug_shape **shapes = sn_alloc(engine->input_count, sizeof(const snug_shape *));
    snug_status status =
        shapes != NULL ? gather_shapes(engine, asked, shapes) : sn_fail_host_memory();
    if (status == SNUG_OK) {
        status = set_shapes(engine, shapes, key);
    }
    sn_free(shapes);
    return status;
}

static snug_status answer(snug_engine *engine, const question *asked, sn_effort effort,
                          sn_plan_ref *ref) {
    sn_key key;
    SN_TRY(sn_key_create(engine, &key));
    snug_status status = fill_key(engine, asked, &key);
    if (status == SNUG_OK) {
        status = sn_find_plan(engine, &key, NULL, effort, ref);
    }
    sn_free(key.bytes);
    return status;
}

static snug_status raise_least(snug_engine *engine, const sn_key *key, size_t *least) {
    sn_plan_ref ref = {0};
    size_t found = 0;
    snug_status status = sn_find_plan(engine, key, NULL, SN_EFFORT_QUICK, &ref);
    if (status == SNUG_OK) {
        status = sn_find_least_scratch(engine, &ref, &found);
    }
    sn_plan_ref_release(engine, &ref);
    *least = SN_MAX(*least, found);
    return status;
}

snug_status sn_write_need(snug_engine *engine, const sn_plan_ref *ref, const sn_key *staged,
                          size_t scratch, snug_need *need) {
    const sn_plan *plan = ref->version->plan;
    size_t least = 0;
    /* It takes a tiled plan, which a caller with the earlier struct should not pay for. */
    if (need->size > offsetof(snug_need, least)) {
        SN_TRY(sn_find_least_scratch(engine, ref, &least));
        SN_TRY(staged != NULL ? raise_least(engine, staged, &least) : SNUG_OK);
    }
    snug_need ours = {.scratch = scratch,
                      .live = plan->live_size,
                      .weights = engine->weights->image_size,
                      .complete = plan->read_count == 0,
                      .least = SN_MIN(least, scratch)};
    return sn_write_sized(need, &ours, sizeof ours);
}

static snug_status measure(snug_engine *engine, const question *asked, snug_need *need) {
    SN_TRY(sn_ensure_built(engine, NULL));
    sn_plan_ref ref = {0};
    snug_status status = answer(engine, asked, SN_EFFORT_THOROUGH, &ref);
    if (status == SNUG_OK) {
        sn_plan_ref_quote(engine, &ref);
        status = sn_write_need(engine, &ref, NULL, ref.version->plan->scratch_size, need);
    }
    sn_plan_ref_release(engine, &ref);
    return status;
}

snug_status snug_engine_memory_for(snug_engine *engine, const snug_named_shape *shapes,
                                   size_t count, snug_need *need) {
    SN_REQUIRE(engine);
    SN_REQUIRE(need);
    return measure(engine, &(question){.shapes = shapes, .count = count}, need);
}

snug_status snug_engine_memory_for_profile(snug_engine *engine, size_t profile, snug_need *need) {
    SN_REQUIRE(engine);
    SN_REQUIRE(need);
    if (profile >= engine->options.profile_count) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "there is no profile %zu: the engine has %zu",
                       profile, engine->options.profile_count);
    }
    question asked = {.profile = &engine->options.profiles[profile]};
    SN_TRY_IN(measure(engine, &asked, need), "profile %zu", profile);
    return SNUG_OK;
}

snug_status snug_engine_memory(snug_engine *engine, snug_need *need) {
    SN_REQUIRE(engine);
    SN_REQUIRE(need);
    if (engine->options.profile_count == 0) {
        return measure(engine, &(question){0}, need);
    }
    SN_TRY(sn_ensure_built(engine, NULL));
    snug_need largest = {.weights = engine->weights->image_size, .complete = true};
    for (size_t i = 0; i < engine->options.profile_count; i++) {
        snug_need one = SNUG_INIT(snug_need);
        SN_TRY(snug_engine_memory_for_profile(engine, i, &one));
        largest.scratch = SN_MAX(largest.scratch, one.scratch);
        largest.least = SN_MAX(largest.least, one.least);
        largest.live = SN_MAX(largest.live, one.live);
        largest.complete = largest.complete && one.complete;
    }
    return sn_write_sized(need, &largest, sizeof largest);
}

snug_status snug_engine_output_bound(snug_engine *engine, const snug_named_shape *shapes,
                                     size_t count, size_t output, snug_shape *bound) {
    SN_REQUIRE(engine);
    SN_REQUIRE(bound);
    snug_port port = SNUG_INIT(snug_port);
    SN_TRY(snug_engine_output(engine, output, &port));
    SN_TRY(sn_ensure_built(engine, NULL));
    sn_plan_ref ref = {0};
    snug_status status =
        answer(engine, &(question){.shapes = shapes, .count = count}, SN_EFFORT_QUICK, &ref);
    if (status == SNUG_OK && ref.version->plan->outputs != NULL) {
        *bound = sn_type_shape(&ref.version->plan->outputs[output].type);
    } else if (status == SNUG_OK) {
        status =
            sn_bound_output(engine->program->model, sn_key_shapes(&ref.entry->key), output, bound);
    }
    sn_plan_ref_release(engine, &ref);
    return status;
}

static snug_status tune(snug_engine *engine, const question *asked, sn_patience patience,
                        sn_progress *progress) {
    sn_plan_ref ref = {0};
    snug_status status = answer(engine, asked, SN_EFFORT_QUICK, &ref);
    if (status == SNUG_OK) {
        pthread_mutex_lock(&ref.entry->tuning);
        ref.entry->expected = true;
        status = sn_tune(engine, &ref, patience, progress);
        pthread_mutex_unlock(&ref.entry->tuning);
    }
    sn_plan_ref_release(engine, &ref);
    return status;
}

snug_status snug_engine_tune(snug_engine *engine, const snug_named_shape *shapes, size_t count) {
    SN_REQUIRE(engine);
    SN_TRY(sn_ensure_built(engine, NULL));
    return tune(engine, &(question){.shapes = shapes, .count = count}, SN_WAITS, NULL);
}

/* A profile names no input twice, so counting tells. */
static bool decides_every_input(const snug_engine *engine, const snug_profile *profile) {
    size_t undecided = 0;
    size_t port;
    for (port = 0; port < engine->input_count; port++) {
        undecided += !is_fixed(&engine->ports[port].shape);
    }
    for (size_t i = 0; i < profile->range_count; i++) {
        undecided -= sn_find_input(engine, profile->ranges[i].input, &port) == SNUG_OK &&
                     !is_fixed(&engine->ports[port].shape);
    }
    return undecided == 0;
}

/* Has the first request at these shapes tune them. */
static snug_status announce(snug_engine *engine, const question *asked, size_t *scratch) {
    sn_plan_ref ref = {0};
    snug_status status = answer(engine, asked, SN_EFFORT_QUICK, &ref);
    if (status == SNUG_OK) {
        ref.entry->expected = true;
        ref.entry->due = 1;
        *scratch = ref.version->plan->scratch_size;
    }
    sn_plan_ref_release(engine, &ref);
    return status;
}

snug_status sn_tune_profiles(snug_engine *engine, bool tunes_now, sn_progress *progress) {
    const snug_profile *profiles = engine->options.profiles;
    question smallest = {0};
    size_t least = SIZE_MAX;
    for (size_t i = 0; i < engine->options.profile_count; i++) {
        question asked = {.profile = &profiles[i], .at_optimum = true};
        size_t scratch = SIZE_MAX;
        snug_status status = decides_every_input(engine, &profiles[i])
                                 ? announce(engine, &asked, &scratch)
                                 : SNUG_OK;
        SN_TRY_IN(status == SNUG_OUT_OF_MEMORY ? SNUG_OK : status, "profile %zu: opt", i);
        if (scratch < least) {
            least = scratch;
            smallest = asked;
        }
    }
    snug_status status = tunes_now && smallest.profile != NULL
                             ? tune(engine, &smallest, SN_RECLAIMS, progress)
                             : SNUG_OK;
    SN_TRY_IN(status == SNUG_OUT_OF_MEMORY ? SNUG_OK : status, "profile %td: opt",
              smallest.profile - profiles);
    return SNUG_OK;
}

/* Every name of a report, each with its terminator: the steps', then the buffers'. */
static void list_names(const sn_plan *plan, sn_text *names) {
    for (size_t i = 0; i < plan->step_count; i++) {
        const sn_step *step = &plan->steps[i];
        sn_text_append(names, "%s (%s)%c", sn_step_node_name(step), sn_step_op_name(step), '\0');
    }
    for (size_t i = 0; i < plan->buffer_count; i++) {
        const char *name = plan->buffers[i].name;
        sn_text_append(names, "%s%c", name != NULL ? name : "", '\0');
    }
}

/* One allocation, so that snug_free frees it. */
static snug_plan_report *make_report(const sn_plan *plan, size_t output_count,
                                     const sn_text *names) {
    snug_plan_report *report =
        sn_alloc(1, sizeof *report + plan->buffer_count * sizeof(snug_plan_buffer) +
                        output_count * sizeof(snug_shape) + plan->step_count * sizeof(char *) +
                        names->length);
    if (report == NULL) {
        return NULL;
    }
    snug_plan_buffer *buffers = (snug_plan_buffer *)(report + 1);
    snug_shape *shapes = (snug_shape *)(buffers + plan->buffer_count);
    const char **steps = (const char **)(shapes + output_count);
    const char *name = memcpy(steps + plan->step_count, sn_text_peek(names), names->length);
    for (size_t i = 0; i < plan->step_count; i++, name += strlen(name) + 1) {
        steps[i] = name;
    }
    for (size_t i = 0; i < plan->buffer_count; i++, name += strlen(name) + 1) {
        buffers[i] = plan->buffers[i];
        buffers[i].name = name;
    }
    for (size_t i = 0; i < output_count; i++) {
        shapes[i] = sn_type_shape(&plan->outputs[i].type);
    }
    *report = (snug_plan_report){.step_count = plan->step_count,
                                 .step_names = steps,
                                 .buffer_count = plan->buffer_count,
                                 .buffers = buffers,
                                 .output_count = output_count,
                                 .output_shapes = shapes};
    return report;
}

snug_status snug_engine_plan_report(snug_engine *engine, const snug_named_shape *shapes,
                                    size_t count, snug_plan_report **report) {
    return snug_engine_plan_report_within(engine, shapes, count, UINT64_MAX, report);
}

snug_status snug_engine_plan_report_within(snug_engine *engine, const snug_named_shape *shapes,
                                           size_t count, uint64_t scratch,
                                           snug_plan_report **report) {
    SN_REQUIRE(engine);
    SN_REQUIRE(report);
    *report = NULL;
    SN_TRY(sn_ensure_built(engine, NULL));
    sn_plan_ref ref = {0};
    snug_status status =
        answer(engine, &(question){.shapes = shapes, .count = count}, SN_EFFORT_THOROUGH, &ref);
    if (status == SNUG_OK) {
        status = sn_plan_ref_shrink(engine, scratch, &ref);
    }
    if (status == SNUG_OK) {
        const sn_plan *plan = ref.version->plan;
        size_t output_count = plan->read_count == 0 ? engine->port_count - engine->input_count : 0;
        sn_text names = {0};
        list_names(plan, &names);
        *report = names.failed ? NULL : make_report(plan, output_count, &names);
        status = *report != NULL ? SNUG_OK : sn_fail_host_memory();
        sn_text_release(&names);
    }
    sn_plan_ref_release(engine, &ref);
    return status;
}
