/* Loads a model's versions onto the devices that its config asks for. */
#include "core/model.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "core/log.h"
#include "core/pictures.h"
#include "core/warmup.h"
#include "support/clock.h"
#include "support/config/fields.h"
#include "support/options.h"

/* What Triton takes for max_batch_size where a config implies batches and gives none. */
#define TRITON_DEFAULT_BATCH 4

static bool has_gpu(const device_set *set) {
    for (const device *place = set->first; place != NULL; place = place->next) {
        if (!place->info.is_host) {
            return true;
        }
    }
    return false;
}

/* A server without a GPU runs every group on its CPU. */
static bool group_uses(const instance_group *group, const model_host *host, const device *place) {
    if (group->kind == KIND_CPU || !has_gpu(&host->places)) {
        return place->info.is_host;
    }
    if (group->kind == KIND_AUTO) {
        return is_listed_device(host, place);
    }
    return !place->info.is_host &&
           (group->gpus.count == 0 || integers_include(&group->gpus, place->info.ordinal));
}

static bool prepare_group(const char *name, const instance_group *group, model_host *host) {
    const device_set *set = &host->places;
    TRY(group->kind != KIND_CPU || ensure_cpu(host));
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

static bool add_instances(model_host *host, const served_model *target, const char *path,
                          scheduler *queue) {
    const serving_config *config = &target->config;
    snug_engine_options options = target->options;
    options.progress = keep_building;
    options.progress_user = host;
    for (device *place = host->places.first; place != NULL; place = place->next) {
        int64_t count = 0;
        for (size_t i = 0; i < config->group_count; i++) {
            count += group_uses(&config->groups[i], host, place) ? config->groups[i].count : 0;
        }
        if (count == 0) {
            continue;
        }
        instance *list = reallocarray(queue->instances, queue->instance_count + 1, sizeof *list);
        TRY(obtained(list));
        queue->instances = list;
        instance *added = &list[queue->instance_count++];
        *added = (instance){.place = place, .count = count};
        TRY((load_for_config(place->runtime, path, &config->model, &options, &added->engine) ||
             check_for_loss(place)) &&
            add_contexts(added));
    }
    return queue->instance_count > 0 || reject("instance_group leaves it no device");
}

/* A config cannot describe a port that has the batch axis alone. */
static bool all_have_rows(const ports *list) {
    for (size_t i = 0; i < list->count; i++) {
        TRY(list->items[i].shape.rank > 1 && list->items[i].shape.dims[0] < 0);
    }
    return true;
}

static bool gives_dims(const port_configs *given) {
    for (size_t i = 0; i < given->count; i++) {
        if (given->items[i].dims.rank >= 0) {
            return true;
        }
    }
    return false;
}

static const mismatch_wording wording = {
    .no_port = "the config has an %s '%s', but the model does not",
    .type = "the config gives TYPE_%s, but the model has TYPE_%s",
    .shape = "the config gives the shape %s, but the model has %s",
};

/* A config that says nothing of batches leaves the server free to merge requests where it can. */
static bool describe_version(const model_host *host, const served_model *target,
                             model_version *version) {
    scheduler *queue = &version->queue;
    signature *form = &version->form;
    const snug_engine *engine = queue->instances[0].engine;
    model_config config = target->config.model;
    bool is_open =
        config.max_batch_size < 0 && !gives_dims(&config.inputs) && !gives_dims(&config.outputs);
    TRY(complete_batching(engine, TRITON_DEFAULT_BATCH, &config) &&
        make_signature(engine, &config, &wording, form));
    for (size_t i = 1; i < queue->instance_count; i++) {
        snug_engine_info info = SNUG_INIT(snug_engine_info);
        TRY(accepted(snug_engine_describe(queue->instances[i].engine, &info)));
        TRY((info.input_count == form->inputs.count &&
             info.output_count == form->engine_output_count) ||
            reject("its file changed while it was loading"));
        form->has_independent_rows &= info.splits_batches;
    }
    bool can_merge_rows = form->has_independent_rows && form->inputs.count > 0;
    if (is_open && can_merge_rows && all_have_rows(&form->inputs) &&
        all_have_rows(&form->outputs)) {
        form->max_batch_size = host->options->max_batch;
    }
    if (can_merge_rows && (is_open || config.has_dynamic_batching)) {
        queue->rules.most_rows =
            form->limits_batch ? form->max_batch_size : host->options->max_batch;
    } else if (config.has_dynamic_batching) {
        snug_engine_info info = SNUG_INIT(snug_engine_info);
        TRY(accepted(snug_engine_describe(engine, &info)));
        if (target->options.deterministic) {
            log_line("warning: model '%s': requests are not batched, since a batch could change "
                     "their bits",
                     target->name);
        } else {
            log_line("warning: model '%s': requests are not batched, since its rows are not "
                     "provably independent: %s. If they are, set the parameter independent_rows",
                     target->name,
                     info.batch_obstacle != NULL ? info.batch_obstacle : "it has no inputs");
        }
    }
    return true;
}

static bool load_version(model_host *host, const listed_model *source, const served_model *target,
                         statistics **counters, model_version *version) {
    scheduler *queue = &version->queue;
    *queue = (scheduler){.host = host,
                         .rules = {.form = &version->form, .config = &target->config.batching},
                         .counters = statistics_for(counters, version->number),
                         .lock = PTHREAD_MUTEX_INITIALIZER};
    TRY(queue->counters != NULL);
    if (is_ensemble(target)) {
        return make_ensemble_signature(&target->config.model, &target->config.steps,
                                       &version->form) &&
               load_labels(&version->form, source->path);
    }
    buffer path = {0};
    bool valid = find_model_file(source, &target->config, version->number, &path) &&
                 add_instances(host, target, path.data, queue);
    buffer_release(&path);
    return valid && describe_version(host, target, version) &&
           load_labels(&version->form, source->path) &&
           add_picture_inputs(&target->config.model, queue, &version->form) &&
           warm_up(&target->config, source->path, version);
}

bool load_config(const listed_model *source, const char *given, serving_config *config) {
    buffer text = {0};
    if (given != NULL) {
        buffer_print(&text, "%s", given);
    }
    bool valid = (given != NULL ? !text.failed : read_config_file(source, &text)) &&
                 read_config(buffer_text(&text), text.size, config);
    buffer_release(&text);
    TRY(valid ||
        reject("%s: %s", given != NULL ? "config" : "config.pbtxt", latest_problem()->cause));
    TRY(config->model.name == NULL || strcmp(config->model.name, source->name) == 0 ||
        reject("its config names it '%s': expected the name of its folder", config->model.name));
    return true;
}

static void warn_of_unused_fields(const served_model *target) {
    buffer names = {0};
    list_unused(&target->config.model.tree, &names);
    if (names.size > 0) {
        log_line("warning: model '%s': its config has fields that are ignored: %s", target->name,
                 buffer_text(&names));
    }
    buffer_release(&names);
}

static bool load_versions(model_host *host, const listed_model *source, statistics **counters,
                          served_model *target) {
    const serving_config *config = &target->config;
    target->options = host->options->engine;
    TRY(apply_parameters(&config->model, &target->options));
    for (size_t i = 0; i < config->group_count; i++) {
        TRY(prepare_group(source->name, &config->groups[i], host));
    }
    integers numbers;
    bool valid = choose_versions(source, config, &numbers) &&
                 obtained(target->versions = calloc(numbers.count, sizeof *target->versions));
    for (size_t i = 0; valid && i < numbers.count; i++) {
        model_version *version = &target->versions[target->version_count++];
        version->number = numbers.items[i];
        valid = load_version(host, source, target, counters, version) ||
                reject_as(latest_problem()->kind, "version %lld: %s", (long long)version->number,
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
    warn_of_unused_fields(target);
    *loaded = target;
    return true;
}

void release_model(served_model *target) {
    if (target == NULL || atomic_fetch_sub(&target->references, 1) > 1) {
        return;
    }
    for (size_t i = 0; i < target->version_count; i++) {
        scheduler *queue = &target->versions[i].queue;
        release_picture_inputs(&target->versions[i].form);
        release_signature(&target->versions[i].form);
        for (size_t j = 0; j < queue->instance_count; j++) {
            release_instance(&queue->instances[j]);
        }
        free(queue->instances);
        pthread_mutex_destroy(&queue->lock);
    }
    release_engine_options(&target->options);
    release_config(&target->config);
    free(target->versions);
    free(target->name);
    free(target);
    /* Else each thread's arena would keep the most that it ever held of compiled graphs. */
    malloc_trim(0);
}
