/* Keeps an entry for each name that the repository has had, and swaps the models behind them. */
#include "core/registry.h"
#include "core/log.h"
#include "core/steps.h"
#include "core/workers.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Compiling holds several copies of a model's weights. */
#define MAX_LOADERS 8

typedef struct entry {
    model_status status; /* under the registry's lock, like the next two */
    bool is_on_disk;
    atomic_bool has_failed;       /* its latest load did */
    atomic_bool has_steps;        /* its latest load was of an ensemble */
    bool is_unclaimed;            /* waits for one of the first loaders */
    pthread_mutex_t turn;         /* held through a load or an unload */
    statistics *counters;         /* the list is under `turn` */
    _Atomic uint64_t fingerprint; /* of the files that its latest load saw */
    struct entry *next;
} entry;

/* Locked. Where the entry of this name is or would go. */
static entry **link_for(registry *models, const char *name) {
    entry **link = &models->entries;
    while (*link != NULL && strcmp((*link)->status.name, name) < 0) {
        link = &(*link)->next;
    }
    return link;
}

/* Locked. */
static entry *entry_named(registry *models, const char *name) {
    entry *found = *link_for(models, name);
    return found != NULL && strcmp(found->status.name, name) == 0 ? found : NULL;
}

/* Locked. */
static bool note_on_disk(registry *models, const char *name) {
    entry *found = entry_named(models, name);
    if (found == NULL) {
        size_t size = strlen(name) + 1;
        found = calloc(1, sizeof *found + size);
        TRY(obtained(found));
        found->status = (model_status){.name = memcpy(found + 1, name, size), .reason = "unloaded"};
        pthread_mutex_init(&found->turn, NULL);
        entry **link = link_for(models, name);
        found->next = *link;
        *link = found;
    }
    found->is_on_disk = true;
    return true;
}

/* Release the listing even after a failure. */
static bool scan(registry *models, listing *found) {
    TRY(list_models(models->host.options->repository, found));
    pthread_mutex_lock(&models->lock);
    for (entry *item = models->entries; item != NULL; item = item->next) {
        item->is_on_disk = false;
    }
    bool valid = true;
    for (size_t i = 0; valid && i < found->count; i++) {
        valid = note_on_disk(models, found->items[i].name);
    }
    pthread_mutex_unlock(&models->lock);
    return valid;
}

static bool rescan(registry *models) {
    listing found;
    bool valid = scan(models, &found);
    release_listing(&found);
    return valid;
}

static bool reject_unknown(const char *name) {
    return reject_as(PROBLEM_NOT_FOUND, "unknown model '%s'", name);
}

static bool find_entry(registry *models, const char *name, entry **found) {
    pthread_mutex_lock(&models->lock);
    *found = entry_named(models, name);
    pthread_mutex_unlock(&models->lock);
    return *found != NULL || reject_unknown(name);
}

static bool mark_first_loads(registry *models) {
    const server_options *options = models->host.options;
    bool wants_all = !options->loads_named_only && options->named_count == 0;
    for (size_t i = 0; i < options->named_count; i++) {
        entry *named = entry_named(models, options->named[i]);
        if (named != NULL) {
            named->is_unclaimed = true;
        } else {
            TRY(strcmp(options->named[i], "*") == 0 || reject_unknown(options->named[i]));
            wants_all = true;
        }
    }
    for (entry *item = models->entries; item != NULL; item = item->next) {
        item->is_unclaimed |= wants_all;
        item->status.is_loading = item->is_unclaimed;
    }
    return true;
}

bool open_registry(registry *models, const server_options *options) {
    *models = (registry){.host.options = options, .lock = PTHREAD_MUTEX_INITIALIZER};
    TRY((rescan(models) && mark_first_loads(models)) ||
        reject_as(PROBLEM_NOT_FOUND, "%s", latest_problem()->cause));
    TRY(models->entries != NULL || options->allow_load || options->polls ||
        reject_as(PROBLEM_NOT_FOUND,
                  "%s has no models: expected NAME/1/model.onnx, NAME.onnx or NAME.snug",
                  options->repository));
    return open_host(&models->host, options);
}

void close_registry(registry *models) {
    while (models->entries != NULL) {
        entry *first = models->entries;
        models->entries = first->next;
        release_model(first->status.served);
        release_statistics(first->counters);
        pthread_mutex_destroy(&first->turn);
        free(first);
    }
    close_host(&models->host);
}

/* Ends a load or an unload. Returns what the entry served before, if that is to go. */
static served_model *settle(registry *models, entry *target, served_model *fresh, bool replaces,
                            const char *reason) {
    pthread_mutex_lock(&models->lock);
    served_model *old = replaces ? target->status.served : NULL;
    target->status.served = replaces ? fresh : target->status.served;
    target->status.is_loading = false;
    target->is_unclaimed = false; /* or the first loads would undo what a client asked for */
    snprintf(target->status.reason, sizeof target->status.reason, "%s", reason);
    pthread_mutex_unlock(&models->lock);
    return old;
}

/* The ensembles whose loading has led to this one's, the innermost first. */
typedef struct load_chain {
    entry *target;
    const struct load_chain *outer;
    int depth;
} load_chain;

static bool load_within(registry *models, const load_chain *chain, const char *config_text);

static bool is_served(registry *models, entry *target) {
    pthread_mutex_lock(&target->turn);
    pthread_mutex_lock(&models->lock);
    bool served = target->status.served != NULL;
    pthread_mutex_unlock(&models->lock);
    pthread_mutex_unlock(&target->turn);
    return served;
}

/* A model that is unknown is left for the check of the steps to report. */
static bool load_step(registry *models, const load_chain *chain, const char *name) {
    entry *member;
    if (!find_entry(models, name, &member)) {
        return true;
    }
    for (const load_chain *link = chain; link != NULL; link = link->outer) {
        TRY(link->target != member || reject("the ensembles have a cycle: '%s' is a step of '%s'",
                                             name, chain->target->status.name));
    }
    TRY(chain->depth < MAX_ENSEMBLE_DEPTH ||
        reject("ensembles are nested more than %d deep", MAX_ENSEMBLE_DEPTH));
    return is_served(models, member) ||
           load_within(models, &(load_chain){member, chain, chain->depth + 1}, NULL) ||
           reject("step '%s': %s", name, latest_problem()->cause);
}

/* As in Triton, an ensemble brings its models with it. This comes before its own turn is taken,
 * since two ensembles that name each other would otherwise wait for each other for ever. */
static bool load_steps(registry *models, const load_chain *chain, const listed_model *source,
                       const char *config_text) {
    serving_config config = {0};
    bool valid = load_config(source, config_text, &config);
    chain->target->has_steps = config.steps.step_count > 0;
    for (size_t i = 0; valid && i < config.steps.step_count; i++) {
        valid = load_step(models, chain, config.steps.steps[i].model);
    }
    release_config(&config);
    return valid;
}

static bool load_checked(registry *models, entry *target, const listed_model *source,
                         const char *config_text, served_model **fresh) {
    TRY(load_model(&models->host, source, config_text, &target->counters, fresh));
    if (is_ensemble(*fresh) && !check_steps(models, *fresh)) {
        release_model(*fresh);
        *fresh = NULL;
    }
    return *fresh != NULL;
}

static bool load_within(registry *models, const load_chain *chain, const char *config_text) {
    entry *target = chain->target;
    const char *name = target->status.name;
    listing found;
    const listed_model *source = NULL;
    bool loaded =
        list_models(models->host.options->repository, &found) && find_listed(&found, name, &source);
    if (loaded) {
        target->fingerprint = models->host.options->polls ? fingerprint_files(source) : 0;
        loaded = load_steps(models, chain, source, config_text);
    }
    pthread_mutex_lock(&target->turn);
    pthread_mutex_lock(&models->lock);
    target->status.is_loading = true;
    target->is_unclaimed = false;
    pthread_mutex_unlock(&models->lock);

    served_model *fresh = NULL;
    loaded = loaded && load_checked(models, target, source, config_text, &fresh);
    release_listing(&found);
    target->has_failed = !loaded;
    served_model *old =
        settle(models, target, fresh, loaded, loaded ? "" : latest_problem()->cause);
    pthread_mutex_unlock(&target->turn);
    release_model(old);
    if (!loaded) {
        record_problem(latest_problem()->kind, "model '%s' failed to load: %s", name,
                       latest_problem()->cause);
        log_line("%s", latest_problem()->cause);
    }
    return loaded;
}

static bool load_entry(registry *models, entry *target, const char *config_text) {
    return load_within(models, &(load_chain){.target = target}, config_text);
}

bool load_named(registry *models, const char *name, const char *config_text) {
    entry *target;
    return rescan(models) && find_entry(models, name, &target) &&
           load_entry(models, target, config_text);
}

void unload_named(registry *models, const char *name) {
    entry *target;
    if (!find_entry(models, name, &target)) {
        return;
    }
    pthread_mutex_lock(&target->turn);
    served_model *old = settle(models, target, NULL, true, "unloaded");
    pthread_mutex_unlock(&target->turn);
    release_model(old);
}

static void unload_removed(registry *models) {
    pthread_mutex_lock(&models->lock);
    for (entry *item = models->entries; item != NULL; item = item->next) {
        if (!item->is_on_disk && item->fingerprint != 0) {
            item->fingerprint = 0;
            pthread_mutex_unlock(&models->lock);
            unload_named(models, item->status.name);
            log_line("model '%s' is unloaded, since its files are gone", item->status.name);
            pthread_mutex_lock(&models->lock);
        }
    }
    pthread_mutex_unlock(&models->lock);
}

/* Whether the model loaded from new files. */
static bool follow_model(registry *models, const listed_model *source, bool retries_ensembles) {
    uint64_t fingerprint = fingerprint_files(source);
    entry *target;
    TRY(find_entry(models, source->name, &target));
    TRY(target->fingerprint != fingerprint ||
        (retries_ensembles && target->has_steps && target->has_failed));
    target->fingerprint = fingerprint;
    TRY(load_entry(models, target, NULL));
    log_line("model '%s' is loaded from its new files", source->name);
    return true;
}

/* A load that fails is not tried again until the files change, or for an ensemble another model. */
void follow_repository(registry *models) {
    listing found;
    if (scan(models, &found)) {
        unload_removed(models);
    }
    bool has_loaded = false;
    for (int round = 0; round <= has_loaded; round++) {
        for (size_t i = 0; i < found.count && !models->host.draining; i++) {
            const listed_model *source = &found.items[i];
            bool is_twin = i > 0 && strcmp(source->name, source[-1].name) == 0;
            has_loaded |= !is_twin && follow_model(models, source, round > 0);
        }
    }
    release_listing(&found);
}

static entry *claim_next(registry *models) {
    pthread_mutex_lock(&models->lock);
    entry *next = models->entries;
    while (next != NULL && !next->is_unclaimed) {
        next = next->next;
    }
    if (next != NULL) {
        next->is_unclaimed = false;
    }
    pthread_mutex_unlock(&models->lock);
    return next;
}

static void *load_unclaimed(void *user) {
    registry *models = user;
    for (entry *next; !models->host.draining && (next = claim_next(models)) != NULL;) {
        (void)load_entry(models, next, NULL);
    }
    return NULL;
}

void load_at_start(registry *models, size_t *loaded, size_t *failed) {
    int cores = count_cores();
    pthread_t others[MAX_LOADERS];
    int count = 0;
    while (count + 1 < cores && count + 1 < MAX_LOADERS &&
           pthread_create(&others[count], NULL, load_unclaimed, models) == 0) {
        count++;
    }
    load_unclaimed(models);
    while (count > 0) {
        pthread_join(others[--count], NULL);
    }
    malloc_trim(0);
    *loaded = *failed = 0;
    pthread_mutex_lock(&models->lock);
    for (const entry *item = models->entries; item != NULL; item = item->next) {
        *loaded += item->status.served != NULL;
        *failed += item->status.served == NULL && item->has_failed;
    }
    pthread_mutex_unlock(&models->lock);
    models->started = true;
}

/* Locked. */
static bool choose(const entry *item, const char *version, model_version **chosen) {
    const model_status *status = &item->status;
    served_model *served = status->served;
    TRY(served != NULL || reject("model '%s' is not ready: %s", status->name,
                                 status->is_loading ? "it is loading" : status->reason));
    for (size_t i = served->version_count; i-- > 0;) {
        *chosen = &served->versions[i];
        if (version == NULL || (*chosen)->number == parse_version(version)) {
            return true;
        }
    }
    return reject_as(PROBLEM_NOT_FOUND, "model '%s' serves no version '%s'", status->name, version);
}

bool acquire_model(registry *models, const char *name, const char *version, served_model **found,
                   model_version **chosen) {
    pthread_mutex_lock(&models->lock);
    const entry *item = entry_named(models, name);
    bool valid = item != NULL ? choose(item, version, chosen) : reject_unknown(name);
    if (valid) {
        *found = item->status.served;
        (*found)->references++;
    }
    pthread_mutex_unlock(&models->lock);
    return valid;
}

bool read_states(registry *models, bool rescans, model_states *taken) {
    *taken = (model_states){0};
    TRY(!rescans || rescan(models));
    pthread_mutex_lock(&models->lock);
    size_t most = 1;
    for (const entry *item = models->entries; item != NULL; item = item->next) {
        most++;
    }
    taken->items = calloc(most, sizeof *taken->items);
    for (entry *item = models->entries; item != NULL && taken->items != NULL; item = item->next) {
        if (item->status.served != NULL) {
            item->status.served->references++;
        }
        if (item->status.served != NULL || item->is_on_disk) {
            taken->items[taken->count++] = item->status;
        }
    }
    pthread_mutex_unlock(&models->lock);
    return obtained(taken->items);
}

void release_states(model_states *taken) {
    for (size_t i = 0; i < taken->count; i++) {
        release_model(taken->items[i].served);
    }
    free(taken->items);
}
