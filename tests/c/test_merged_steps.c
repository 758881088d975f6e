/* Steps that a back end merges. This one offers to run any two products as one, with the first
 * result in its workspace, and leaves it to the planner to refuse what would be wrong. */
#include <string.h>

#include "ops/evaluate.h"
#include "support/model.h"
#include "support/rig.h"

#define MATRIX_BYTES (WIDTH * ROW_BYTES)

static snug_status launch_on_frame(const sn_call *call, int element, const void *arguments,
                                   size_t size, int64_t count) {
    const sn_frame *frame = call->launcher;
    const sn_backend *backend = frame->device->backend;
    return backend->launch_elements(frame->device, frame->stream, element, arguments, size, count);
}

static snug_status launch_pair(const sn_step *step, const sn_frame *frame) {
    const sn_merged *merged = step->state;
    for (int i = 0; i < 2; i++) {
        const sn_step *part = &merged->parts[i].step;
        sn_tensor tensors[3];
        for (int operand = 0; operand < 3; operand++) {
            tensors[operand] = sn_bind(frame, &part->inputs[operand]);
        }
        tensors[i == 0 ? 2 : 0].data = sn_workspace(frame, step);
        SN_TRY(sn_call_execute(&(sn_call){.node = part->node,
                                          .inputs = tensors,
                                          .outputs = &tensors[2],
                                          .launch = launch_on_frame,
                                          .launcher = frame}));
    }
    return SNUG_OK;
}

static bool merge_products(const sn_merge_part *parts, size_t count, sn_merge *merge) {
    static const sn_kernel_class pair = {.name = "pair", .launch = launch_pair};
    *merge = (sn_merge){
        .kind = &pair, .count = 2, .links = 1, .skipped = 1, .workspace_size = MATRIX_BYTES};
    return count >= 2 && sn_node_is(parts[0].step.node, "MatMul") &&
           sn_node_is(parts[1].step.node, "MatMul") && sn_part_reads(&parts[1], 0, &parts[0]);
}

/* Returns the plan's steps. `factors` names the inputs of the products a, b, c, d and y. */
static size_t run_products(snug_runtime *runtime, const char *const factors[5], bool no_fusion,
                           float *x, float *y) {
    static const char *const results[] = {"a", "b", "c", "d", "y"};
    test_model file = {0};
    model_input(&file, "x", SNUG_FLOAT32, "64 64");
    for (size_t i = 0; i < SN_COUNT_OF(results); i++) {
        model_node(&file, "MatMul", factors[i], results[i]);
    }
    model_output(&file, "y");
    const snug_engine_options options = {.size = sizeof options, .no_fusion = no_fusion};
    snug_engine *engine = model_load(&file, runtime, &options);
    model_release(&file);

    snug_context *context = NULL;
    const snug_tensor tensors[] = {matrix(x, SNUG_HOST, WIDTH), matrix(y, SNUG_HOST, WIDTH)};
    assert_ok(snug_context_create(engine, &context));
    assert_ok(snug_context_set_input(context, "x", &tensors[0]));
    assert_ok(snug_context_set_output(context, "y", &tensors[1]));
    for (int run = 0; run < 4; run++) {
        assert_ok(snug_context_run(context));
    }
    snug_plan_report *report = NULL;
    assert_ok(snug_engine_plan_report(engine, NULL, 0, &report));
    size_t steps = report->step_count;
    snug_free(report);
    snug_context_release(context);
    snug_engine_release(engine);
    return steps;
}

static void check_products(void **state, const char *const factors[5], size_t steps) {
    static float x[WIDTH * WIDTH];
    static float results[2][WIDTH * WIDTH];
    uint64_t seed = 1;
    for (size_t i = 0; i < SN_COUNT_OF(x); i++) {
        x[i] = (float)random_between(&seed, -8, 8) / 32;
    }
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    const sn_backend *plain = device_of(runtime)->backend;
    sn_test_backend merging = *hooks_of(runtime);
    merging.backend.merge_steps = merge_products;
    device_of(runtime)->backend = &merging.backend;
    assert_int_equal(run_products(runtime, factors, true, x, results[0]), 5);
    assert_int_equal(run_products(runtime, factors, false, x, results[1]), steps);
    assert_memory_equal(results[0], results[1], MATRIX_BYTES);
    device_of(runtime)->backend = plain;
    close_runtime(runtime);
}

static void neighbours_run_as_one_step(void **state) {
    check_products(state, (const char *[]){"x x", "a x", "b x", "c b", "d x"}, 3);
}

static void a_result_that_is_read_later_is_not_skipped(void **state) {
    check_products(state, (const char *[]){"x x", "a x", "b x", "c x", "d a"}, 3);
    check_products(state, (const char *[]){"x x", "a x", "b a", "c b", "d c"}, 4);
}

static void a_link_that_the_back_end_overlooks_stops_the_merge(void **state) {
    check_products(state, (const char *[]){"x x", "a a", "b b", "c c", "d d"}, 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_TEST_DEVICE(neighbours_run_as_one_step),
        ON_TEST_DEVICE(a_result_that_is_read_later_is_not_skipped),
        ON_TEST_DEVICE(a_link_that_the_back_end_overlooks_stops_the_merge),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
