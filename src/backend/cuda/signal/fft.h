/* DFT and STFT. */
#pragma once

#include "ops/signal/elements.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A transform of at most this length works in shared memory, and a longer one in a workspace. */
#define SN_CUDA_FFT_SHARED_LENGTH 2048

/* Two arrays of complex floats that the stages take in turn, and the roots of unity. */
#define SN_CUDA_FFT_BYTES_PER_SAMPLE (3 * 2 * sizeof(float))

/* Does the work of the reference kernel with these arguments. The length, and the size of the
 * output, are below SN_CUDA_MAX_ITEMS / 2. */
snug_status sn_cuda_fft(snug_stream stream, const sn_fourier_args *args, void *workspace);

#ifdef __cplusplus
}
#endif
