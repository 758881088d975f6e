/* Makes up inputs, and places them and the outputs on the device. */
#include "bindings.h"

#include <stdlib.h>

#include "support/memory.h"
#include "support/tensor.h"
#include "support/text.h"

void make_up(const snug_tensor *tensor, size_t input) {
    unsigned short seed[] = {1, 2, (unsigned short)(3 + input)};
    size_t count = element_count(&tensor->shape);
    bool is_bytes = tensor->dtype == SNUG_UINT8 || tensor->dtype == SNUG_INT8;
    for (size_t i = 0; i < count; i++) {
        double value = is_bytes ? erand48(seed) * INT8_MAX : 1;
        set_element(tensor, i, is_real(tensor->dtype) ? erand48(seed) : value);
    }
}

static bool reserve(snug_runtime *runtime, device_buffer *block, size_t bytes) {
    if (bytes > block->bytes) {
        snug_runtime_free(runtime, block->memory, NULL);
        *block = (device_buffer){0};
        TRY(accepted(snug_runtime_allocate(runtime, bytes, NULL, &block->memory)));
        TRY(accepted(snug_runtime_synchronize(runtime, NULL)));
        block->bytes = bytes;
    }
    return true;
}

static bool place_output(void *user, size_t index, size_t bytes, snug_tensor *tensor) {
    bindings *held = user;
    if (!reserve(held->runtime, &held->outputs[index], bytes)) {
        held->refusal = format("%s", latest_problem()->cause);
        return false;
    }
    tensor->data = held->outputs[index].memory;
    tensor->location = SNUG_DEVICE;
    return true;
}

static bool move_to_device(snug_runtime *runtime, device_buffer *block, snug_tensor *tensor) {
    size_t bytes;
    TRY(measure_tensor(tensor, &bytes) && reserve(runtime, block, bytes));
    TRY(accepted(snug_runtime_copy(runtime, block->memory, tensor->data, bytes, NULL)));
    tensor->data = block->memory;
    tensor->location = SNUG_DEVICE;
    return true;
}

bool bind_tensors(const model *loaded, const snug_tensor *files, request asked, bool on_device,
                  bindings *held) {
    size_t count = loaded->info.input_count;
    *held = (bindings){
        .runtime = loaded->runtime,
        .on_host = keep(allocate(count, sizeof *held->on_host)),
        .made_up = keep(allocate(count, sizeof *held->made_up)),
        .inputs = keep(allocate(count, sizeof *held->inputs)),
        .outputs = keep(allocate(loaded->info.output_count, sizeof *held->outputs)),
    };
    on_device = on_device && !loaded->device.is_host;
    for (size_t i = 0; i < count; i++) {
        snug_tensor tensor = files[i];
        if (tensor.data == NULL) {
            tensor =
                (snug_tensor){.dtype = loaded->inputs[i].dtype, .shape = asked.shapes[i].shape};
            TRY(allocate_tensor(&tensor));
            held->made_up[i] = tensor.data;
            make_up(&tensor, i);
        }
        held->on_host[i] = tensor;
        TRY(!on_device || move_to_device(loaded->runtime, &held->inputs[i], &tensor));
        TRY(accepted(snug_context_set_input(loaded->context, loaded->inputs[i].name, &tensor)));
    }
    snug_context_set_output_allocator(loaded->context, on_device ? place_output : NULL, held);
    return true;
}

bool explain_refusal(const bindings *held) {
    return held->refusal != NULL && fail("%s: %s", latest_problem()->cause, held->refusal);
}

void release_bindings(const model *loaded, const bindings *held) {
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
