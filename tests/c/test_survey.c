/* A survey lists a model's inner values, and an engine exposes those that are named. */
#include <stdlib.h>
#include <unistd.h>

#include "support/check.h"
#include "support/model.h"

/* y = Relu(Neg(x)) in the shape of x, beside a node that nothing needs. */
static test_model make_chain(void) {
    test_model model = {0};
    model_input(&model, "x", SNUG_FLOAT32, "n");
    model_node(&model, "Neg", "x", "a");
    model_node(&model, "Exp", "a", "unused");
    model_node(&model, "Shape", "a", "sizes");
    model_node(&model, "Relu", "a", "b");
    model_node(&model, "Reshape", "b sizes", "y");
    model_output(&model, "y");
    return model;
}

static void a_survey_has_the_values_in_use_without_sizes(void **state) {
    (void)state;
    test_model model = make_chain();
    const test_bytes *bytes = model_bytes(&model);
    char path[] = "/tmp/snug-survey-XXXXXX";
    int file = mkstemp(path);
    assert_int_equal(write(file, bytes->items, bytes->count), bytes->count);
    close(file);
    snug_survey *survey;
    assert_ok(snug_survey_model(path, &survey));
    unlink(path);
    assert_int_equal(survey->missing_count, 0);
    assert_int_equal(survey->value_count, 3);
    const snug_value *last = &survey->values[2];
    assert_string_equal(survey->values[1].name, "b");
    assert_string_equal(last->op, "Reshape");
    assert_int_equal(last->dtype, SNUG_FLOAT32);
    assert_int_equal(last->source_count, 1);
    assert_int_equal(last->sources[0], 1);
    snug_free(survey);
    assert_fails(snug_survey_model(path, &survey), SNUG_NOT_FOUND, path);
    model_release(&model);
}

/* Checks the second output, for x = 2. */
static snug_origin expose(snug_runtime *runtime, test_model *model, const char *name,
                          float expected) {
    const char *names[] = {"y", name, name};
    const snug_engine_options options = {sizeof options, .extra_outputs = names,
                                         .extra_output_count = 3};
    snug_engine *engine = model_load(model, runtime, &options);
    snug_engine_info info = SNUG_INIT(snug_engine_info);
    assert_ok(snug_engine_describe(engine, &info));
    assert_int_equal(info.output_count, 2);
    snug_context *context;
    snug_tensor tensor = {.data = &(float){2}, .dtype = SNUG_FLOAT32, .shape = {1, {1}}};
    assert_ok(snug_context_create(engine, &context));
    assert_ok(snug_context_set_input(context, "x", &tensor));
    assert_ok(snug_context_run(context));
    assert_ok(snug_context_output(context, 1, &tensor));
    assert_float_equal(*(const float *)tensor.data, expected, 1e-5F);
    snug_context_release(context);
    snug_engine_release(engine);
    return info.origin;
}

static void extra_outputs_are_computed_and_belong_to_the_key(void **state) {
    (void)state;
    char folder[] = "/tmp/snug-survey-XXXXXX";
    const snug_runtime_options settings = {sizeof settings, .device = "test",
                                           .cache_dir = mkdtemp(folder)};
    snug_runtime *runtime;
    assert_ok(snug_runtime_create(&settings, &runtime));
    test_model model = make_chain();
    assert_int_equal(expose(runtime, &model, "a", -2), SNUG_ORIGIN_BUILT);
    assert_int_equal(expose(runtime, &model, "b", 0), SNUG_ORIGIN_BUILT);
    assert_int_equal(expose(runtime, &model, "unused", 0.135335F), SNUG_ORIGIN_BUILT);
    assert_int_equal(expose(runtime, &model, "a", -2), SNUG_ORIGIN_CACHE);

    const test_bytes *bytes = model_bytes(&model);
    const char *names[] = {"x", NULL};
    snug_engine_options options = {sizeof options, .extra_outputs = names, .extra_output_count = 1};
    snug_engine *engine;
    assert_fails(snug_engine_load_memory(runtime, bytes->items, bytes->count, &options, &engine),
                 SNUG_INVALID_ARGUMENT, "cannot make 'x' an output");
    options.extra_output_count = 2;
    assert_fails(snug_engine_load_memory(runtime, bytes->items, bytes->count, &options, &engine),
                 SNUG_INVALID_ARGUMENT, "name 1 of extra_outputs is NULL");
    model_release(&model);
    snug_runtime_release(runtime);
    assert_ok(snug_cache_prune(folder, 0, NULL));
    rmdir(folder);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_survey_has_the_values_in_use_without_sizes),
        cmocka_unit_test(extra_outputs_are_computed_and_belong_to_the_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
