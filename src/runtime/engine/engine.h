/* An engine: a program, its weights, its profiles and its plans. */
#pragma once

#include "runtime/engine/plan_cache.h"
#include "runtime/engine/runtime.h"
#include "runtime/memory/lease.h"
#include "runtime/memory/weights.h"
#include "store/build.h"

typedef struct sn_counters {
    atomic_uint_fast64_t runs;
    atomic_uint_fast64_t failures;
    atomic_uint_fast64_t replays;
    atomic_uint_fast64_t splits;
    atomic_uint_fast64_t memory_waits;
    atomic_uint_fast64_t size_waits;
    atomic_uint_fast64_t staged_bytes;
    atomic_uint_fast64_t peak_scratch;
} sn_counters;

struct snug_engine {
    atomic_int references;
    snug_runtime *runtime;
    sn_pool *pool; /* the runtime's */
    sn_source *source;
    const sn_calibration *calibration; /* or NULL; the engine's arena or its source holds it */
    /* Any but APPLY makes it a trial, which borrows its source and its calibration. */
    sn_calibration_mode calibration_mode;
    double progress_before; /* the share of the progress that calibration took */
    pthread_mutex_t building;
    atomic_bool built; /* until then, `building` guards the next three */
    sn_program *program;
    sn_planner *planner;
    sn_residency *weights;
    bool was_cached;
    snug_engine_options options; /* the profiles are in the arena, and share the ports' names */
    snug_port *ports;            /* inputs, then outputs */
    sn_map inputs_by_name;       /* to elements of `ports` */
    sn_map outputs_by_name;
    size_t input_count;
    size_t port_count;
    snug_tensor *defaults; /* of the overridable initializers, which are the last inputs */
    sn_arena arena;
    sn_plan_cache plans;
    sn_counters counters;
    atomic_bool has_graph_warning;
};

/* ---- loading.c ---- */

/* Builds a deferred engine. A request gives its ticket, which may end its wait for another
 * thread's build, and then all tuning is left to the requests. Other callers give NULL. */
SNUG_MUST_CHECK snug_status sn_ensure_built(snug_engine *engine, sn_ticket *ticket);

/* Builds the engine's model in one of calibration's modes, without profiles, tuning or a cache. The
 * trial must be released before the engine. */
SNUG_MUST_CHECK snug_status sn_create_trial_engine(snug_engine *engine, const sn_calibration *table,
                                                   sn_calibration_mode mode, snug_engine **trial);

/* ---- quantization.c and calibration.c ---- */

/* For int8 and fp8: calibrates, or takes the .snug file's calibration, unless the model needs none.
 * The source exposes nothing yet. */
SNUG_MUST_CHECK snug_status sn_settle_calibration(snug_engine *engine);

/* Sets the engine's calibration. `output_count` is the model's own. */
SNUG_MUST_CHECK snug_status sn_calibrate(snug_engine *engine, const snug_calibration_data *data,
                                         size_t output_count, sn_progress *progress);

/* The precision that callers are told of. `program` is NULL until the engine is built. */
snug_precision sn_engine_precision(const snug_engine *engine, const sn_program *program);

/* After the build, if int8 or fp8 was asked for and is not in use. */
void sn_warn_of_float_fallback(const snug_engine *engine);

__attribute__((format(printf, 2, 3))) void sn_engine_warn(const snug_engine *engine,
                                                          const char *format, ...);

/* ---- ports.c ---- */

SNUG_MUST_CHECK snug_status sn_describe_ports(snug_engine *engine, const sn_model *model);

/* Both give an index into engine->ports. */
SNUG_MUST_CHECK snug_status sn_find_input(const snug_engine *engine, const char *name,
                                          size_t *port);
SNUG_MUST_CHECK snug_status sn_find_output(const snug_engine *engine, const char *name,
                                           size_t *port);

/* Checks a shape against an input's declared rank and fixed sizes. */
SNUG_MUST_CHECK snug_status sn_check_input_shape(const snug_port *input, const snug_shape *shape);

/* Fails, saying that the input has this problem and what the model takes. */
SNUG_MUST_CHECK snug_status sn_refuse_input(const snug_port *input, const char *problem);

/* ---- profiles.c ---- */

/* Checks what can be checked without a model. */
SNUG_MUST_CHECK snug_status sn_check_form_of_profiles(const snug_profile *profiles, size_t count);

/* Checks the rest, and copies them into engine->options. */
SNUG_MUST_CHECK snug_status sn_adopt_profiles(snug_engine *engine, const snug_profile *profiles,
                                              size_t count);

/* Checks a shape per input against one profile, or with -1 against any. */
SNUG_MUST_CHECK snug_status sn_check_profiles(const snug_engine *engine, const snug_shape *shapes,
                                              int32_t profile);

/* ---- queries.c ---- */

/* With `tunes_now`, tunes the `opt` that needs least, if memory allows. The others wait for their
 * first request, so that a larger profile costs nothing until then. */
SNUG_MUST_CHECK snug_status sn_tune_profiles(snug_engine *engine, bool tunes_now,
                                             sn_progress *progress);

/* `staged` is NULL, or the request's key at worst, once its outputs have their memory. */
SNUG_MUST_CHECK snug_status sn_write_need(snug_engine *engine, const sn_plan_ref *ref,
                                          const sn_key *staged, size_t scratch, snug_need *need);

/* ---- tuning.c ---- */

/* Tunes the ref on memory of its own, and plans it anew. The thread holds the entry's tuning
 * lock and no lease. */
SNUG_MUST_CHECK snug_status sn_tune(snug_engine *engine, sn_plan_ref *ref, sn_patience patience,
                                    sn_progress *progress);

/* The same for shapes that have recurred, unless another thread is tuning them. It reports nothing
 * and never waits for memory. Between kernels it asks `must_yield`, which may be NULL, whether to
 * put the rest off. */
void sn_tune_unasked(snug_engine *engine, sn_plan_ref *ref, bool (*must_yield)(snug_runtime *));

/* For an entry whose job has ended. Unless it is tuned, a few more runs will ask again. */
void sn_postpone_tuning(sn_plan_entry *entry);

/* ---- background.c ---- */

/* Counts a finished run, and has its shapes tuned if it is time. The thread holds no lease. */
void sn_note_run(snug_engine *engine, sn_plan_ref *ref);
