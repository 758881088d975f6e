/* Enqueueing on a stream that the caller is capturing. The test device is ruined by any event or
 * wait on such a stream, which close_runtime would report. */
#include "support/rig.h"

typedef struct scene {
    snug_runtime *runtime;
    sn_device *device;
    ladder model;
    request one;
    void *scratch;
    snug_stream stream;
} scene;

static scene open_scene(void **state, size_t budget) {
    scene self = {.runtime = open_runtime(state, (snug_runtime_options){.budget = budget})};
    self.device = device_of(self.runtime);
    self.model = load_ladder(self.runtime, 4, 1, NULL);
    self.one = request_create(&self.model, 3, 1);
    self.scratch = upload(self.runtime, NULL, PAGE);
    assert_ok(self.device->backend->create_stream(self.device, &self.stream));
    return self;
}

static void close_scene(scene *self) {
    request_release(&self->one);
    finish_stream(self->runtime, self->stream);
    snug_runtime_free(self->runtime, self->scratch, NULL);
    snug_engine_release(self->model.engine);
    close_runtime(self->runtime);
}

/* Captures one enqueue, and expects it to end with this status and these words. */
static sn_graph_exec *capture(scene *self, snug_context *context, snug_status status,
                              const char *words) {
    const sn_backend *backend = self->device->backend;
    sn_graph_exec *graph = NULL;
    assert_ok(backend->begin_graph(self->device, self->stream));
    assert_fails(snug_context_enqueue(context, self->stream), status, words);
    assert_ok(backend->end_graph(self->device, self->stream, &graph));
    return graph;
}

static void launch(scene *self, sn_graph_exec *graph) {
    assert_ok(self->device->backend->launch_graph(self->device, graph, self->stream));
    assert_ok(snug_runtime_synchronize(self->runtime, self->stream));
}

static void assert_refused(scene *self, snug_context *context, snug_status status,
                           const char *words) {
    sn_graph_exec *graph = capture(self, context, status, words);
    size_t executed = counts_of(self->runtime).executed;
    launch(self, graph);
    assert_int_equal(counts_of(self->runtime).executed, executed);
    self->device->backend->destroy_graph(self->device, graph);
}

static void what_a_graph_cannot_keep_is_refused_untouched(void **state) {
    scene self = open_scene(state, 0);
    snug_context *context = self.one.context;
    assert_refused(&self, context, SNUG_UNSUPPORTED, "give the context scratch of its own");
    assert_ok(snug_context_set_scratch(context, self.scratch, 256));
    assert_refused(&self, context, SNUG_UNSUPPORTED, "input 'x' is in pageable memory");
    request_move(&self.one);
    assert_refused(&self, context, SNUG_BUFFER_TOO_SMALL, "the scratch buffer has 256 bytes");
    assert_ok(snug_context_set_output(context, "y", NULL));
    assert_refused(&self, context, SNUG_UNSUPPORTED, "output 'y' is not bound");
    assert_ok(snug_engine_evict(self.model.engine));

    snug_engine *spreader = load_spreader(self.runtime);
    assert_ok(snug_context_create(spreader, &context));
    const snug_tensor tensors[] = {matrix(self.one.on_device[0], SNUG_DEVICE, 1),
                                   integers(self.one.on_device[1], SNUG_DEVICE, 2),
                                   matrix(self.one.on_device[2], SNUG_DEVICE, 3)};
    assert_ok(snug_context_set_input(context, "x", &tensors[0]));
    assert_ok(snug_context_set_input(context, "shape", &tensors[1]));
    assert_ok(snug_context_set_output(context, "y", &tensors[2]));
    assert_ok(snug_context_set_scratch(context, self.scratch, PAGE));
    assert_refused(&self, context, SNUG_UNSUPPORTED, "depend on data");
    snug_context_release(context);
    snug_engine_release(spreader);
    close_scene(&self);
}

static void the_callers_graph_outlives_trims_and_pressure(void **state) {
    scene self = open_scene(state, 13 * PAGE);
    request_move(&self.one);
    assert_ok(snug_context_set_scratch(self.one.context, self.scratch, PAGE));
    assert_ok(snug_engine_evict(self.model.engine));
    sn_graph_exec *graph = capture(&self, self.one.context, SNUG_OK, "");

    assert_fails(snug_engine_evict(self.model.engine), SNUG_INVALID_ARGUMENT, "captured");
    ladder others[] = {load_ladder(self.runtime, 4, 2, NULL), load_ladder(self.runtime, 4, 3, NULL),
                       load_ladder(self.runtime, 6, 4, NULL)};
    for (int turn = 0; turn < 4; turn++) {
        run_ladder(&others[turn % 2], 2);
        snug_runtime_trim(self.runtime);
        launch(&self, graph);
        request_check(&self.one);
    }
    request large = request_create(&others[2], 1, 1);
    assert_fails(snug_context_run(large.context), SNUG_OUT_OF_MEMORY, "CUDA graphs hold 262144");

    self.device->backend->destroy_graph(self.device, graph);
    snug_context_release(self.one.context);
    self.one.context = NULL;
    request_run(&large, 1);
    request_release(&large);
    for (size_t i = 0; i < SN_COUNT_OF(others); i++) {
        snug_engine_release(others[i].engine);
    }
    close_scene(&self);
}

static void weights_in_the_callers_graph_are_shared_without_moving(void **state) {
    scene self = open_scene(state, 0);
    request_move(&self.one);
    assert_ok(snug_context_set_scratch(self.one.context, self.scratch, PAGE));
    sn_graph_exec *graph = capture(&self, self.one.context, SNUG_OK, "");
    ladder tuned = load_tuned_ladder(self.runtime, 4, 1, 2);
    assert_int_equal(memory_of(self.runtime).weights, 6 * PAGE);
    run_ladder(&tuned, 2);
    assert_ok(snug_engine_evict(tuned.engine));
    assert_int_equal(memory_of(self.runtime).weights, 4 * PAGE);
    snug_engine_release(tuned.engine);
    launch(&self, graph);
    request_check(&self.one);
    self.device->backend->destroy_graph(self.device, graph);
    close_scene(&self);
}

static void a_fault_in_the_callers_graph_is_reported_once(void **state) {
    scene self = open_scene(state, 0);
    self.one.picks[1] = self.model.table_rows;
    request_move(&self.one);
    assert_ok(snug_context_set_scratch(self.one.context, self.scratch, PAGE));
    sn_graph_exec *graph = capture(&self, self.one.context, SNUG_OK, "");
    assert_ok(snug_context_wait(self.one.context));
    launch(&self, graph);
    assert_fails(snug_context_wait(self.one.context), SNUG_INVALID_ARGUMENT, "index");
    assert_ok(snug_context_wait(self.one.context));
    self.device->backend->destroy_graph(self.device, graph);
    close_scene(&self);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_TEST_DEVICE(what_a_graph_cannot_keep_is_refused_untouched),
        ON_TEST_DEVICE(the_callers_graph_outlives_trims_and_pressure),
        ON_TEST_DEVICE(weights_in_the_callers_graph_are_shared_without_moving),
        ON_TEST_DEVICE(a_fault_in_the_callers_graph_is_reported_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
