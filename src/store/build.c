/* Builds a program once, however many threads and processes want it.
 *
 * Which external data a model reads is known only once it has been imported. Until then its key
 * covers the file alone. A model with external data is never stored under that key, so it misses,
 * is imported, and asks again under the key that covers all. */
#include "store/build.h"

#include <string.h>

#include "source_digest.h"
#include "store/snapshot.h"

static sn_program_options program_options_of(const sn_build *build) {
    const snug_engine_options *options = build->options;
    return (sn_program_options){.precision = options->precision,
                                .no_fusion = options->no_fusion,
                                .fp32_nodes = options->fp32_nodes,
                                .fp32_node_count = options->fp32_node_count,
                                .loop_limit = options->loop_limit,
                                .independent_rows = options->independent_rows,
                                .calibration = build->calibration,
                                .calibration_mode = build->calibration_mode,
                                .progress = build->progress};
}

static void mix(sn_digest *key, const void *bytes, size_t size) {
    const sn_span parts[] = {{key, sizeof *key}, {&size, sizeof size}, {bytes, size}};
    *key = sn_digest_of_spans(parts, SN_COUNT_OF(parts));
}

static void mix_string(sn_digest *key, const char *string) {
    mix(key, string, strlen(string));
}

static void mix_shape(sn_digest *key, const snug_shape *shape) {
    mix(key, shape->dims, (size_t)shape->rank * sizeof(int64_t));
}

static void mix_calibration(sn_digest *key, const sn_calibration *table) {
    for (size_t i = 0; table != NULL && i < table->layer_count; i++) {
        const snug_calibrated_layer *layer = &table->layers[i];
        const float numbers[] = {layer->quantized, layer->low, layer->high, layer->result_low,
                                 layer->result_high};
        mix_string(key, layer->name);
        mix(key, numbers, sizeof numbers);
    }
}

static sn_digest key_of(const sn_build *build) {
    const snug_engine_options *options = build->options;
    const sn_device *device = build->device;
    const uint64_t numbers[] = {
        device->is_host,
        device->has_half,
        device->has_tf32,
        device->lacks_bf16,
        device->has_int8,
        device->has_fp8,
        options->precision,
        options->no_tuning,
        options->no_replay,
        options->no_fusion,
        options->fp32_node_count,
        options->loop_limit,
        options->profile_count,
        device->has_bf16_products,
        options->extra_output_count,
        options->overridable_count,
    };
    sn_digest key = sn_source_digest(build->source);
    mix_string(&key, SNUG_VERSION " " SN_SOURCE_DIGEST " " __VERSION__);
    mix_string(&key, device->description);
    mix(&key, numbers, sizeof numbers);
    mix_calibration(&key, build->calibration);
    for (size_t i = 0; i < options->fp32_node_count; i++) {
        mix_string(&key, options->fp32_nodes[i]);
    }
    for (size_t i = 0; i < options->extra_output_count; i++) {
        mix_string(&key, options->extra_outputs[i]);
    }
    for (size_t i = 0; i < options->overridable_count; i++) {
        mix_string(&key, options->overridable[i]);
    }
    for (size_t i = 0; i < options->profile_count; i++) {
        const snug_profile *profile = &options->profiles[i];
        mix(&key, &profile->range_count, sizeof profile->range_count);
        for (size_t k = 0; k < profile->range_count; k++) {
            mix_string(&key, profile->ranges[k].input);
            mix_shape(&key, &profile->ranges[k].min);
            mix_shape(&key, &profile->ranges[k].opt);
            mix_shape(&key, &profile->ranges[k].max);
        }
    }
    return key;
}

/* Succeeds without a program if the cache has none. A hit makes `*model` needless. */
static snug_status load_cached(sn_build *build, sn_digest key, sn_model **model) {
    sn_blob *entry = sn_cache_read(build->cache, key);
    if (entry == NULL) {
        return SNUG_OK;
    }
    sn_model_release(*model);
    *model = NULL;
    sn_source_drop_content(build->source);
    const sn_program_options options = program_options_of(build);
    snug_status status = sn_snapshot_restore(entry, sizeof(sn_entry_header), build->device,
                                             &options, &build->program);
    sn_blob_release(entry);
    build->was_cached = status == SNUG_OK;
    return status == SNUG_INVALID_MODEL ? SNUG_OK : status;
}

static void store(const sn_build *build, sn_digest key, sn_snapshot *snapshot) {
    if (sn_snapshot_finish(snapshot, build->program) != SNUG_OK) {
        sn_cache_warn(build->cache);
        return;
    }
    const char *path = sn_source_path(build->source);
    snug_precision precision =
        build->calibration != NULL ? build->calibration->precision : build->program->precision;
    sn_text label = {0};
    sn_text_append(&label, "%.160s, %s, %s", path != NULL ? strrchr(path, '/') + 1 : "(memory)",
                   build->device_name, snug_precision_name(precision));
    sn_cache_store(build->cache, key, sn_text_peek(&label), snapshot->pieces.items,
                   snapshot->pieces.count);
    sn_text_release(&label);
}

static snug_status compile_and_store(sn_build *build, const sn_program_options *options,
                                     sn_digest key, sn_snapshot *snapshot) {
    sn_snapshot_open(snapshot, build->program->model);
    SN_TRY(sn_program_optimise(build->program, options));
    SN_TRY(sn_snapshot_begin(snapshot, build->program->model));
    SN_TRY(sn_program_lower(build->program, NULL, build->progress));
    SN_TRY(sn_report(build->progress, "storing", SN_AT_STORING));
    store(build, key, snapshot);
    return SNUG_OK;
}

/* Takes over `*model`. Stores the result under `key`, unless that is NULL. */
static snug_status compile(sn_build *build, const sn_digest *key, sn_model **model) {
    const sn_program_options options = program_options_of(build);
    sn_model *taken = *model;
    *model = NULL;
    sn_source_drop_content(build->source);
    SN_TRY(sn_program_create(build->device, taken, &options, &build->program));
    SN_TRY(sn_report(build->progress, "compiling", SN_AT_COMPILING));
    if (key == NULL) {
        SN_TRY(sn_program_optimise(build->program, &options));
        return sn_program_lower(build->program, NULL, build->progress);
    }
    sn_snapshot snapshot = {0};
    snug_status status = compile_and_store(build, &options, *key, &snapshot);
    sn_snapshot_release(&snapshot);
    return status;
}

/* Succeeds without a program if importing changed the key. */
static snug_status build_under_lock(sn_build *build, sn_digest key, sn_model **model) {
    SN_TRY(load_cached(build, key, model));
    if (build->program != NULL) {
        return SNUG_OK;
    }
    SN_TRY(*model == NULL ? sn_source_import(build->source, model) : SNUG_OK);
    return sn_digests_equal(key, key_of(build)) ? compile(build, &key, model) : SNUG_OK;
}

static snug_status obtain(sn_build *build, sn_model **model) {
    if (build->cache->folder == NULL) {
        SN_TRY(sn_source_import(build->source, model));
        return compile(build, NULL, model);
    }
    while (build->program == NULL) {
        sn_digest key = key_of(build);
        SN_TRY(load_cached(build, key, model));
        if (build->program == NULL) {
            sn_cache_lock *lock = NULL;
            SN_TRY(sn_cache_lock_take(build->cache, key, build->progress, &lock));
            snug_status status = build_under_lock(build, key, model);
            sn_cache_lock_release(lock);
            SN_TRY(status);
        }
    }
    return SNUG_OK;
}

snug_status sn_build_program(sn_build *build) {
    sn_model *model = NULL;
    snug_status status = obtain(build, &model);
    sn_model_release(model);
    if (status != SNUG_OK) {
        sn_program_release(build->program);
        build->program = NULL;
        return status;
    }
    sn_source_drop_content(build->source);
    return SNUG_OK;
}
