/* Runs each reference kernel with a thread per index. */
#include "backend/cuda/common/kernels.h"
#include "backend/cuda/common/launch.cuh"
#include "ops/elements.h"

namespace {

#define ELEMENT_KERNEL(name)                                                                       \
    __global__ void __launch_bounds__(block_threads) name##_element_kernel(                        \
        const __grid_constant__ sn_##name##_args args, int64_t first, uint32_t count) {            \
        await_inputs();                                                                            \
        if (thread_item() < count) {                                                               \
            sn_##name##_element(&args, first + thread_item());                                     \
        }                                                                                          \
    }

SN_ELEMENTS(ELEMENT_KERNEL)

struct Element {
    const void *kernel;
    size_t argument_size;
};

#define ELEMENT_ROW(name)                                                                          \
    {reinterpret_cast<const void *>(name##_element_kernel), sizeof(sn_##name##_args)},

const Element elements[SN_ELEMENT_COUNT] = {SN_ELEMENTS(ELEMENT_ROW)};

} // namespace

snug_status sn_cuda_launch_elements(sn_device *, snug_stream stream, int element,
                                    const void *arguments, size_t size, int64_t count) {
    if (element < 0 || element >= SN_ELEMENT_COUNT || size != elements[element].argument_size) {
        return sn_fail(SNUG_INTERNAL_ERROR, "no element function %d takes %zu bytes", element,
                       size);
    }
    for (int64_t first = 0; first < count; first += SN_CUDA_MAX_ITEMS) {
        auto part = uint32_t(SN_MIN(count - first, SN_CUDA_MAX_ITEMS));
        const void *pointers[] = {arguments, &first, &part};
        SN_TRY(launch_kernel(elements[element].kernel, grid_over(part), stream, pointers));
    }
    return SNUG_OK;
}
