/* Loads, describes, saves and releases engines. */
#include "runtime/engine.h"

#include "ir/debug.h"

static snug_status read_options(const snug_engine_options *given, snug_engine_options *options) {
    SN_TRY(sn_read_sized(options, sizeof *options, given));
    if ((unsigned)options->precision > SNUG_PRECISION_BF16) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "%d is not a precision", (int)options->precision);
    }
    return SNUG_OK;
}

/* A .snug file's settings stand wherever the caller gives none. */
static void inherit_settings(snug_engine_options *options, const sn_settings *settings) {
    if (settings != NULL && options->precision == SNUG_PRECISION_DEFAULT) {
        options->precision = settings->precision;
    }
    if (settings != NULL && options->profile_count == 0) {
        options->profiles = settings->profiles;
        options->profile_count = settings->profile_count;
    }
}

static snug_status build(snug_engine *engine, sn_model *model) {
    snug_engine_options *options = &engine->options;
    inherit_settings(options, sn_source_settings(engine->source));
    sn_program_options wishes = {.precision = options->precision, .no_fusion = options->no_fusion};
    SN_TRY(sn_program_compile(engine->runtime->device, model, &wishes, &engine->program));
    SN_TRY(sn_describe_ports(engine));
    SN_TRY(sn_adopt_profiles(engine, options->profiles, options->profile_count));
    SN_TRY(sn_residency_create(engine->runtime, engine->program->image, engine->program->image_size,
                               &engine->weights));
    sn_program_drop_image(engine->program);
    return sn_tune_profiles(engine);
}

/* Takes over `source` and `model`. */
static snug_status create(snug_runtime *runtime, sn_source *source, sn_model *model,
                          const snug_engine_options *options, snug_engine **result) {
    snug_engine *engine = sn_alloc(1, sizeof *engine);
    if (engine == NULL) {
        sn_model_release(model);
        sn_source_release(source);
        return sn_fail_host_memory();
    }
    atomic_init(&engine->references, 1);
    pthread_mutex_init(&engine->plans.lock, NULL);
    engine->runtime = sn_runtime_retain(runtime);
    engine->source = source;
    engine->options = *options;
    snug_status status = build(engine, model);
    if (status != SNUG_OK) {
        snug_engine_release(engine);
        return status;
    }
    *result = engine;
    return SNUG_OK;
}

/* A path, or else bytes. */
typedef struct origin {
    const char *path;
    const void *bytes;
    size_t size;
} origin;

static snug_status load_once(snug_runtime *runtime, const origin *from,
                             const snug_engine_options *options, snug_engine **engine) {
    sn_source *source = NULL;
    sn_model *model = NULL;
    if (from->path == NULL) {
        SN_TRY(sn_source_open_memory(from->bytes, from->size, &source, &model));
        return create(runtime, source, model, options, engine);
    }
    SN_TRY(sn_source_open(from->path, &source, &model));
    SN_TRY_IN(create(runtime, source, model, options, engine), "%s", from->path);
    return SNUG_OK;
}

static snug_status load(snug_runtime *runtime, const origin *from, const snug_engine_options *given,
                        snug_engine **engine) {
    snug_engine_options options;
    SN_TRY(read_options(given, &options));
    snug_status status = load_once(runtime, from, &options, engine);
    return sn_budget_relieve(runtime, status) ? load_once(runtime, from, &options, engine) : status;
}

snug_status snug_engine_load(snug_runtime *runtime, const char *path,
                             const snug_engine_options *options, snug_engine **engine) {
    SN_REQUIRE(engine);
    *engine = NULL;
    SN_REQUIRE(runtime);
    SN_REQUIRE(path);
    return load(runtime, &(origin){.path = path}, options, engine);
}

snug_status snug_engine_load_memory(snug_runtime *runtime, const void *bytes, size_t size,
                                    const snug_engine_options *options, snug_engine **engine) {
    SN_REQUIRE(engine);
    *engine = NULL;
    SN_REQUIRE(runtime);
    SN_REQUIRE(bytes);
    return load(runtime, &(origin){.bytes = bytes, .size = size}, options, engine);
}

snug_status snug_engine_save(snug_engine *engine, const char *path) {
    SN_REQUIRE(engine);
    SN_REQUIRE(path);
    sn_settings settings = {.precision = engine->options.precision,
                            .profiles = engine->options.profiles,
                            .profile_count = engine->options.profile_count};
    return sn_source_save(engine->source, &settings, path);
}

void snug_engine_release(snug_engine *engine) {
    if (engine == NULL || atomic_fetch_sub(&engine->references, 1) > 1) {
        return;
    }
    snug_runtime *runtime = engine->runtime;
    sn_residency_release(runtime, engine->weights);
    sn_plan_cache_clear(engine);
    if (engine->program != NULL) {
        sn_program_release(engine->program);
    }
    sn_source_release(engine->source);
    sn_arena_release(&engine->arena);
    pthread_mutex_destroy(&engine->plans.lock);
    sn_free(engine);
    snug_runtime_release(runtime);
}

snug_status snug_engine_describe(const snug_engine *engine, snug_engine_info *info) {
    SN_REQUIRE(engine);
    SN_REQUIRE(info);
    const sn_program *program = engine->program;
    snug_engine_info ours = {
        .input_count = engine->input_count,
        .output_count = engine->port_count - engine->input_count,
        .profiles = engine->options.profiles,
        .profile_count = engine->options.profile_count,
        .precision = program->precision,
        .origin = sn_source_settings(engine->source) != NULL ? SNUG_ORIGIN_FILE : SNUG_ORIGIN_BUILT,
        .imported_nodes = program->imported_nodes,
        .device_nodes = program->device_nodes,
        .host_nodes = program->host_nodes,
        .data_dependent = program->data_dependent,
        .splits_batches = program->rows_independent,
    };
    return sn_write_sized(info, &ours, sizeof ours);
}

snug_status snug_engine_dump(const snug_engine *engine, char **text) {
    SN_REQUIRE(engine);
    SN_REQUIRE(text);
    sn_text dump = {0};
    sn_graph_dump(engine->program->model->main, &dump);
    return sn_text_finish(&dump, text);
}

snug_status snug_engine_evict(snug_engine *engine) {
    SN_REQUIRE(engine);
    sn_lock(engine->runtime);
    snug_status status = sn_residency_evict(engine->runtime, engine->weights);
    sn_unlock(engine->runtime);
    return status;
}

snug_status snug_engine_statistics(snug_engine *engine, snug_engine_stats *stats) {
    SN_REQUIRE(engine);
    SN_REQUIRE(stats);
    const sn_counters *counters = &engine->counters;
    snug_engine_stats ours = {
        .runs = counters->runs,
        .failures = counters->failures,
        .plans_built = engine->plans.built,
        .replays = counters->replays,
        .splits = counters->splits,
        .memory_waits = counters->memory_waits,
        .size_waits = counters->size_waits,
        .staged_bytes = counters->staged_bytes,
        .weights = engine->weights->image_size,
        .peak_scratch = counters->peak_scratch,
    };
    sn_lock(engine->runtime);
    ours.evictions = engine->weights->evictions;
    ours.resident = engine->weights->state == SN_PRESENT;
    sn_unlock(engine->runtime);
    return sn_write_sized(stats, &ours, sizeof ours);
}
