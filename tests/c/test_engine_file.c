/* The .snug file: weights that stay where they lie, and the extras of back ends. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/extras.h"
#include "store/source.h"
#include "support/model.h"
#include "support/rig.h"

#define COUNT 2000

static char path[256];

static int name_file(void **state) {
    (void)state;
    const char *parent = getenv("TMPDIR");
    snprintf(path, sizeof path, "%s/snug-test-XXXXXX", parent != NULL ? parent : "/tmp");
    return close(mkstemp(path));
}

static int remove_file(void **state) {
    (void)state;
    return remove(path);
}

static size_t count_borrowed(sn_source *source, const float *weights) {
    sn_model *model = NULL;
    assert_ok(sn_source_import(source, &model));
    size_t count = 0;
    for (size_t i = 0; i < model->values.count; i++) {
        const sn_blob *data = model->values.items[i]->data;
        if (data != NULL) {
            assert_memory_equal(data->data, weights, COUNT * sizeof *weights);
            count += data->parent != NULL;
        }
    }
    sn_model_release(model);
    return count;
}

static void inline_weights_are_borrowed(void **state) {
    (void)state;
    static float weights[COUNT];
    for (int i = 0; i < COUNT; i++) {
        weights[i] = (float)i;
    }
    test_model model = {0};
    model_input(&model, "x", SNUG_FLOAT32, "2000");
    model_constant(&model, "a", SNUG_FLOAT32, "2000", weights);
    model_constant(&model, "longer", SNUG_FLOAT32, "2000", weights);
    model_node(&model, "Add", "x a", "sum");
    model_node(&model, "Mul", "sum longer", "y");
    model_output(&model, "y");
    const test_bytes *bytes = model_bytes(&model);
    sn_source *source = NULL;
    assert_ok(sn_source_open_memory(bytes->items, bytes->count, &source));
    assert_int_equal(count_borrowed(source, weights), 0);

    sn_digest digests[2];
    for (int turn = 0; turn < 2; turn++) {
        assert_ok(sn_source_save(source, &(sn_settings){0}, (sn_span){0}, path));
        assert_ok(sn_digest_of_file(path, &digests[turn]));
        sn_source_release(source);
        assert_ok(sn_source_open(path, true, &source));
        assert_int_equal(count_borrowed(source, weights), 2);
    }
    assert_true(sn_digests_equal(digests[0], digests[1]));
    sn_source_release(source);
    model_release(&model);
}

static void put_text(sn_extras *extras, uint64_t key, const char *text) {
    sn_extras_put(extras, (sn_digest){key, 0}, (sn_span){text, strlen(text) + 1});
}

static void assert_holds(sn_extras *extras, uint64_t key, const char *text) {
    sn_blob *content = sn_extras_get(extras, (sn_digest){key, 0});
    assert_non_null(content);
    assert_string_equal(content->data, text);
    sn_blob_release(content);
}

static void extras_that_are_cut_short_give_their_whole_entries(void **state) {
    (void)state;
    sn_extras extras;
    sn_extras_start(&extras);
    put_text(&extras, 1, "replaced");
    put_text(&extras, 1, "one");
    put_text(&extras, 2, "two");
    sn_blob *packed = NULL;
    assert_ok(sn_extras_pack(&extras, &packed));
    sn_extras_release(&extras);
    for (size_t size = 0; size <= packed->size; size++) {
        sn_extras_start(&extras);
        sn_extras_unpack(&extras, (sn_span){packed->data, size});
        assert_int_equal(extras.entries.count, size / (packed->size / 2));
        sn_extras_release(&extras);
    }
    sn_extras_start(&extras);
    put_text(&extras, 2, "its own");
    sn_extras_unpack(&extras, (sn_span){packed->data, packed->size});
    assert_holds(&extras, 1, "one");
    assert_holds(&extras, 2, "its own");
    sn_extras_release(&extras);
    sn_blob_release(packed);
}

static void extras_travel_in_the_file(void **state) {
    snug_runtime *runtime = open_runtime(state, (snug_runtime_options){.no_cache = true});
    sn_extras extras;
    sn_extras_start(&extras);
    put_text(&extras, 7, "tuned");
    device_of(runtime)->extras = &extras;
    ladder model = load_ladder(runtime, 2, 1, NULL);
    assert_ok(snug_engine_save(model.engine, path));
    snug_engine_release(model.engine);
    sn_extras_release(&extras);

    /* A device without extras passes them on. */
    device_of(runtime)->extras = NULL;
    assert_ok(snug_engine_load(runtime, path, NULL, &model.engine));
    assert_ok(snug_engine_save(model.engine, path));
    snug_engine_release(model.engine);

    sn_extras_start(&extras);
    device_of(runtime)->extras = &extras;
    assert_ok(snug_engine_load(runtime, path, NULL, &model.engine));
    assert_holds(&extras, 7, "tuned");
    assert_int_equal(truncate(path, 0), 0);
    run_ladder(&model, 3);
    snug_engine_release(model.engine);
    device_of(runtime)->extras = NULL;
    sn_extras_release(&extras);
    close_runtime(runtime);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(inline_weights_are_borrowed),
        cmocka_unit_test(extras_that_are_cut_short_give_their_whole_entries),
        ON_BOTH_DEVICES(extras_travel_in_the_file),
    };
    return cmocka_run_group_tests(tests, name_file, remove_file);
}
