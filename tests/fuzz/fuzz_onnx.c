/* Fuzzes the ONNX reader, for models and for single tensors. */
#include <string.h>

#include "exercise.h"
#include "libfuzzer.h"
#include "protobuf_mutator.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    snug_tensor tensor;
    if (snug_tensor_from_onnx(data, size, &tensor) == SNUG_OK) {
        snug_free(tensor.data);
    }
    exercise_model(data, size, size % 2 == 0 ? SNUG_PRECISION_FP32 : SNUG_PRECISION_FP16);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    return mutate_protobuf(data, size, capacity, (sn_bytes){0}, seed);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *out, size_t capacity, unsigned seed) {
    size_t size = SN_MIN(first_size, capacity);
    memcpy(out, first, size);
    return mutate_protobuf(out, size, capacity, (sn_bytes){second, second_size}, seed);
}
