/* Describes, saves and releases engines. */
#include "runtime/engine/engine.h"

#include "base/extras.h"
#include "ir/debug.h"

snug_status snug_engine_save(snug_engine *engine, const char *path) {
    SN_REQUIRE(engine);
    SN_REQUIRE(path);
    sn_settings settings = {.precision = engine->options.precision,
                            .profiles = engine->options.profiles,
                            .profile_count = engine->options.profile_count,
                            .fp32_nodes = engine->options.fp32_nodes,
                            .fp32_node_count = engine->options.fp32_node_count,
                            .loop_limit = engine->options.loop_limit,
                            .calibration = engine->calibration,
                            .independent_rows = engine->options.independent_rows};
    sn_extras *extras = engine->runtime->device->extras;
    if (extras == NULL) {
        return sn_source_save(engine->source, &settings, (sn_span){0}, path);
    }
    sn_blob *packed = NULL;
    SN_TRY(sn_extras_pack(extras, &packed));
    snug_status status =
        sn_source_save(engine->source, &settings, (sn_span){packed->data, packed->size}, path);
    sn_blob_release(packed);
    return status;
}

void snug_engine_release(snug_engine *engine) {
    if (engine == NULL || atomic_fetch_sub(&engine->references, 1) > 1) {
        return;
    }
    snug_runtime *runtime = engine->runtime;
    sn_background_withdraw(runtime, engine);
    sn_weights_release(engine->pool, engine->weights);
    sn_plan_cache_clear(engine);
    sn_planner_release(engine->planner);
    if (engine->program != NULL) {
        sn_program_release(engine->program);
    }
    if (engine->calibration_mode == SN_CALIBRATION_APPLY) {
        sn_source_release(engine->source);
    }
    sn_map_release(&engine->inputs_by_name, NULL);
    sn_map_release(&engine->outputs_by_name, NULL);
    sn_arena_release(&engine->arena);
    pthread_mutex_destroy(&engine->plans.lock);
    pthread_mutex_destroy(&engine->building);
    sn_free(engine);
    snug_runtime_release(runtime);
}

snug_status snug_engine_describe(const snug_engine *engine, snug_engine_info *info) {
    SN_REQUIRE(engine);
    SN_REQUIRE(info);
    snug_engine_info ours = {
        .input_count = engine->input_count,
        .output_count = engine->port_count - engine->input_count,
        .profiles = engine->options.profiles,
        .profile_count = engine->options.profile_count,
        .precision = sn_engine_precision(engine, engine->built ? engine->program : NULL),
        .origin = SNUG_ORIGIN_DEFERRED,
    };
    if (engine->built) {
        const sn_program *program = engine->program;
        ours.origin = engine->was_cached ? SNUG_ORIGIN_CACHE : SNUG_ORIGIN_BUILT;
        ours.origin = sn_source_settings(engine->source) != NULL ? SNUG_ORIGIN_FILE : ours.origin;
        ours.imported_nodes = program->imported_nodes;
        ours.device_nodes = program->device_nodes;
        ours.host_nodes = program->host_nodes;
        ours.data_dependent = program->data_dependent;
        ours.splits_batches = program->rows_independent && !engine->options.deterministic;
        ours.batch_obstacle = engine->options.deterministic
                                  ? "a batch could change the bits of a deterministic result"
                                  : program->batch_obstacle;
    }
    return sn_write_sized(info, &ours, sizeof ours);
}

snug_status snug_engine_metadata(const snug_engine *engine, snug_metadata *metadata) {
    SN_REQUIRE(engine);
    SN_REQUIRE(metadata);
    snug_metadata ours = *sn_source_metadata(engine->source);
    return sn_write_sized(metadata, &ours, sizeof ours);
}

snug_status snug_engine_dump(const snug_engine *engine, char **text) {
    SN_REQUIRE(engine);
    SN_REQUIRE(text);
    SN_TRY(sn_ensure_built((snug_engine *)engine, NULL));
    sn_text dump = {0};
    sn_graph_dump(engine->program->model->main, &dump);
    return sn_text_finish(&dump, text);
}

snug_status snug_engine_evict(snug_engine *engine) {
    SN_REQUIRE(engine);
    if (!engine->built) {
        return SNUG_OK;
    }
    sn_background_withdraw(engine->runtime, engine);
    return sn_weights_evict(engine->pool, engine->weights);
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
        .peak_scratch = counters->peak_scratch,
    };
    if (engine->built) {
        ours.weights = engine->weights->image_size;
        sn_weights_state state = sn_weights_inspect(engine->pool, engine->weights);
        ours.evictions = state.evictions;
        ours.resident = state.is_resident;
    }
    return sn_write_sized(stats, &ours, sizeof ours);
}
