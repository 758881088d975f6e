/* Fuzzes the program's .npy reader. What it accepts must survive being written and read again. */
#include <stdlib.h>
#include <string.h>

#include "exercise.h"
#include "formats/npy.h"
#include "libfuzzer.h"
#include "support/tensor.h"

static bool same_tensors(const snug_tensor *a, const snug_tensor *b) {
    size_t bytes = 0;
    return a->dtype == b->dtype && a->shape.rank == b->shape.rank &&
           memcmp(a->shape.dims, b->shape.dims, (size_t)a->shape.rank * sizeof(int64_t)) == 0 &&
           measure_tensor(a, &bytes) && memcmp(a->data, b->data, bytes) == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    snug_tensor tensor;
    if (!read_npy(data, size, &tensor)) {
        return 0;
    }
    char *written = NULL;
    size_t written_size = 0;
    FILE *file = open_memstream(&written, &written_size);
    require(file != NULL, "a stream");
    write_npy(file, &tensor);
    require(fclose(file) == 0, "the array to be written");

    snug_tensor again;
    bool readable = read_npy((const unsigned char *)written, written_size, &again);
    require(readable && same_tensors(&tensor, &again), "the same array back");
    free(again.data);
    free(written);
    free(tensor.data);
    return 0;
}
