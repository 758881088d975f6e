/* Tensor maps, which tell Hopper's TMA unit how a tensor lies in memory. A box
 * arrives in shared memory as swizzled rows of 128 bytes, with zeros outside the tensor. */
#pragma once

#include <cuda.h>

#include "backend/cuda/common/launch.cuh"

constexpr int box_bytes = 128;
template <typename T> constexpr int box_columns_of = box_bytes / sizeof(T);
constexpr int box_columns = box_columns_of<uint16_t>;

/* Axes are innermost first. The elements of axis 0 are neighbours. */
struct MappedTensor {
    static constexpr int most_axes = 5;

    const void *data;
    int rank;
    cuuint64_t sizes[most_axes];
    cuuint64_t byte_strides[most_axes - 1]; /* from axis 1 on; multiples of 16 */
    int element_size = 2;
    bool rounds_to_tf32 = false;
    int row_bytes = box_bytes; /* of a box; may be 64 or 32 instead, with a swizzle to match */
};

/* False if the driver lacks the functions that the rest need. */
bool can_encode_tensor_maps();

/* A box is `box_rows` along axis 1, `box_lines` along axis 2 and `box_planes` along axis 3. */
snug_status encode_tiled_map(CUtensorMap &map, const MappedTensor &tensor, int box_rows,
                             int box_lines = 1, int box_planes = 1);

/* For channels, width, height and batch. A box is one tap of `box_rows` windows, whose corners run
 * from `first` to `last` pixels beyond the picture's first and last. */
snug_status encode_im2col_map(CUtensorMap &map, const MappedTensor &tensor, const int (&first)[2],
                              const int (&last)[2], const cuuint32_t (&steps)[4], int box_rows);

/* For the same axes. A box is `width` x `height` pixels, whose columns are `step` apart. No more of
 * a pixel is read than the box has, since the rest may belong to another tensor. */
snug_status encode_pixels_map(CUtensorMap &map, const MappedTensor &tensor, int width, int height,
                              int step);
