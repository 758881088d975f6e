/* A depthwise window on tensor cores: each product takes two neighbouring taps of 16 pixels and 8
 * channels, and multiplies them by two diagonal matrices of weights. */
#pragma once

#include "backend/cuda/common/tensor_core.cuh"

/* A warp computes `Rows` rows of 16 pixels. `patch` is its vector in the first pixel that it reads;
 * there are `Pitch` vectors to a pixel and `Width` pixels to a row. `filters` is [8][Size][Size].
 */
template <typename T, int Size, int Stride, int Width, int Pitch, int Rows>
__device__ inline void slide_window(float (&sums)[Rows][4], const uint4 *patch,
                                    const uint16_t *filters) {
    int lane = int(threadIdx.x) % warp_threads;
    const uint16_t *filter = filters + lane / 4 * Size * Size;
    uint32_t placing = lane / 8 == lane % 4 ? 1U << (lane / 4 % 2 * 16) : 0;
#pragma unroll 1
    for (int column = 0; column < Size; column += 2) {
        int next = min(column + 1, Size - 1);
        uint32_t diagonals[Size][2];
        UNROLLED_FOR(tap, Size) {
            diagonals[tap][0] = filter[tap * Size + column] * placing;
            diagonals[tap][1] = filter[tap * Size + next] * (next > column ? placing : 0);
        }
        int pixel = lane % 16 * Stride + (lane < 16 ? column : next);
        UNROLLED_FOR(line, (Rows - 1) * Stride + Size) {
            uint32_t pixels[4];
            load_matrices<false>(pixels, &patch[(line * Width + pixel) * Pitch]);
            UNROLLED_FOR(row, Rows) {
                if (int tap = line - row * Stride; tap >= 0 && tap < Size) {
                    multiply_fragments<T>(sums[row], pixels, diagonals[tap][0], diagonals[tap][1]);
                }
            }
        }
    }
}

/* Starts to copy the filters of `count` channels from `first`, with zeros past the last. */
template <int Size>
__device__ inline void start_filters(uint16_t *to, const void *filters, int first, int count,
                                     int channels) {
    const uint16_t *from = static_cast<const uint16_t *>(filters) + int64_t(first) * Size * Size;
#pragma unroll 1
    for (int at = int(threadIdx.x) * 8; at < count * Size * Size; at += int(blockDim.x) * 8) {
        start_copy(to + at, from + at, first + at / (Size * Size) < channels);
    }
}
