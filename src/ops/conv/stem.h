/* A network's first convolution, its stem, and the operator that joins one with what follows it.
 * In the common subset of C and CUDA. */
#pragma once

#include "ops/conv/window.h"
#include "ops/quantize/coding.h"

/* A convolution of no more input channels than this is a stem. It has kernels of its own, which
 * read a float32 picture as it is, and whose epilogues have no tail. */
#define SN_STEM_CHANNELS 4

#ifdef __cplusplus
extern "C" {
#endif

/* Stem is a Conv in 16 bits, whose first three inputs and attributes it has, and then one or both
 * of these:
 *
 * - a MaxPool, whose attributes it has with SN_STEM_POOL_PREFIX before their names. The activation
 *   then keeps the order of numbers;
 * - the encoding of the result in bytes, by the coding `output`.
 *
 * `result_dtype` is that of the Conv. */
extern const struct sn_op sn_stem_op;

#define SN_STEM_POOL_PREFIX "pool_"

/* True for a stem with constant weights and a small, dense window, which Stem may take over. */
bool sn_is_simple_stem(const struct sn_node *conv);

/* These take a plain Conv too. */
bool sn_stem_has_pool(const struct sn_node *node);
snug_dtype sn_stem_dtype(const struct sn_node *node);
sn_coding sn_stem_coding(const struct sn_node *node);

/* The result of the convolution, and the pool's window on it. Without a pool, that is 1 x 1. */
typedef struct sn_stem_pool {
    sn_tensor input; /* dense, with its channels last and no address */
    sn_window window;
} sn_stem_pool;

/* Reads only dims. `window` is the convolution's. */
sn_stem_pool sn_stem_pool_of(const struct sn_node *node, const sn_tensor *input,
                             const sn_window *window);

#ifdef __cplusplus
}
#endif
