/* Equal weights are held once, and leave only when no engine needs them. */
#include <pthread.h>

#include "runtime/engine/engine.h"
#include "support/rig.h"

static void assert_weight_pages(snug_runtime *runtime, size_t pages) {
    assert_int_equal(memory_of(runtime).weights, pages * PAGE);
}

static void a_model_loaded_twice_is_held_once(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder first = load_ladder(runtime, 4, 1, NULL);
    ladder second = load_ladder(runtime, 4, 1, NULL);
    assert_weight_pages(runtime, 4);
    assert_int_equal(memory_of(runtime).copied_weights, 4 * PAGE);
    assert_int_equal(stats_of(second.engine).weights, 4 * PAGE);
    run_ladder(&first, 9);
    snug_engine_release(first.engine);
    assert_true(stats_of(second.engine).resident);
    run_ladder(&second, 9);
    snug_engine_release(second.engine);
    close_runtime(runtime);
}

static void heads_share_a_backbone_and_take_only_their_own_pages_away(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder models[4];
    for (size_t i = 0; i < SN_COUNT_OF(models); i++) {
        models[i] = load_tuned_ladder(runtime, 4, 1, i);
        assert_weight_pages(runtime, 4 + 2 * i);
    }
    for (size_t i = 0; i < SN_COUNT_OF(models); i++) {
        assert_true(stats_of(models[i].engine).resident);
        assert_int_equal(stats_of(models[i].engine).evictions, 0);
        assert_weight_pages(runtime, 10 - 2 * i);
        run_ladder(&models[i], 9);
        snug_engine_release(models[i].engine);
    }
    close_runtime(runtime);
}

static void pinned_memory_is_shared_too(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    size_t before = counts_of(runtime).pinned_bytes;
    ladder first = load_tuned_ladder(runtime, 4, 1, 1);
    ladder second = load_tuned_ladder(runtime, 4, 2, 1);
    assert_int_equal(counts_of(runtime).pinned_bytes - before, 6 * PAGE);
    snug_engine_release(first.engine);
    assert_int_equal(counts_of(runtime).pinned_bytes - before, 4 * PAGE);
    run_ladder(&second, 9);
    snug_engine_release(second.engine);
    close_runtime(runtime);
}

static void shared_weights_leave_with_their_last_resident_engine(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder first = load_tuned_ladder(runtime, 4, 1, 1);
    ladder second = load_tuned_ladder(runtime, 4, 1, 2);
    assert_ok(snug_engine_evict(first.engine));
    assert_weight_pages(runtime, 4);
    assert_false(stats_of(first.engine).resident);
    assert_true(stats_of(second.engine).resident);
    assert_ok(snug_engine_evict(second.engine));
    assert_weight_pages(runtime, 0);
    assert_int_equal(stats_of(first.engine).evictions, 1);
    assert_int_equal(stats_of(second.engine).evictions, 1);
    run_ladder(&second, 9);
    assert_weight_pages(runtime, 4);
    snug_engine_release(second.engine);
    assert_weight_pages(runtime, 0);
    run_ladder(&first, 9);
    snug_engine_release(first.engine);
    close_runtime(runtime);
}

static void under_a_budget_only_the_heads_take_turns(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){.budget = 5 * PAGE});
    ladder models[3];
    for (size_t i = 0; i < SN_COUNT_OF(models); i++) {
        models[i] = load_tuned_ladder(runtime, 4, 1, i);
    }
    size_t before = memory_of(runtime).copied_weights;
    for (size_t turn = 1; turn <= 6; turn++) {
        run_ladder(&models[turn % SN_COUNT_OF(models)], 9);
    }
    assert_int_equal(memory_of(runtime).copied_weights - before, 12 * PAGE);
    for (size_t i = 0; i < SN_COUNT_OF(models); i++) {
        assert_int_equal(stats_of(models[i].engine).evictions, 2);
        snug_engine_release(models[i].engine);
    }
    close_runtime(runtime);
}

static void evicted_weights_are_shared(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder first = load_tuned_ladder(runtime, 4, 1, 1);
    assert_ok(snug_engine_evict(first.engine));
    ladder second = load_tuned_ladder(runtime, 4, 2, 1);
    assert_weight_pages(runtime, 4);
    run_ladder(&first, 9);
    run_ladder(&second, 9);
    assert_weight_pages(runtime, 6);
    snug_engine_release(first.engine);
    snug_engine_release(second.engine);
    close_runtime(runtime);
}

static void a_load_does_not_wait_for_ever_for_another_engines_request(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    ladder first = load_tuned_ladder(runtime, 4, 1, 1);
    request stalled = request_create(&first, 1, 1);
    request_move(&stalled);
    snug_stream stream = create_held_stream(runtime);
    assert_ok(snug_context_enqueue(stalled.context, stream));
    ladder second = load_tuned_ladder(runtime, 4, 1, 2);
    assert_weight_pages(runtime, 6);
    run_ladder(&second, 9);
    snug_engine_release(second.engine);
    finish_stream(runtime, stream);
    request_check(&stalled);
    request_release(&stalled);
    snug_engine_release(first.engine);
    close_runtime(runtime);
}

static void equal_digests_are_not_enough(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
    static char image[TEST_PAGE];
    sn_residency *weights[3];
    for (size_t i = 0; i < SN_COUNT_OF(weights); i++) {
        sn_image_block block = {.size = sizeof image, .digest = {1, 2}};
        image[sizeof image - 1] = (char)(i % 2);
        assert_ok(sn_weights_create(&runtime->pool, image, &block, 1, &weights[i]));
    }
    assert_ptr_not_equal(weights[1]->base, weights[0]->base);
    assert_ptr_equal(weights[2]->base, weights[0]->base);
    for (size_t i = 0; i < SN_COUNT_OF(weights); i++) {
        sn_weights_release(&runtime->pool, weights[i]);
    }
    close_runtime(runtime);
}

static void each_refusal_of_pages_while_dividing_is_survived(void **state) {
    for (int nth = 1; nth <= 4; nth++) {
        snug_runtime *runtime = open_runtime(state, (snug_runtime_options){0});
        ladder first = load_tuned_ladder(runtime, 4, 1, 1);
        hooks_of(runtime)->fail_create_pages(device_of(runtime), nth);
        ladder second = load_tuned_ladder(runtime, 4, 1, 2);
        assert_int_equal(memory_of(runtime).total, counts_of(runtime).bytes);
        run_ladder(&first, 9);
        run_ladder(&second, 9);
        snug_engine_release(first.engine);
        snug_engine_release(second.engine);
        close_runtime(runtime);
    }
}

typedef struct visitor {
    snug_runtime *runtime;
    uint64_t seed;
    pthread_t thread;
} visitor;

static void *come_and_go(void *argument) {
    visitor *self = argument;
    for (int visit = 0; visit < 8; visit++) {
        uint64_t backbone = random_next(&self->seed) % 2;
        ladder model = load_tuned_ladder(self->runtime, 2, backbone, random_next(&self->seed) % 3);
        for (int turn = 0; turn < 3; turn++) {
            run_ladder(&model, 5);
            if (random_next(&self->seed) % 3 == 0) {
                assert_ok(snug_engine_evict(model.engine));
            }
        }
        snug_engine_release(model.engine);
    }
    return NULL;
}

static void threads_load_run_evict_and_release_at_once(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){.budget = 5 * PAGE});
    visitor visitors[4];
    for (size_t i = 0; i < SN_COUNT_OF(visitors); i++) {
        visitors[i] = (visitor){.runtime = runtime, .seed = i + 1};
        assert_int_equal(pthread_create(&visitors[i].thread, NULL, come_and_go, &visitors[i]), 0);
    }
    for (size_t i = 0; i < SN_COUNT_OF(visitors); i++) {
        pthread_join(visitors[i].thread, NULL);
    }
    close_runtime(runtime);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_ALL_DEVICES(a_model_loaded_twice_is_held_once),
        ON_ALL_DEVICES(heads_share_a_backbone_and_take_only_their_own_pages_away),
        ON_TEST_DEVICE(pinned_memory_is_shared_too),
        ON_ALL_DEVICES(shared_weights_leave_with_their_last_resident_engine),
        ON_ALL_DEVICES(under_a_budget_only_the_heads_take_turns),
        ON_ALL_DEVICES(evicted_weights_are_shared),
        ON_TEST_DEVICE(a_load_does_not_wait_for_ever_for_another_engines_request),
        ON_BOTH_DEVICES(equal_digests_are_not_enough),
        ON_TEST_DEVICE(each_refusal_of_pages_while_dividing_is_survived),
        ON_ALL_DEVICES(threads_load_run_evict_and_release_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
