/* Finds engines by the digest of their model. Different models load and build side by side. */
#include "engines.h"

#include <pthread.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "serialise.h"

struct shared_engine {
    shared_engine *next;
    size_t users;
    const device *place;
    snug_precision precision;
    XXH128_hash_t digest;
    pthread_mutex_t loading; /* guards the rest */
    snug_engine *engine;     /* NULL until a load succeeds */
    bool is_built;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static shared_engine *engines;

static shared_engine *find_or_add(const target *where, XXH128_hash_t digest) {
    for (shared_engine *entry = engines; entry != NULL; entry = entry->next) {
        if (entry->place == where->place && entry->precision == where->precision &&
            XXH128_isEqual(entry->digest, digest)) {
            entry->users++;
            return entry;
        }
    }
    shared_engine *entry = malloc(sizeof *entry);
    if (entry != NULL) {
        *entry = (shared_engine){.next = engines,
                                 .users = 1,
                                 .place = where->place,
                                 .precision = where->precision,
                                 .digest = digest};
        pthread_mutex_init(&entry->loading, NULL);
        engines = entry;
    }
    return entry;
}

static OrtStatus *load(const target *where, const buffer *model, shared_engine **result) {
    XXH128_hash_t digest = XXH3_128bits(model->data, model->size);
    pthread_mutex_lock(&lock);
    shared_engine *self = find_or_add(where, digest);
    pthread_mutex_unlock(&lock);
    if (self == NULL) {
        return fail_host_memory();
    }
    snug_engine_options options = SNUG_INIT(snug_engine_options);
    options.precision = where->precision;
    options.deferred = true;
    OrtStatus *status = NULL;
    pthread_mutex_lock(&self->loading);
    if (self->engine == NULL) {
        status = from_snug(snug_engine_load_memory(where->place->runtime, model->data, model->size,
                                                   &options, &self->engine));
    }
    pthread_mutex_unlock(&self->loading);
    if (status != NULL) {
        engine_release(self);
        return status;
    }
    *result = self;
    return NULL;
}

OrtStatus *engine_acquire(const target *where, const OrtGraph *graph, node_list nodes,
                          shared_engine **result) {
    buffer model = {0};
    OrtStatus *status = serialise(graph, nodes, &model);
    status = status != NULL ? status : load(where, &model, result);
    buffer_release(&model);
    return status;
}

static OrtStatus *build(shared_engine *self, const OrtLogger *logger) {
    snug_engine_info info = SNUG_INIT(snug_engine_info);
    RETURN_IF_ERROR(from_snug(snug_engine_build(self->engine)));
    RETURN_IF_ERROR(from_snug(snug_engine_describe(self->engine, &info)));
    const char *origin = info.origin == SNUG_ORIGIN_CACHE ? "cached" : "built";
    log_line(logger, ORT_LOGGING_LEVEL_INFO, "Snug: engine %s on %s in %s",
             self->is_built ? "shared" : origin, self->place->info.device,
             snug_precision_name(info.precision));
    self->is_built = true;
    return NULL;
}

OrtStatus *engine_build(shared_engine *self, const OrtLogger *logger, snug_engine **engine) {
    pthread_mutex_lock(&self->loading);
    OrtStatus *status = build(self, logger);
    *engine = self->engine;
    pthread_mutex_unlock(&self->loading);
    return status;
}

void engine_retain(shared_engine *self) {
    pthread_mutex_lock(&lock);
    self->users++;
    pthread_mutex_unlock(&lock);
}

void engine_release(shared_engine *self) {
    if (self == NULL) {
        return;
    }
    pthread_mutex_lock(&lock);
    bool is_last = --self->users == 0;
    if (is_last) {
        shared_engine **link = &engines;
        while (*link != self) {
            link = &(*link)->next;
        }
        *link = self->next;
    }
    pthread_mutex_unlock(&lock);
    if (is_last) {
        snug_engine_release(self->engine);
        pthread_mutex_destroy(&self->loading);
        free(self);
    }
}
