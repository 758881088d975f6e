/* Asks the engines and the runtimes, and writes what they say as JSON. */
#include "core/status.h"

#include <stdlib.h>

#include "core/describe.h"
#include "core/members.h"
#include "core/request.h"
#include "support/clock.h"

/* ---- What a request would need ---- */

static bool read_input(const json_t *item, infer_request *request, snug_named_shape *named) {
    const json_t *name;
    request_input *input;
    TRY(require_member(item, "name", JSON_STRING, &name) &&
        find_request_input(request, json_string_value(name), &input));
    const port *source = input->source;
    input->tensor.dtype = source->dtype;
    TRY((read_shape(item, &named->shape) && set_input_shape(input, &named->shape)) ||
        reject_in("input", source->name));
    *named = (snug_named_shape){source->engine_name, input->tensor.shape};
    return source->reshape.rank < 0 ||
           convert_shape(&source->shape, &source->reshape, &named->shape);
}

static bool add_need(const instance *target, const snug_named_shape *shapes, size_t count,
                     json_t *list) {
    snug_need need = SNUG_INIT(snug_need);
    TRY(accepted(snug_engine_memory_for(target->engine, shapes, count, &need)));
    json_t *row = json_pack("{ss sI sI sI sI sb}", "device", target->place->info.device, "scratch",
                            (json_int_t)need.scratch, "live", (json_int_t)need.live, "weights",
                            (json_int_t)need.weights, "budget",
                            (json_int_t)target->place->options.budget, "complete", need.complete);
    return json_array_append_new(list, row) == 0 || obtained(NULL);
}

/* An input that is given twice is refused, so there are never more than the signature has. */
static bool add_needs(const model_version *version, const json_t *inputs, json_t *list) {
    infer_request *request = open_request(&version->form);
    snug_named_shape *shapes = calloc(version->form.inputs.count + 1, sizeof *shapes);
    bool valid = request != NULL && obtained(shapes);
    for (size_t i = 0; valid && i < json_array_size(inputs); i++) {
        valid = read_input(json_array_get(inputs, i), request, &shapes[i]);
    }
    for (size_t i = 0; valid && i < version->queue.instance_count; i++) {
        valid = add_need(&version->queue.instances[i], shapes, json_array_size(inputs), list);
    }
    free(shapes);
    release_request(request);
    return valid;
}

bool model_memory(const operation_call *call, json_t **answer) {
    const json_t *inputs;
    served_model *served;
    model_version *version;
    TRY(get_member(call->body, "inputs", JSON_ARRAY, &inputs) &&
        acquire_model(call->models, call->name, call->version, &served, &version));
    json_t *list = json_array();
    *answer = json_pack("{ss so so}", "name", served->name, "version", version_text(version),
                        "devices", list);
    bool done = (!is_ensemble(served) ||
                 reject("an ensemble has no memory of its own: ask the model of each step")) &&
                obtained(*answer) && add_needs(version, inputs, list);
    release_model(served);
    return done;
}

/* ---- What is held now ---- */

static json_t *describe_devices(const device_set *set) {
    json_t *list = json_array();
    for (const device *place = set->first; place != NULL; place = place->next) {
        snug_memory held = SNUG_INIT(snug_memory);
        if (snug_runtime_memory(place->runtime, &held) == SNUG_OK) {
            json_array_append_new(
                list,
                json_pack("{ss so sb sI sI sI sI sI sI}", "name", place->info.device, "description",
                          any_text(place->info.description), "lost", (bool)place->is_lost, "budget",
                          (json_int_t)held.budget, "total", (json_int_t)held.total, "peak",
                          (json_int_t)held.peak, "weights", (json_int_t)held.weights, "scratch",
                          (json_int_t)held.scratch, "buffers", (json_int_t)held.buffers));
        }
    }
    return list;
}

static json_t *describe_engines(const scheduler *queue) {
    json_t *list = json_array();
    for (const instance *next = queue->instances; next < queue->instances + queue->instance_count;
         next++) {
        snug_engine_stats stats = SNUG_INIT(snug_engine_stats);
        if (snug_engine_statistics(next->engine, &stats) == SNUG_OK) {
            json_array_append_new(
                list, json_pack("{ss sI sb sI sI}", "device", next->place->info.device, "weights",
                                (json_int_t)stats.weights, "resident", stats.resident,
                                "peak_scratch", (json_int_t)stats.peak_scratch, "evictions",
                                (json_int_t)stats.evictions));
        }
    }
    return list;
}

static json_t *describe_version(const char *name, const model_version *version) {
    counts totals = read_counts(version->queue.counters);
    return json_pack("{ss so ss sI sI sI sI sI so}", "name", name, "version", version_text(version),
                     "state", "READY", "requests", (json_int_t)totals.success.count, "failures",
                     (json_int_t)totals.failure.count, "request_ns", (json_int_t)totals.success.ns,
                     "queue_ns", (json_int_t)totals.phase_ns[PHASE_QUEUE], "waiting",
                     (json_int_t)version->queue.waiting.length, "engines",
                     describe_engines(&version->queue));
}

bool server_status(const operation_call *call, json_t **answer) {
    model_states states;
    TRY(read_states(call->models, false, &states));
    json_t *list = json_array();
    for (const model_status *item = states.items; item < states.items + states.count; item++) {
        for (size_t i = 0; item->served != NULL && i < item->served->version_count; i++) {
            json_array_append_new(list, describe_version(item->name, &item->served->versions[i]));
        }
        if (item->served == NULL) {
            json_array_append_new(list, describe_unready(item));
        }
    }
    release_states(&states);
    const model_host *host = &call->models->host;
    *answer = json_pack("{ss sI so so}", "version", snug_version(), "uptime_ms",
                        (json_int_t)((now_ns() - host->started) / NS_PER_MS), "devices",
                        describe_devices(&host->places), "models", list);
    return obtained(*answer);
}
