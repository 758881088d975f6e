/* An inverted bottleneck: a 1 x 1 expansion, a depthwise convolution, a squeeze-excite and a 1 x 1
 * projection, of which only the depthwise convolution must be there. It takes one launch, or two
 * with a squeeze-excite. */
#pragma once

#include "backend/cuda/fused/fused.h"

#ifdef __cplusplus
extern "C" {
#endif

/* All up to the squeeze-excite; or without one, all. The window is 3 or 5. */
typedef struct sn_cuda_bottleneck_job {
    sn_cuda_fused_shape shape;
    const void *input;
    int depth; /* of the expansion; 0 if there is none */
    sn_cuda_fused_layer expansion;
    sn_cuda_fused_layer depthwise;
    int filter_strides[2]; /* from channel to channel, and from tap to tap */

    /* The kernel does one of two things. It applies the projection, if that has columns. Or else it
     * writes the output, and perhaps the sum of each of its tiles, as [images, tiles, channels]. */
    sn_cuda_dense_layer projection;
    void *output;
    bool sums_tiles;
    float *sums;
} sn_cuda_bottleneck_job;

/* How the blocks divide the work. A warp has 16 channels of a band of rows of a narrow strip. */
typedef struct sn_cuda_bottleneck_tiling {
    int groups; /* of 16 channels in a block */
    int bands;  /* in a block; 1 where a strip has two images */
    int rows;   /* in a band */
    int tiles;  /* in an image */
} sn_cuda_bottleneck_tiling;

/* The most tiles in an image that the job may have, or 0 if the kernel cannot run it on the current
 * device. This is quick: the search for the best tiling waits until the launch, when the GPU is
 * busy with the steps before. */
int sn_cuda_most_bottleneck_tiles(const sn_cuda_bottleneck_job *job);

sn_cuda_bottleneck_tiling sn_cuda_tile_bottleneck(const sn_cuda_bottleneck_job *job,
                                                  int most_tiles);

snug_status sn_cuda_bottleneck(snug_stream stream, const sn_cuda_bottleneck_job *job,
                               const sn_cuda_bottleneck_tiling *tiling);

/* The squeeze-excite, whose layers are as in ops/fused/fused.h, and the projection. */
typedef struct sn_cuda_gated_projection_job {
    const float *sums;
    int images;
    int tiles;
    int hidden;
    sn_cuda_fused_layer first;
    sn_cuda_fused_layer second;
    sn_cuda_dense_layer projection; /* its input is not yet gated; its output may be its residual */
} sn_cuda_gated_projection_job;

typedef struct sn_cuda_gated_tiling {
    int splits; /* blocks in a cluster, which share out the channels */
    int rows;   /* pixels of a cluster; this and the next are multiples of 16 */
    int columns;
    int warps;
} sn_cuda_gated_tiling;

/* False if the kernel cannot run the job on the current device, or only slowly. If true, it is so
 * with fewer tiles too. */
bool sn_cuda_gated_projection_pays(const sn_cuda_gated_projection_job *job);

sn_cuda_gated_tiling sn_cuda_tile_gated_projection(const sn_cuda_gated_projection_job *job);

snug_status sn_cuda_gated_projection(snug_stream stream, const sn_cuda_gated_projection_job *job,
                                     const sn_cuda_gated_tiling *tiling);

#ifdef __cplusplus
}
#endif
