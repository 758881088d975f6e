/* Loads engines, and builds them at once or when they are first needed. */
#include <string.h>
#include <time.h>

#include "base/extras.h"
#include "passes/pipeline.h"
#include "runtime/engine/engine.h"

#define BUILDER_POLL_NANOSECONDS 2000000

static snug_status check_names(const char *const *names, size_t count, const char *field) {
    for (size_t i = 0; i < count; i++) {
        if (names == NULL || names[i] == NULL) {
            return sn_fail(SNUG_INVALID_ARGUMENT, "name %zu of %s is NULL", i, field);
        }
    }
    return SNUG_OK;
}

static snug_status read_options(const snug_engine_options *given, snug_engine_options *options) {
    SN_TRY(sn_read_sized(options, sizeof *options, given));
    if ((unsigned)options->precision > SNUG_PRECISION_FP8) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "%d is not a precision", (int)options->precision);
    }
    SN_TRY(check_names(options->fp32_nodes, options->fp32_node_count, "fp32_nodes"));
    SN_TRY(check_names(options->overridable, options->overridable_count, "overridable"));
    return check_names(options->extra_outputs, options->extra_output_count, "extra_outputs");
}

/* A .snug file's settings stand wherever the caller gives none. */
static void inherit_settings(snug_engine_options *options, const sn_settings *settings) {
    if (options->precision == SNUG_PRECISION_DEFAULT) {
        options->precision = settings->precision;
    }
    if (options->profile_count == 0) {
        options->profiles = settings->profiles;
        options->profile_count = settings->profile_count;
    }
    if (options->fp32_node_count == 0) {
        options->fp32_nodes = settings->fp32_nodes;
        options->fp32_node_count = settings->fp32_node_count;
    }
    if (options->loop_limit == 0) {
        options->loop_limit = settings->loop_limit;
    }
    options->independent_rows |= settings->independent_rows;
}

static snug_status adopt_names(snug_engine *engine, const char *const **list, size_t count) {
    const char **names = sn_arena_alloc(&engine->arena, count, sizeof *names);
    for (size_t i = 0; i < count && names != NULL; i++) {
        const char *name = (*list)[i];
        names[i] = sn_arena_string(&engine->arena, name, strlen(name));
        names = names[i] != NULL ? names : NULL;
    }
    *list = names;
    return names != NULL ? SNUG_OK : sn_fail_host_memory();
}

static snug_status describe(snug_engine *engine, const sn_model *model) {
    SN_TRY(sn_describe_ports(engine, model));
    for (size_t i = 1; i <= engine->options.overridable_count; i++) {
        engine->ports[engine->input_count - i].has_default = true;
    }
    return sn_adopt_profiles(engine, engine->options.profiles, engine->options.profile_count);
}

/* Folding gives the outputs their types. The build starts afresh, so that it is the same as any. */
static snug_status describe_without_building(snug_engine *engine) {
    sn_model *model = NULL;
    SN_TRY(sn_source_import(engine->source, &model));
    snug_status status = sn_fold_constants(model);
    status = status == SNUG_OK ? sn_dims_status(model->dims) : status;
    status = status == SNUG_OK ? describe(engine, model) : status;
    sn_model_release(model);
    return status;
}

/* Sets the program and the weights, or neither. */
static snug_status assemble(snug_engine *engine, sn_progress *progress) {
    snug_runtime *runtime = engine->runtime;
    bool is_trial = engine->calibration_mode != SN_CALIBRATION_APPLY;
    sn_build build = {.device = runtime->device,
                      .device_name = runtime->opened.name,
                      .cache = is_trial ? &(sn_cache){0} : &runtime->cache,
                      .source = engine->source,
                      .options = &engine->options,
                      .calibration = engine->calibration,
                      .calibration_mode = engine->calibration_mode,
                      .progress = progress};
    snug_status status = sn_build_program(&build);
    SN_TRY(sn_budget_relieve(engine->pool, status) ? sn_build_program(&build) : status);
    sn_program *program = build.program;
    status = engine->options.deferred ? SNUG_OK : describe(engine, program->model);
    sn_planner *planner = NULL;
    status = status == SNUG_OK ? sn_planner_create(program, &planner) : status;
    if (status == SNUG_OK) {
        status = sn_weights_create(engine->pool, program->image, program->blocks.items,
                                   program->blocks.count, &engine->weights);
    }
    if (status != SNUG_OK) {
        sn_planner_release(planner);
        sn_program_release(program);
        return status;
    }
    sn_program_relocate(program);
    sn_program_drop_image(program);
    for (size_t i = 0; i < program->model->nodes.count; i++) {
        if (program->kernels[i] != NULL) {
            program->kernels[i]->is_deterministic = engine->options.deterministic;
        }
    }
    engine->program = program;
    engine->planner = planner;
    engine->was_cached = build.was_cached;
    if (!is_trial) {
        sn_warn_of_float_fallback(engine);
    }
    return SNUG_OK;
}

/* Where the engine came from the cache, the driver will have cached its part too, and loading
 * stays quick. */
static void ready_tuning(const snug_engine *engine) {
    if (engine->was_cached || engine->options.no_tuning || engine->options.deterministic) {
        return;
    }
    for (size_t i = 0; i < engine->program->model->nodes.count; i++) {
        const sn_kernel *kernel = engine->program->kernels[i];
        if (kernel != NULL && kernel->kind->ready_tuning != NULL) {
            kernel->kind->ready_tuning(kernel);
        }
    }
}

static snug_status build(snug_engine *engine, bool for_a_run) {
    sn_progress progress = {.report = engine->options.progress,
                            .user = engine->options.progress_user,
                            .before = engine->progress_before};
    SN_TRY(engine->program == NULL ? assemble(engine, &progress) : SNUG_OK);
    ready_tuning(engine);
    SN_TRY(sn_tune_profiles(engine, !for_a_run, &progress));
    SN_TRY(sn_report(&progress, "done", 1));
    engine->built = true;
    return SNUG_OK;
}

/* Takes the engine's `building` lock, unless the ticket stops the request first. */
static snug_status await_builder(snug_engine *engine, sn_ticket *ticket) {
    if (ticket == NULL) {
        pthread_mutex_lock(&engine->building);
        return SNUG_OK;
    }
    while (pthread_mutex_trylock(&engine->building) != 0) {
        int64_t start = sn_now_microseconds();
        nanosleep(&(struct timespec){.tv_nsec = BUILDER_POLL_NANOSECONDS}, NULL);
        ticket->waited += sn_now_microseconds() - start;
        sn_ticket_poll(ticket);
        SN_TRY(sn_ticket_check(ticket, "while it waited for the engine to be built"));
    }
    return SNUG_OK;
}

snug_status sn_ensure_built(snug_engine *engine, sn_ticket *ticket) {
    if (engine->built) {
        return SNUG_OK;
    }
    SN_TRY(await_builder(engine, ticket));
    snug_status status = engine->built ? SNUG_OK : build(engine, ticket != NULL);
    pthread_mutex_unlock(&engine->building);
    if (status != SNUG_OK && sn_source_path(engine->source) != NULL) {
        sn_prefix_message("%s", sn_source_path(engine->source));
    }
    return status;
}

snug_status snug_engine_build(snug_engine *engine) {
    SN_REQUIRE(engine);
    return sn_ensure_built(engine, NULL);
}

static snug_status copy_defaults(snug_engine *engine, const sn_graph *graph) {
    size_t count = engine->options.overridable_count;
    engine->defaults = sn_arena_alloc(&engine->arena, count, sizeof *engine->defaults);
    SN_TRY(engine->defaults != NULL ? SNUG_OK : sn_fail_host_memory());
    for (size_t i = 0; i < count; i++) {
        const sn_value *value = graph->inputs.items[graph->inputs.count - count + i]->initializer;
        void *data = sn_arena_copy(&engine->arena, value->data->data, value->data->size, 1);
        SN_TRY(data != NULL ? SNUG_OK : sn_fail_host_memory());
        engine->defaults[i] = (snug_tensor){.data = data,
                                            .dtype = value->type.dtype,
                                            .location = SNUG_HOST,
                                            .shape = sn_type_shape(&value->type)};
    }
    return SNUG_OK;
}

/* From an import of its own, since an engine from the cache makes none. */
static snug_status read_defaults(snug_engine *engine) {
    sn_model *model = NULL;
    SN_TRY(sn_source_import(engine->source, &model));
    snug_status status = copy_defaults(engine, model->main);
    sn_model_release(model);
    return status;
}

static snug_status start(snug_engine *engine) {
    snug_engine_options *options = &engine->options;
    if (sn_source_settings(engine->source) != NULL) {
        inherit_settings(options, sn_source_settings(engine->source));
    }
    SN_TRY(sn_check_form_of_profiles(options->profiles, options->profile_count));
    SN_TRY(adopt_names(engine, &options->fp32_nodes, options->fp32_node_count));
    SN_TRY(adopt_names(engine, &options->extra_outputs, options->extra_output_count));
    SN_TRY(adopt_names(engine, &options->overridable, options->overridable_count));
    if (engine->runtime->device->extras != NULL) {
        sn_extras_unpack(engine->runtime->device->extras, sn_source_extras(engine->source));
    }
    SN_TRY(sn_settle_calibration(engine));
    sn_source_expose(engine->source,
                     &(sn_extra_outputs){.names = options->extra_outputs,
                                         .count = options->extra_output_count,
                                         .overridable = options->overridable,
                                         .overridable_count = options->overridable_count});
    SN_TRY(options->overridable_count > 0 ? read_defaults(engine) : SNUG_OK);
    return options->deferred ? describe_without_building(engine) : build(engine, false);
}

/* NULL if there is no memory. */
static snug_engine *new_engine(snug_runtime *runtime, sn_source *source,
                               const snug_engine_options *options) {
    snug_engine *engine = sn_alloc(1, sizeof *engine);
    if (engine == NULL) {
        return NULL;
    }
    atomic_init(&engine->references, 1);
    pthread_mutex_init(&engine->plans.lock, NULL);
    pthread_mutex_init(&engine->building, NULL);
    engine->runtime = sn_runtime_retain(runtime);
    engine->pool = &runtime->pool;
    engine->source = source;
    engine->options = *options;
    return engine;
}

static snug_status hand_over(snug_status status, snug_engine *engine, snug_engine **result) {
    if (status != SNUG_OK) {
        snug_engine_release(engine);
        return status;
    }
    *result = engine;
    return SNUG_OK;
}

/* Takes over `source`. */
static snug_status create(snug_runtime *runtime, sn_source *source,
                          const snug_engine_options *options, snug_engine **result) {
    snug_engine *engine = new_engine(runtime, source, options);
    if (engine == NULL) {
        sn_source_release(source);
        return sn_fail_host_memory();
    }
    return hand_over(start(engine), engine, result);
}

snug_status sn_create_trial_engine(snug_engine *engine, const sn_calibration *table,
                                   sn_calibration_mode mode, snug_engine **trial) {
    const snug_engine_options options = {
        .precision = mode == SN_CALIBRATION_SIMULATE ? table->precision : SNUG_PRECISION_DEFAULT,
        .no_tuning = true,
        .no_replay = true,
        .fp32_nodes = engine->options.fp32_nodes,
        .fp32_node_count = engine->options.fp32_node_count,
        .loop_limit = engine->options.loop_limit,
    };
    snug_engine *made = new_engine(engine->runtime, engine->source, &options);
    if (made == NULL) {
        return sn_fail_host_memory();
    }
    made->calibration = table;
    made->calibration_mode = mode;
    return hand_over(build(made, false), made, trial);
}

static snug_status begin(const snug_engine_options *given, snug_engine_options *options) {
    SN_TRY(read_options(given, options));
    return sn_report(&(sn_progress){.report = options->progress, .user = options->progress_user},
                     "reading", 0);
}

snug_status snug_engine_load(snug_runtime *runtime, const char *path,
                             const snug_engine_options *given, snug_engine **engine) {
    SN_REQUIRE(engine);
    *engine = NULL;
    SN_REQUIRE(runtime);
    SN_REQUIRE(path);
    snug_engine_options options;
    SN_TRY(begin(given, &options));
    sn_source *source = NULL;
    SN_TRY(sn_source_open(path, !options.deferred, &source));
    SN_TRY_IN(create(runtime, source, &options, engine), "%s", path);
    return SNUG_OK;
}

snug_status snug_engine_load_memory(snug_runtime *runtime, const void *bytes, size_t size,
                                    const snug_engine_options *given, snug_engine **engine) {
    SN_REQUIRE(engine);
    *engine = NULL;
    SN_REQUIRE(runtime);
    SN_REQUIRE(bytes);
    snug_engine_options options;
    SN_TRY(begin(given, &options));
    sn_source *source = NULL;
    SN_TRY(sn_source_open_memory(bytes, size, &source));
    return create(runtime, source, &options, engine);
}
