/* Loads a model's versions onto the devices that its config asks for. */
#include "models/model.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "config/fields.h"

static bool has_gpu(const devices *set) {
    for (const device *place = set->first; place != NULL; place = place->next) {
        if (!place->info.is_host) {
            return true;
        }
    }
    return false;
}

/* A server without a GPU runs every group on its CPU. */
static bool group_uses(const instance_group *group, const devices *set, const device *place) {
    if (group->kind == KIND_CPU || !has_gpu(set)) {
        return place->info.is_host;
    }
    if (group->kind == KIND_AUTO) {
        return place->is_listed;
    }
    return !place->info.is_host &&
           (group->gpus.count == 0 || integers_include(&group->gpus, place->info.ordinal));
}

static bool prepare_group(const char *name, const instance_group *group, devices *set) {
    TRY(group->kind != KIND_CPU || ensure_cpu(set));
    if (group->kind == KIND_GPU && !has_gpu(set)) {
        log_line("warning: model '%s' asks for a GPU, but runs on the CPU", name);
        return true;
    }
    for (size_t i = 0; i < group->gpus.count; i++) {
        const device *place = set->first;
        while (place != NULL &&
               (place->info.is_host || place->info.ordinal != group->gpus.items[i])) {
            place = place->next;
        }
        TRY(place != NULL || reject("instance_group asks for GPU %lld, which --device leaves out",
                                    (long long)group->gpus.items[i]));
    }
    return true;
}

static bool keep_building(void *user, const char *stage, double fraction) {
    (void)stage;
    (void)fraction;
    const model_host *host = user;
    return !host->draining;
}

static bool add_instances(model_host *host, const model_config *config, const char *path,
                          scheduler *queue) {
    snug_engine_options options = host->options->engine;
    options.precision = config->precision != 0 ? config->precision : options.precision;
    options.progress = keep_building;
    options.progress_user = host;
    for (device *place = host->places.first; place != NULL; place = place->next) {
        int64_t count = 0;
        for (size_t i = 0; i < config->group_count; i++) {
            count +=
                group_uses(&config->groups[i], &host->places, place) ? config->groups[i].count : 0;
        }
        if (count == 0) {
            continue;
        }
        instance *list = reallocarray(queue->instances, queue->instance_count + 1, sizeof *list);
        TRY(obtained(list));
        queue->instances = list;
        instance *added = &list[queue->instance_count++];
        *added = (instance){.place = place, .count = count};
        TRY(accepted_on(place, snug_engine_load(place->runtime, path, &options, &added->engine)) &&
            add_contexts(added));
    }
    return queue->instance_count > 0 || reject("instance_group leaves it no device");
}

static bool load_version(model_host *host, const listed_model *source, const model_config *config,
                         statistics **counters, model_version *version) {
    const server_options *options = host->options;
    const batching_config *batching = &config->batching;
    scheduler *queue = &version->queue;
    *queue = (scheduler){.form = &version->form,
                         .batching = batching,
                         .counters = statistics_for(counters, version->number),
                         .draining = &host->draining,
                         .max_queue = batching->max_queue_size > 0 ? batching->max_queue_size
                                                                   : options->max_queue,
                         .timeout_ns = batching->timeout_us > 0
                                           ? duration_ns((double)batching->timeout_us, NS_PER_US)
                                           : duration_ns(options->queue_timeout, NS_PER_S),
                         .lock = PTHREAD_MUTEX_INITIALIZER};
    buffer path = {0};
    bool valid = queue->counters != NULL &&
                 find_model_file(source, config, version->number, &path) &&
                 add_instances(host, config, path.data, queue);
    buffer_release(&path);
    TRY(valid);
    TRY(make_signature(queue->instances[0].engine, config, options->max_batch, &version->form) &&
        load_labels(&version->form, source->path));
    for (size_t i = 1; i < queue->instance_count; i++) {
        snug_engine_info info = SNUG_INIT(snug_engine_info);
        TRY(accepted(snug_engine_describe(queue->instances[i].engine, &info)));
        TRY((info.input_count == version->form.inputs.count &&
             info.output_count == version->form.engine_output_count) ||
            reject("its file changed while it was loading"));
        version->form.merged_rows = info.splits_batches ? version->form.merged_rows : 0;
    }
    if (batching->is_given && version->form.merged_rows == 0) {
        log_line("warning: model '%s': requests are not batched, since %s", source->name,
                 options->engine.deterministic ? "a batch could change their bits"
                                               : "its rows are not provably independent");
    }
    return true;
}

static bool load_config(const listed_model *source, const char *given, model_config *config) {
    buffer text = {0};
    if (given != NULL) {
        buffer_print(&text, "%s", given);
    }
    bool valid = (given != NULL ? !text.failed : read_config_file(source, &text)) &&
                 read_config(buffer_text(&text), text.size, config);
    buffer_release(&text);
    TRY(valid ||
        reject("%s: %s", given != NULL ? "config" : "config.pbtxt", latest_problem()->cause));
    TRY(config->name == NULL || strcmp(config->name, source->name) == 0 ||
        reject("its config names it '%s': expected the name of its folder", config->name));
    list_unused(&config->tree, &text);
    if (text.size > 0) {
        log_line("warning: model '%s': its config has fields that are ignored: %s", source->name,
                 buffer_text(&text));
    }
    buffer_release(&text);
    return true;
}

static bool load_versions(model_host *host, const listed_model *source, statistics **counters,
                          served_model *target) {
    const model_config *config = &target->config;
    for (size_t i = 0; i < config->group_count; i++) {
        TRY(prepare_group(source->name, &config->groups[i], &host->places));
    }
    integers numbers;
    bool valid = choose_versions(source, config, &numbers) &&
                 obtained(target->versions = calloc(numbers.count, sizeof *target->versions));
    for (size_t i = 0; valid && i < numbers.count; i++) {
        model_version *version = &target->versions[target->version_count++];
        version->number = numbers.items[i];
        valid = load_version(host, source, config, counters, version) ||
                reject_as(latest_problem()->status, "version %lld: %s", (long long)version->number,
                          latest_problem()->cause);
    }
    free(numbers.items);
    return valid;
}

bool load_model(model_host *host, const listed_model *source, const char *config_text,
                statistics **counters, served_model **loaded) {
    served_model *target = calloc(1, sizeof *target);
    TRY(obtained(target));
    target->references = 1;
    target->name = strdup(source->name);
    if (!obtained(target->name) || !load_config(source, config_text, &target->config) ||
        !load_versions(host, source, counters, target)) {
        release_model(target);
        return false;
    }
    *loaded = target;
    return true;
}

void release_model(served_model *target) {
    if (target == NULL || atomic_fetch_sub(&target->references, 1) > 1) {
        return;
    }
    for (size_t i = 0; i < target->version_count; i++) {
        scheduler *queue = &target->versions[i].queue;
        release_signature(&target->versions[i].form);
        for (size_t j = 0; j < queue->instance_count; j++) {
            release_instance(&queue->instances[j]);
        }
        free(queue->instances);
        pthread_mutex_destroy(&queue->lock);
    }
    release_config(&target->config);
    free(target->versions);
    free(target->name);
    free(target);
    /* Else each thread's arena would keep the most that it ever held of compiled graphs. */
    malloc_trim(0);
}
