/* Fuzzes the config.pbtxt reader, and the check of a config against a model. A byte-order mark and
 * CRLF must change neither the verdict nor its cause. */
#include <string.h>

#include "core/config.h"
#include "exercise.h"
#include "libfuzzer.h"
#include "support/host_pool.h"
#include "support/signature.h"

/* y = Relu(x), where x is float32 [n, 4]. */
static const char relu[] = "\x08\x08\x42\x02\x10\x11\x3a\x29"
                           "\x0a\x0c\x0a\x01x\x12\x01y\x22\x04Relu"
                           "\x5a\x14\x0a\x01x\x12\x0f\x0a\x0d\x08\x01\x12\x09"
                           "\x0a\x03\x12\x01n\x0a\x02\x08\x04"
                           "\x62\x03\x0a\x01y";

static const snug_engine *fuzz_engine(void) {
    static snug_engine *engine;
    require(engine != NULL || snug_engine_load_memory(fuzz_runtime(), relu, sizeof relu - 1, NULL,
                                                      &engine) == SNUG_OK,
            "the model to load");
    return engine;
}

static void judge(const char *text, size_t size, buffer *verdict) {
    static const mismatch_wording wording = {"no %s %s", "%s is not %s", "%s is not %s"};
    serving_config config;
    signature form = {0};
    latest_problem()->cause[0] = '\0';
    if (read_config(text, size, &config) &&
        (config.steps.step_count > 0
             ? make_ensemble_signature(&config.model, &config.steps, &form)
             : complete_batching(fuzz_engine(), 4, &config.model) &&
                   make_signature(fuzz_engine(), &config.model, &wording, &form))) {
        buffer_print(verdict, "batch %lld", (long long)form.max_batch_size);
        list_unused(&config.model.tree, verdict);
    } else {
        require(latest_problem()->cause[0] != '\0', "a cause");
        buffer_print(verdict, "%s", latest_problem()->cause);
    }
    release_signature(&form);
    release_config(&config);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    pool_set_limit(SIZE_MAX);
    buffer verdict = {0};
    judge((const char *)data, size, &verdict);
    if (size > 0 && data[0] < 0x80 && memchr(data, '\r', size) == NULL) {
        buffer windows = {0};
        buffer_print(&windows, "\xEF\xBB\xBF");
        for (size_t i = 0; i < size; i++) {
            buffer_add(&windows, "\r", data[i] == '\n');
            buffer_add(&windows, &data[i], 1);
        }
        buffer again = {0};
        judge(windows.data, windows.size, &again);
        require(strcmp(buffer_text(&verdict), buffer_text(&again)) == 0, "the same verdict");
        buffer_release(&again);
        buffer_release(&windows);
    }
    buffer_release(&verdict);
    return 0;
}
