/* Fails each allocation and each file operation in turn. A story is a list of calls. The call that
 * meets the fault must give an error or a right answer, it must work when it is made again, and
 * when the story ends nothing may be left.
 *
 * Given the absolute path of a model, the program fails the building of that one instead. */
#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/map.h"
#include "faults.h"
#include "support/model.h"
#include "support/rig.h"

#define CHANNELS 2
#define LONGEST_ROW 5
#define SECONDS_FOR_A_STORY 120

static const float weights[CHANNELS][CHANNELS] = {{1, -2}, {0.5f, 3}};
static const float bias[CHANNELS] = {0.25f, -1};

typedef struct story {
    const char *device;
    bool uses_cache;
    snug_runtime *runtime;
    snug_engine *engine;
    snug_context *context;
    int64_t width;
    float x[CHANNELS * LONGEST_ROW];
    int64_t shape[2];
} story;

typedef snug_status (*step)(story *self);

/* ---- The model ---- */

static void write_file(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

/* The initializer "w", float32 [2, 2, 1, 1], whose data is the file "w.bin". */
static void add_external_weights(test_model *model) {
    static const char field[] = "\x2a\x22\x08\x02\x08\x02\x08\x01\x08\x01\x10\x01\x42\x01w"
                                "\x6a\x11\x0a\x08location\x12\x05w.bin\x70\x01";
    for (size_t i = 0; i < sizeof field - 1; i++) {
        assert_ok(sn_vector_push(&model->graph, (uint8_t)field[i]));
    }
    write_file("w.bin", weights, sizeof weights);
}

/* It has a constant to fold, a layer to fuse, shape arithmetic and a size that depends on data. */
static void write_model(void) {
    test_model model = {0};
    add_external_weights(&model);
    model_input(&model, "x", SNUG_FLOAT32, "1 2 1 width");
    model_input(&model, "shape", SNUG_INT64, "2");
    model_constant(&model, "minus_bias", SNUG_FLOAT32, "2", (float[]){-bias[0], -bias[1]});
    model_node(&model, "Neg", "minus_bias", "bias");
    model_node(&model, "Conv", "x w bias", "sums");
    model_node(&model, "Relu", "sums", "rectified");
    model_node(&model, "Shape", "x", "sizes");
    model_node(&model, "Reshape", "rectified sizes", "same");
    model_node(&model, "Abs", "shape", "asked");
    model_node(&model, "Reshape", "same asked", "rows");
    model_node(&model, "Softmax", "rows", "y");
    model_output(&model, "y");
    const test_bytes *bytes = model_bytes(&model);
    write_file("model.onnx", bytes->items, bytes->count);
    model_release(&model);
}

static void check_answer(const story *self) {
    snug_tensor y;
    assert_ok(snug_context_output(self->context, 0, &y));
    assert_int_equal(y.shape.rank, 2);
    assert_memory_equal(y.shape.dims, self->shape, sizeof self->shape);
    for (int row = 0; row < CHANNELS; row++) {
        double powers[LONGEST_ROW];
        double sum = 0;
        for (int64_t i = 0; i < self->width; i++) {
            powers[i] = exp(fmax(0, bias[row] + weights[row][0] * self->x[i] +
                                        weights[row][1] * self->x[self->width + i]));
            sum += powers[i];
        }
        for (int64_t i = 0; i < self->width; i++) {
            assert_true(fabs(((float *)y.data)[row * self->width + i] - powers[i] / sum) < 1e-3);
        }
    }
}

/* ---- Steps ---- */

static snug_status create_runtime(story *self) {
    snug_runtime_options options = SNUG_INIT(snug_runtime_options);
    options.device = self->device;
    options.threads = 1;
    options.cache_dir = "written/cache";
    options.no_cache = !self->uses_cache;
    return snug_runtime_create(&options, &self->runtime);
}

static snug_status release_engine(story *self) {
    snug_context_release(self->context);
    snug_engine_release(self->engine);
    self->context = NULL;
    self->engine = NULL;
    return SNUG_OK;
}

static snug_status load_file(story *self, const char *path, bool deferred) {
    const snug_profile_range range = {"x", {4, {1, 2, 1, 1}}, {4, {1, 2, 1, 3}}, {4, {1, 2, 1, 9}}};
    snug_engine_options options = SNUG_INIT(snug_engine_options);
    options.profiles = &(snug_profile){&range, 1};
    options.profile_count = 1;
    options.deferred = deferred;
    return snug_engine_load(self->runtime, path, &options, &self->engine);
}

static snug_status load(story *self) {
    return load_file(self, "model.onnx", false);
}

static snug_status load_deferred(story *self) {
    return load_file(self, "model.onnx", true);
}

static snug_status load_cached(story *self) {
    SN_TRY(load(self));
    snug_engine_info info = SNUG_INIT(snug_engine_info);
    SN_TRY(snug_engine_describe(self->engine, &info));
    assert_true(info.origin == SNUG_ORIGIN_CACHE || fired_fault() != NULL);
    return SNUG_OK;
}

static const char *given_model;

static snug_status load_given(story *self) {
    return snug_engine_load(self->runtime, given_model, NULL, &self->engine);
}

/* A fault that no call reported must not have changed the result. */
static snug_status compare_with_clean_build(story *self) {
    static uint64_t clean_hash;
    char *text = NULL;
    SN_TRY(snug_engine_dump(self->engine, &text));
    uint64_t hash = sn_hash(text, strlen(text));
    snug_free(text);
    clean_hash = clean_hash != 0 ? clean_hash : hash;
    assert_int_equal(hash, clean_hash);
    return SNUG_OK;
}

static snug_status load_saved(story *self) {
    return load_file(self, "written/model.snug", false);
}

static snug_status save(story *self) {
    snug_status status = snug_engine_save(self->engine, "written/model.snug");
    assert_true(status != SNUG_OK || access("written/model.snug", F_OK) == 0);
    return status;
}

static snug_status describe(story *self) {
    char *text = NULL;
    SN_TRY(snug_engine_dump(self->engine, &text));
    assert_non_null(strstr(text, "Softmax"));
    snug_free(text);
    const snug_named_shape shapes[] = {{"x", {4, {1, 2, 1, 2}}}};
    snug_plan_report *report = NULL;
    SN_TRY(snug_engine_plan_report(self->engine, shapes, 1, &report));
    snug_free(report);
    snug_shape bound;
    return snug_engine_output_bound(self->engine, shapes, 1, 0, &bound);
}

/* Each request has new values, so that an earlier answer cannot pass for its own. */
static snug_status bind(story *self, int64_t width) {
    if (self->context == NULL) {
        SN_TRY(snug_context_create(self->engine, &self->context));
    }
    self->width = width;
    self->shape[0] = CHANNELS;
    self->shape[1] = width;
    for (size_t i = 0; i < SN_COUNT_OF(self->x); i++) {
        self->x[i] = sinf(self->x[i] * 5 + (float)i + 1);
    }
    const snug_tensor x = {self->x, SNUG_FLOAT32, SNUG_HOST, {4, {1, CHANNELS, 1, width}}, NULL};
    const snug_tensor shape = integers(self->shape, SNUG_HOST, 2);
    SN_TRY(snug_context_set_input(self->context, "x", &x));
    return snug_context_set_input(self->context, "shape", &shape);
}

static snug_status run(story *self) {
    SN_TRY(bind(self, 3));
    SN_TRY(snug_context_run(self->context));
    check_answer(self);
    return SNUG_OK;
}

static snug_status submit_wider(story *self) {
    SN_TRY(bind(self, LONGEST_ROW));
    SN_TRY(snug_context_submit(self->context, NULL, NULL));
    SN_TRY(snug_context_wait(self->context));
    check_answer(self);
    return SNUG_OK;
}

static snug_status evict(story *self) {
    snug_runtime_trim(self->runtime);
    return snug_engine_evict(self->engine);
}

static snug_status list_cache(story *self) {
    (void)self;
    snug_cache_listing *listing = NULL;
    SN_TRY(snug_cache_list("written/cache", &listing));
    snug_free(listing);
    return SNUG_OK;
}

static snug_status prune_cache(story *self) {
    (void)self;
    return snug_cache_prune("written/cache", 0, NULL);
}

/* ---- Telling a story ---- */

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts;
    (void)kind;
    (void)place;
    return remove(path);
}

static void remove_folder(const char *path) {
    assert_int_equal(nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

typedef struct script {
    bool uses_cache;
    const step *before; /* these meet no fault; each list ends with NULL */
    const step *tested;
    const step *after; /* these show that all still works */
} script;

#define STEPS(...) ((const step[]){__VA_ARGS__, NULL})

static void take_safely(story *self, const step *steps, long nth) {
    for (; steps != NULL && *steps != NULL; steps++) {
        if ((*steps)(self) != SNUG_OK) {
            fail_msg("after fault %ld (%s), a call still fails: %s", nth, fired_fault(),
                     snug_last_error());
        }
    }
}

/* Returns whether the fault was met; counts the calls that reported it. */
static bool tell(const char *device, const script *plot, long nth, bool lasting, long *errors) {
    alarm(SECONDS_FOR_A_STORY);
    remove_folder("written");
    assert_int_equal(mkdir("written", 0777), 0);
    holdings before = count_holdings();
    story self = {.device = device, .uses_cache = plot->uses_cache};
    take_safely(&self, plot->before, nth);
    arm_fault(nth, lasting);
    const step *next = plot->tested;
    snug_status status = SNUG_OK;
    while (*next != NULL && (status = (*next)(&self)) == SNUG_OK) {
        next++;
    }
    disarm_fault();
    if (status != SNUG_OK) {
        bool is_apt = status == SNUG_OUT_OF_MEMORY || status == SNUG_IO_ERROR;
        if (!is_apt || fired_fault() == NULL || snug_last_error()[0] == '\0') {
            fail_msg("fault %ld (%s) gave status %d: %s", nth, fired_fault(), status,
                     snug_last_error());
        }
        (*errors)++;
    }
    take_safely(&self, next, nth);
    take_safely(&self, plot->after, nth);
    release_engine(&self);
    close_runtime(self.runtime);
    holdings after = count_holdings();
    if (memcmp(&before, &after, sizeof after) != 0) {
        fail_msg("fault %ld (%s) leaked %ld blocks, %ld mapped bytes and %ld files", nth,
                 fired_fault(), after.blocks - before.blocks,
                 after.mapped_bytes - before.mapped_bytes, after.files - before.files);
    }
    return fired_fault() != NULL;
}

static void fail_each_call(void **state, const script *plot) {
    snug_runtime_release(open_runtime(state, (snug_runtime_options){.no_cache = true}));
    /* The test device dawdles on purpose, so it meets single faults only. */
    int modes = strcmp(*state, "test") == 0 ? 1 : 2;
    for (int lasting = 0; lasting < modes; lasting++) {
        long errors = 0;
        long nth = 1;
        while (tell(*state, plot, nth, lasting, &errors)) {
            nth++;
        }
        print_message("%ld %s faults, %ld reported\n", nth - 1, lasting ? "lasting" : "single",
                      errors);
        assert_true(errors > 0);
    }
}

static void test_building(void **state) {
    fail_each_call(state, &(script){.tested = STEPS(create_runtime, load), .after = STEPS(run)});
}

static void test_running(void **state) {
    fail_each_call(state, &(script){.before = STEPS(create_runtime, load),
                                    .tested = STEPS(describe, run, run, run, evict, submit_wider),
                                    .after = STEPS(run)});
}

static void test_saving_and_loading(void **state) {
    fail_each_call(state, &(script){.before = STEPS(create_runtime, load),
                                    .tested = STEPS(save, release_engine, load_saved),
                                    .after = STEPS(run)});
}

static void test_deferred_building_into_the_cache(void **state) {
    fail_each_call(state, &(script){.uses_cache = true,
                                    .tested = STEPS(create_runtime, load_deferred, run),
                                    .after = STEPS(release_engine, load, run)});
}

static void test_reading_the_cache(void **state) {
    fail_each_call(state, &(script){.uses_cache = true,
                                    .before = STEPS(create_runtime, load, release_engine),
                                    .tested = STEPS(load_cached, list_cache, prune_cache),
                                    .after = STEPS(run, release_engine, load, run)});
}

/* The first fault stops the load at once, so the first graph to be compared is a clean one. */
static void test_building_a_given_model(void **state) {
    fail_each_call(state, &(script){.before = STEPS(create_runtime),
                                    .tested = STEPS(load_given),
                                    .after = STEPS(compare_with_clean_build)});
}

static char folder[] = "faults-XXXXXX";

static int enter_folder(void **state) {
    (void)state;
    assert_int_equal(setenv("SNUG_BACKEND_PATH", BACKEND_FOLDER, 1), 0);
    assert_int_equal(chdir(BACKEND_FOLDER), 0);
    assert_non_null(mkdtemp(folder));
    assert_int_equal(chdir(folder), 0);
    write_model();
    return mkdir("written", 0777);
}

static int leave_folder(void **state) {
    (void)state;
    assert_int_equal(chdir(".."), 0);
    remove_folder(folder);
    return 0;
}

int main(int count, char **arguments) {
    if (count > 1) {
        given_model = arguments[1];
        const struct CMUnitTest given[] = {ON_DEVICE(test_building_a_given_model, "cpu")};
        return cmocka_run_group_tests(given, enter_folder, leave_folder);
    }
    const struct CMUnitTest tests[] = {
        ON_BOTH_DEVICES(test_building),
        ON_BOTH_DEVICES(test_running),
        ON_DEVICE(test_saving_and_loading, "cpu"),
        ON_DEVICE(test_deferred_building_into_the_cache, "cpu"),
        ON_DEVICE(test_reading_the_cache, "cpu"),
    };
    return cmocka_run_group_tests(tests, enter_folder, leave_folder);
}
