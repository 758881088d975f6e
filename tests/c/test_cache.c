/* The cache under threads, processes, kills and damage; deferred building; progress. */
#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "support/model.h"
#include "support/rig.h"

#define PAGES 4

static char folder[256];
static atomic_int warnings;
static char warning[SN_MESSAGE_CAPACITY];

static int make_folder(void **state) {
    (void)state;
    const char *parent = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/snug-test-XXXXXX", parent != NULL ? parent : "/tmp");
    warnings = 0;
    return mkdtemp(folder) == NULL;
}

static int remove_one(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts;
    (void)kind;
    (void)place;
    return remove(path);
}

static int remove_folder(void **state) {
    (void)state;
    return nftw(folder, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

static void note_warning(void *user, const char *message) {
    (void)user;
    warnings++;
    snprintf(warning, sizeof warning, "%s", message);
}

static snug_runtime *open_cached(void **state, uint64_t limit) {
    return open_runtime(
        state,
        (snug_runtime_options){.cache_dir = folder, .cache_limit = limit, .warn = note_warning});
}

static snug_origin origin_of(const snug_engine *engine) {
    snug_engine_info info = SNUG_INIT(snug_engine_info);
    assert_ok(snug_engine_describe(engine, &info));
    return info.origin;
}

/* Loads a ladder and checks an answer. */
static snug_origin serve(snug_runtime *runtime, uint64_t seed, const snug_engine_options *options) {
    ladder model = load_ladder(runtime, PAGES, seed, options);
    run_ladder(&model, 3);
    snug_origin origin = origin_of(model.engine);
    snug_engine_release(model.engine);
    return origin;
}

static snug_cache_listing *list(void) {
    snug_cache_listing *listing = NULL;
    assert_ok(snug_cache_list(folder, &listing));
    return listing;
}

/* Locks and temporary files included. */
static int count_files(void) {
    char path[300];
    snprintf(path, sizeof path, "%s/engines", folder);
    DIR *engines = opendir(path);
    int count = 0;
    for (const struct dirent *item; engines != NULL && (item = readdir(engines)) != NULL;) {
        count += strcmp(item->d_name, ".") != 0 && strcmp(item->d_name, "..") != 0;
    }
    if (engines != NULL) {
        closedir(engines);
    }
    return count;
}

/* Stops a build at a stage until it is let go, or cancels it there. */
typedef struct gate {
    const char *stage;
    bool cancels;
    atomic_int arrived;
    atomic_bool open;
} gate;

static bool pass_gate(void *user, const char *stage, double fraction) {
    (void)fraction;
    gate *self = user;
    if (strcmp(stage, self->stage) != 0) {
        return true;
    }
    self->arrived++;
    while (!self->open && !self->cancels) {
        pause_briefly();
    }
    return !self->cancels;
}

static snug_engine_options through(gate *stop) {
    return (snug_engine_options){sizeof(snug_engine_options), .progress = pass_gate,
                                 .progress_user = stop};
}

typedef struct loader {
    snug_runtime *runtime;
    uint64_t seed;
    snug_engine_options options;
    pthread_t thread;
    snug_origin origin;
} loader;

static void *load_on_thread(void *argument) {
    loader *self = argument;
    self->origin = serve(self->runtime, self->seed, &self->options);
    return NULL;
}

static void start_loader(loader *self, snug_runtime *runtime, uint64_t seed, gate *stop) {
    *self = (loader){.runtime = runtime, .seed = seed, .options = through(stop)};
    assert_int_equal(pthread_create(&self->thread, NULL, load_on_thread, self), 0);
}

static void await_arrivals(const gate *stop, int count) {
    while (stop->arrived < count) {
        pause_briefly();
    }
}

static void thirty_two_threads_build_once(void **state) {
    snug_runtime *runtime = open_cached(state, 0);
    gate start = {.stage = "reading"};
    loader loaders[32];
    for (size_t i = 0; i < SN_COUNT_OF(loaders); i++) {
        start_loader(&loaders[i], runtime, 1, &start);
    }
    await_arrivals(&start, SN_COUNT_OF(loaders));
    start.open = true;
    int builds = 0;
    for (size_t i = 0; i < SN_COUNT_OF(loaders); i++) {
        pthread_join(loaders[i].thread, NULL);
        builds += loaders[i].origin == SNUG_ORIGIN_BUILT;
    }
    assert_int_equal(builds, 1);
    assert_int_equal(count_files(), 1);
    close_runtime(runtime);
}

static void other_engines_build_alongside_and_a_wait_can_be_cancelled(void **state) {
    snug_runtime *runtime = open_cached(state, 0);
    gate stop = {.stage = "storing"};
    loader slow;
    start_loader(&slow, runtime, 1, &stop);
    await_arrivals(&stop, 1);
    assert_int_equal(serve(runtime, 2, NULL), SNUG_ORIGIN_BUILT);
    assert_ok(snug_cache_prune(folder, 0, NULL));
    const snug_engine_options impatient = through(&(gate){.stage = "waiting", .cancels = true});
    ladder model;
    assert_fails(try_load_ladder(runtime, PAGES, 1, &impatient, &model), SNUG_CANCELLED, "waiting");
    stop.open = true;
    pthread_join(slow.thread, NULL);
    assert_int_equal(serve(runtime, 1, NULL), SNUG_ORIGIN_CACHE);
    close_runtime(runtime);
}

#define EXIT_FOR_ORIGIN 40

/* The child ends with EXIT_FOR_ORIGIN plus its engine's origin. */
static pid_t serve_in_child(void **state, const snug_engine_options *options) {
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        (void)signal(SIGABRT, SIG_DFL);
        _exit(EXIT_FOR_ORIGIN + (int)serve(open_cached(state, 0), 1, options));
    }
    return child;
}

/* -1 if it was killed. */
static int await_child(pid_t child) {
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
        return -1;
    }
    assert_true(WIFEXITED(status));
    assert_in_range(WEXITSTATUS(status), EXIT_FOR_ORIGIN, EXIT_FOR_ORIGIN + SNUG_ORIGIN_CACHE);
    return WEXITSTATUS(status) - EXIT_FOR_ORIGIN;
}

static bool dawdle(void *user, const char *stage, double fraction) {
    (void)user;
    (void)fraction;
    for (int i = 0; i < 100 && strcmp(stage, "storing") == 0; i++) {
        pause_briefly();
    }
    return true;
}

static void sixteen_processes_build_once(void **state) {
    const snug_engine_options options = {sizeof options, .progress = dawdle};
    pid_t children[16];
    for (size_t i = 0; i < SN_COUNT_OF(children); i++) {
        children[i] = serve_in_child(state, &options);
    }
    int builds = 0;
    for (size_t i = 0; i < SN_COUNT_OF(children); i++) {
        builds += await_child(children[i]) == SNUG_ORIGIN_BUILT;
    }
    assert_int_equal(builds, 1);
    assert_int_equal(count_files(), 1);
}

typedef struct fuse {
    const char *stage;
    long nanoseconds;
    bool lit;
} fuse;

static bool light_fuse(void *user, const char *stage, double fraction) {
    (void)fraction;
    fuse *self = user;
    if (!self->lit && strcmp(stage, self->stage) == 0) {
        struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
        const struct itimerspec delay = {.it_value.tv_nsec = self->nanoseconds};
        timer_t timer;
        self->lit = timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 &&
                    timer_settime(timer, 0, &delay, NULL) == 0;
    }
    return true;
}

static void a_killed_builder_blocks_and_misleads_nobody(void **state) {
    const char *const stages[] = {"reading", "compiling", "packing", "storing", "storing"};
    uint64_t seed = 5;
    int leftovers = 0;
    for (int turn = 0; turn < 100; turn++) {
        fuse bomb = {stages[turn % 5], random_between(&seed, 1, 1000 << (turn % 13)), false};
        const snug_engine_options options = {sizeof options, .progress = light_fuse,
                                             .progress_user = &bomb};
        await_child(serve_in_child(state, &options));
        snug_cache_listing *listing = list();
        leftovers += count_files() > (int)listing->count;
        assert_int_equal(await_child(serve_in_child(state, NULL)),
                         listing->count > 0 ? SNUG_ORIGIN_CACHE : SNUG_ORIGIN_BUILT);
        snug_free(listing);
        assert_ok(snug_cache_prune(folder, 0, NULL));
        assert_int_equal(count_files(), 0);
    }
    assert_true(leftovers > 0);
}

static void a_damaged_entry_is_a_miss(void **state) {
    snug_runtime *runtime = open_cached(state, 0);
    serve(runtime, 1, NULL);
    snug_cache_listing *listing = list();
    const char *path = listing->entries[0].path;
    uint64_t seed = 3;
    for (int turn = 0; turn < 60; turn++) {
        sn_blob *content = NULL;
        assert_ok(sn_file_read(path, &content));
        size_t reach = SN_MIN(content->size, (size_t)16 << turn / 4);
        size_t at = turn == 0 ? 0 : random_next(&seed) % reach;
        bool truncates = turn % 3 == 0;
        ((uint8_t *)content->data)[at] ^= (uint8_t)(1 << turn % 8);
        assert_ok(
            sn_file_write(path, &(sn_span){content->data, truncates ? at : content->size}, 1));
        sn_blob_release(content);
        snug_free(list());
        assert_int_equal(serve(runtime, 1, NULL), SNUG_ORIGIN_BUILT);
    }
    assert_int_equal(serve(runtime, 1, NULL), SNUG_ORIGIN_CACHE);

    serve(runtime, 2, NULL);
    snug_cache_listing *both = list();
    int other = strcmp(both->entries[0].path, path) == 0;
    assert_int_equal(rename(both->entries[other].path, path), 0);
    assert_int_equal(serve(runtime, 1, NULL), SNUG_ORIGIN_BUILT);
    snug_free(both);
    snug_free(listing);
    close_runtime(runtime);
}

static void packed_weights_serve_only_the_kernel_that_wants_them(void **state) {
    enum {
        COUNT = 4 * 64 * 64
    };
    static float weights[COUNT];
    for (int i = 0; i < COUNT; i++) {
        weights[i] = (float)i;
    }
    test_model file = {0};
    model_input(&file, "x", SNUG_FLOAT32, "1");
    model_constant(&file, "w", SNUG_FLOAT32, "1 4 64 64", weights);
    model_node(&file, "Mul", "x w", "y");
    model_output(&file, "y");
    snug_runtime *runtime = open_cached(state, 0);
    for (int turn = 0; turn < 4; turn++) {
        sn_layout layout = turn < 2 ? SN_LAYOUT_CHANNELS_LAST : SN_LAYOUT_HEADS_INNER;
        hooks_of(runtime)->want_layout(device_of(runtime), layout);
        snug_engine *engine = model_load(&file, runtime, NULL);
        assert_int_equal(origin_of(engine), turn % 2 == 0 ? SNUG_ORIGIN_BUILT : SNUG_ORIGIN_CACHE);
        snug_context *context = NULL;
        assert_ok(snug_context_create(engine, &context));
        snug_tensor tensor = {&(float){1}, SNUG_FLOAT32, SNUG_HOST, {1, {1}}, NULL};
        assert_ok(snug_context_set_input(context, "x", &tensor));
        assert_ok(snug_context_run(context));
        assert_ok(snug_context_output(context, 0, &tensor));
        assert_memory_equal(tensor.data, weights, sizeof weights);
        snug_context_release(context);
        snug_engine_release(engine);
    }
    model_release(&file);
    close_runtime(runtime);
}

/* A file's time may tick more slowly than a test runs. */
static void age_entries(void) {
    snug_cache_listing *listing = list();
    for (size_t i = 0; i < listing->count; i++) {
        const struct timespec then = {.tv_sec = listing->entries[i].last_use - 10};
        const struct timespec times[] = {then, then};
        assert_int_equal(utimensat(AT_FDCWD, listing->entries[i].path, times, 0), 0);
    }
    snug_free(listing);
}

static void the_least_recently_used_entries_go_at_the_limit(void **state) {
    const uint64_t limit = 3 * (PAGES + 1) * PAGE;
    snug_runtime *runtime = open_cached(state, limit);
    const uint64_t seeds[] = {1, 2, 3, 1, 4, 1, 3, 2};
    const bool hits[] = {false, false, false, true, false, true, true, false};
    for (size_t i = 0; i < SN_COUNT_OF(seeds); i++) {
        assert_int_equal(serve(runtime, seeds[i], NULL) == SNUG_ORIGIN_CACHE, hits[i]);
        age_entries();
    }
    snug_cache_listing *listing = list();
    assert_int_equal(listing->count, 3);
    assert_in_range(listing->bytes, 3 * PAGES * PAGE, limit);
    assert_string_equal(listing->entries[0].label, "(memory), test, fp32");

    char stranger[300];
    snprintf(stranger, sizeof stranger, "%s/engines/notes.engine", folder);
    assert_ok(sn_file_write(stranger, &(sn_span){"mine", 4}, 1));
    uint64_t freed = 0;
    assert_ok(snug_cache_prune(folder, 0, &freed));
    assert_int_equal(freed, listing->bytes);
    assert_int_equal(count_files(), 1);
    snug_free(listing);
    close_runtime(runtime);
}

static void a_folder_that_takes_nothing_costs_a_warning(void **state) {
    snug_runtime *runtime = open_cached(state, PAGE);
    assert_int_equal(serve(runtime, 1, NULL), SNUG_ORIGIN_BUILT);
    assert_non_null(strstr(warning, "the cache's limit is 65536"));
    close_runtime(runtime);

    runtime = open_cached(state, 0);
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    (void)signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){PAGE, usual.rlim_max});
    snug_origin origin = serve(runtime, 1, NULL);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_int_equal(origin, SNUG_ORIGIN_BUILT);
    assert_non_null(strstr(warning, "the engine was not cached: cannot write"));
    assert_int_equal(count_files(), 0);

    /* Permissions would not stop a test that runs as root. */
    char path[300];
    snprintf(path, sizeof path, "%s/engines", folder);
    assert_int_equal(rmdir(path), 0);
    assert_ok(sn_file_write(path, NULL, 0));
    assert_int_equal(serve(runtime, 1, NULL), SNUG_ORIGIN_BUILT);
    assert_int_equal(warnings, 3);
    close_runtime(runtime);
}

static bool check_rise(void *user, const char *stage, double fraction) {
    double *reached = user;
    assert_true(fraction >= *reached && (fraction < 1) == (strcmp(stage, "done") != 0));
    *reached = fraction;
    return true;
}

static void a_build_reports_and_can_be_cancelled_at_each_stage(void **state) {
    snug_runtime *runtime = open_cached(state, 0);
    hooks_of(runtime)->offer_tuning(device_of(runtime), 0);
    const snug_shape x = {2, {3, WIDTH}};
    const snug_shape picks = {1, {3}};
    const snug_profile profile = {
        (const snug_profile_range[]){{"x", x, x, x}, {"picks", picks, picks, picks}}, 2};
    const char *const stages[] = {"reading", "compiling", "packing", "storing", "tuning", "done"};
    for (size_t i = 0; i < SN_COUNT_OF(stages); i++) {
        gate stop = {.stage = stages[i], .cancels = true};
        snug_engine_options options = through(&stop);
        options.profiles = &profile;
        options.profile_count = 1;
        ladder model;
        assert_fails(try_load_ladder(runtime, PAGES, i, &options, &model), SNUG_CANCELLED,
                     stages[i]);
        assert_int_equal(memory_of(runtime).weights, 0);
        double reached = 0;
        options.progress = check_rise;
        options.progress_user = &reached;
        serve(runtime, i, &options);
        assert_true(reached == 1);
    }
    close_runtime(runtime);
}

static void a_deferred_engine_builds_at_its_first_run_and_never_again(void **state) {
    snug_runtime *runtime = open_cached(state, 0);
    hooks_of(runtime)->offer_tuning(device_of(runtime), 0);
    for (uint64_t turn = 0; turn < 2; turn++) {
        gate stop = {.stage = "packing", .cancels = true};
        snug_engine_options options = through(&stop);
        options.deferred = true;
        ladder model = load_ladder(runtime, PAGES, 1, &options);
        snug_port output = SNUG_INIT(snug_port);
        assert_ok(snug_engine_output(model.engine, 0, &output));
        assert_int_equal(output.shape.dims[1], WIDTH);
        assert_ok(snug_engine_evict(model.engine));
        assert_false(stats_of(model.engine).resident);
        assert_int_equal(memory_of(runtime).weights, 0);

        request one = request_create(&model, 4, 1);
        assert_fails(snug_context_run(one.context), SNUG_CANCELLED, "packing");
        assert_int_equal(origin_of(model.engine), SNUG_ORIGIN_DEFERRED);
        stop.cancels = false;
        stop.open = true;
        size_t tunings = counts_of(runtime).tunings;
        request_run(&one, 1);
        assert_true(counts_of(runtime).tunings > tunings);
        assert_int_equal(origin_of(model.engine),
                         turn == 0 ? SNUG_ORIGIN_BUILT : SNUG_ORIGIN_CACHE);
        stop.cancels = true;
        run_ladder(&model, 9);
        request_release(&one);
        snug_engine_release(model.engine);
    }
    close_runtime(runtime);
}

#define IN_A_FOLDER(test)                                                                          \
    { #test, test, make_folder, remove_folder, "test" }

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_A_FOLDER(sixteen_processes_build_once),
        IN_A_FOLDER(a_killed_builder_blocks_and_misleads_nobody),
        IN_A_FOLDER(thirty_two_threads_build_once),
        IN_A_FOLDER(other_engines_build_alongside_and_a_wait_can_be_cancelled),
        IN_A_FOLDER(a_damaged_entry_is_a_miss),
        IN_A_FOLDER(packed_weights_serve_only_the_kernel_that_wants_them),
        IN_A_FOLDER(the_least_recently_used_entries_go_at_the_limit),
        IN_A_FOLDER(a_folder_that_takes_nothing_costs_a_warning),
        IN_A_FOLDER(a_build_reports_and_can_be_cancelled_at_each_stage),
        IN_A_FOLDER(a_deferred_engine_builds_at_its_first_run_and_never_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
