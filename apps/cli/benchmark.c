/* Makes up inputs, places them and the outputs on the device, warms up and takes samples. */
#include "benchmark.h"

#include <stdlib.h>

#include "support/measure.h"
#include "support/memory.h"
#include "support/tensor.h"
#include "support/text.h"

#define DEFAULT_SECONDS 2
#define DEFAULT_WARMUP 5
#define FEWEST_SAMPLES 5
#define KERNEL_ROUNDS 5

typedef struct device_buffer {
    void *memory;
    size_t bytes;
} device_buffer;

/* The memory behind a request's tensors. */
typedef struct bindings {
    snug_runtime *runtime;
    void **made_up;
    device_buffer *inputs;
    device_buffer *outputs;
    const char *refusal; /* why an output got no memory */
} bindings;

/* Reals in [0, 1) and bytes are noise. Other integers are one, which suits indices and masks. */
static void make_up(const snug_tensor *tensor) {
    unsigned short seed[] = {1, 2, 3};
    size_t count = element_count(&tensor->shape);
    bool is_bytes = tensor->dtype == SNUG_UINT8 || tensor->dtype == SNUG_INT8;
    for (size_t i = 0; i < count; i++) {
        double value = is_bytes ? erand48(seed) * INT8_MAX : 1;
        set_element(tensor, i, is_real(tensor->dtype) ? erand48(seed) : value);
    }
}

static bool reserve(snug_runtime *runtime, device_buffer *buffer, size_t bytes) {
    if (bytes > buffer->bytes) {
        snug_runtime_free(runtime, buffer->memory, NULL);
        *buffer = (device_buffer){0};
        TRY(succeeds(snug_runtime_allocate(runtime, bytes, NULL, &buffer->memory)));
        TRY(succeeds(snug_runtime_synchronize(runtime, NULL)));
        buffer->bytes = bytes;
    }
    return true;
}

static bool place_output(void *user, size_t index, size_t bytes, snug_tensor *tensor) {
    bindings *held = user;
    if (!reserve(held->runtime, &held->outputs[index], bytes)) {
        held->refusal = format("%s", failure_cause());
        return false;
    }
    tensor->data = held->outputs[index].memory;
    tensor->location = SNUG_DEVICE;
    return true;
}

static bool move_to_device(snug_runtime *runtime, device_buffer *buffer, snug_tensor *tensor) {
    size_t bytes;
    TRY(measure_tensor(tensor, &bytes) && reserve(runtime, buffer, bytes));
    TRY(succeeds(snug_runtime_copy(runtime, buffer->memory, tensor->data, bytes, NULL)));
    tensor->data = buffer->memory;
    tensor->location = SNUG_DEVICE;
    return true;
}

static bool bind_tensors(const model *loaded, const options *given, const snug_tensor *files,
                         request asked, bindings *held) {
    bool on_device = !given->host_tensors && !loaded->device.is_host;
    for (size_t i = 0; i < loaded->info.input_count; i++) {
        snug_tensor tensor = files[i];
        if (tensor.data == NULL) {
            tensor =
                (snug_tensor){.dtype = loaded->inputs[i].dtype, .shape = asked.shapes[i].shape};
            TRY(allocate_tensor(&tensor));
            held->made_up[i] = tensor.data;
            make_up(&tensor);
        }
        TRY(!on_device || move_to_device(loaded->runtime, &held->inputs[i], &tensor));
        TRY(succeeds(snug_context_set_input(loaded->context, loaded->inputs[i].name, &tensor)));
    }
    snug_context_set_output_allocator(loaded->context, on_device ? place_output : NULL, held);
    return true;
}

static void release_bindings(const model *loaded, const bindings *held) {
    snug_context_set_output_allocator(loaded->context, NULL, NULL);
    for (size_t i = 0; i < loaded->info.input_count; i++) {
        free(held->made_up[i]);
        snug_runtime_free(loaded->runtime, held->inputs[i].memory, NULL);
    }
    for (size_t i = 0; i < loaded->info.output_count; i++) {
        snug_runtime_free(loaded->runtime, held->outputs[i].memory, NULL);
    }
    snug_runtime_trim(loaded->runtime);
}

static bool warm_up(const model *loaded, const options *given, measurement *result) {
    TRY(run_timed(loaded, &result->first_ms));
    double start = now_ms();
    TRY(tune_request(loaded, result->asked));
    result->tuning_ms = now_ms() - start;
    for (int32_t left = given->warmup > 0 ? given->warmup : DEFAULT_WARMUP; left > 0; left--) {
        TRY(succeeds(snug_context_run(loaded->context)));
    }
    return true;
}

static bool wants_more(const options *given, const measurement *result) {
    if (given->runs > 0) {
        return result->sample_count < (size_t)given->runs;
    }
    double seconds = given->seconds > 0 ? given->seconds : DEFAULT_SECONDS;
    return result->sample_count < FEWEST_SAMPLES || result->total_ms < seconds * 1000;
}

static bool take_samples(const model *loaded, const options *given, measurement *result) {
    snug_engine_stats before = SNUG_INIT(snug_engine_stats);
    snug_engine_stats after = SNUG_INIT(snug_engine_stats);
    TRY(succeeds(snug_engine_statistics(loaded->engine, &before)));
    size_t capacity = FEWEST_SAMPLES;
    double *samples = allocate(capacity, sizeof *samples);
    bool ran = true;
    while (ran && wants_more(given, result)) {
        if (result->sample_count == capacity) {
            capacity *= 2;
            samples = reallocate(samples, capacity, sizeof *samples);
        }
        ran = run_timed(loaded, &samples[result->sample_count]);
        result->total_ms += samples[result->sample_count++];
    }
    result->samples = keep(samples);
    sort_samples(samples, result->sample_count);
    TRY(ran && succeeds(snug_engine_statistics(loaded->engine, &after)));
    result->replays = after.replays - before.replays;
    result->size_waits = after.size_waits - before.size_waits;
    return succeeds(snug_runtime_memory(loaded->runtime, &result->memory));
}

static bool note_output_shapes(const model *loaded, measurement *result) {
    result->output_shapes = keep(allocate(loaded->info.output_count, sizeof(snug_shape)));
    for (size_t i = 0; i < loaded->info.output_count; i++) {
        snug_tensor output;
        TRY(succeeds(snug_context_output(loaded->context, i, &output)));
        result->output_shapes[i] = output.shape;
    }
    return true;
}

static bool time_kernels(const model *loaded, measurement *result) {
    const snug_kernel_time *times = NULL;
    size_t count = 0;
    TRY(succeeds(snug_context_time_kernels(loaded->context, &times, &count)));
    double(*rounds)[KERNEL_ROUNDS] = keep(allocate(count, sizeof *rounds));
    for (size_t round = 0; round < KERNEL_ROUNDS; round++) {
        size_t count_now = 0;
        TRY(succeeds(snug_context_time_kernels(loaded->context, &times, &count_now)));
        TRY(count_now == count || fail("the kernels cannot be timed: they differ from run to run"));
        for (size_t i = 0; i < count; i++) {
            rounds[i][round] = times[i].microseconds;
        }
    }
    result->kernels = keep(allocate(count, sizeof *result->kernels));
    result->kernel_count = count;
    for (size_t i = 0; i < count; i++) {
        sort_samples(rounds[i], KERNEL_ROUNDS);
        result->kernels[i] =
            (snug_kernel_time){.node = as_unicode(times[i].node),
                               .op = as_unicode(times[i].op),
                               .kernel = as_unicode(times[i].kernel),
                               .microseconds = percentile(rounds[i], KERNEL_ROUNDS, 50)};
    }
    return true;
}

bool measure_request(const model *loaded, const options *given, const snug_tensor *files,
                     request asked, measurement *result) {
    *result = (measurement){.asked = asked, .memory = SNUG_INIT(snug_memory)};
    bindings held = {
        .runtime = loaded->runtime,
        .made_up = keep(allocate(loaded->info.input_count, sizeof(void *))),
        .inputs = keep(allocate(loaded->info.input_count, sizeof(device_buffer))),
        .outputs = keep(allocate(loaded->info.output_count, sizeof(device_buffer))),
    };
    bool measured = bind_tensors(loaded, given, files, asked, &held) &&
                    warm_up(loaded, given, result) && take_samples(loaded, given, result) &&
                    note_output_shapes(loaded, result) &&
                    (!given->kernels || time_kernels(loaded, result));
    release_bindings(loaded, &held);
    return measured || (held.refusal != NULL && fail("%s: %s", failure_cause(), held.refusal));
}
