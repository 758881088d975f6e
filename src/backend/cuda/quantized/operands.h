/* A step's operands as the kernels on bytes take them. */
#pragma once

#include "backend/cuda/common/operands.h"
#include "backend/cuda/quantized/byte_gemm.h"
#include "ops/conv/window.h"

/* A picture with one or two spatial axes. */
static inline sn_cuda_pixels sn_cuda_pixels_of(sn_tensor tensor) {
    int last = tensor.rank - 1;
    return (sn_cuda_pixels){.data = tensor.data,
                            .dtype = tensor.dtype,
                            .images = tensor.dims[0],
                            .height = last == 3 ? tensor.dims[2] : 1,
                            .width = tensor.dims[last],
                            .image = tensor.strides[0],
                            .row = last == 3 ? tensor.strides[2] : 0,
                            .pixel = tensor.strides[last],
                            .channel = tensor.strides[1]};
}

/* False if a coordinate might not fit an int. */
static inline bool sn_cuda_byte_window_of(const sn_window *window, const sn_cuda_pixels *input,
                                          sn_cuda_byte_window *narrow) {
    bool fits = sn_cuda_is_small(input->height) && sn_cuda_is_small(input->width);
    for (int axis = 0; axis < 2; axis++) {
        int from = window->rank == 2 ? axis : 1 - axis; /* past its rank, the size is 1 */
        narrow->kernel[axis] = (int32_t)window->kernel[from];
        narrow->strides[axis] = (int32_t)window->strides[from];
        narrow->dilations[axis] = (int32_t)window->dilations[from];
        narrow->pads[axis] = (int32_t)window->pads_begin[from];
        fits &= sn_cuda_is_small(window->pads_begin[from] + window->pads_end[from] +
                                 window->kernel[from] * window->dilations[from]);
    }
    return fits;
}
