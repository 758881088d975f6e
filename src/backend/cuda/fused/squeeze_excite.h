/* SqueezeExcite. */
#pragma once

#include "backend/cuda/fused/fused.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Input and output are dense [images, pixels, channels], and may be the same. All addresses are
 * aligned to 16 bytes, and the sizes are within the limits that the passes keep. */
typedef struct sn_cuda_squeeze_excite_job {
    void *output;
    const void *input;
    float *workspace;
    sn_cuda_fused_layer first;
    sn_cuda_fused_layer second;
    snug_dtype dtype;
    int images;
    int pixels;
    int channels;
    int hidden;
} sn_cuda_squeeze_excite_job;

/* Reads no address. Zero if one launch does it all. */
size_t sn_cuda_squeeze_excite_workspace(const sn_cuda_squeeze_excite_job *job);

snug_status sn_cuda_squeeze_excite(snug_stream stream, const sn_cuda_squeeze_excite_job *job);

#ifdef __cplusplus
}
#endif
