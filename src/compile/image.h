/* The weight image while it is being built: constants packed end to end in host memory. */
#pragma once

#include "backend/kernel.h"
#include "base/file.h"
#include "base/vector.h"

/* A constant that an earlier build has packed. Zero is none. */
typedef struct sn_prepacked {
    sn_tensor form;
    sn_span bytes;
} sn_prepacked;

/* One tensor of the image, and who knows where it lies. */
typedef struct sn_image_block {
    size_t offset;
    size_t size;       /* with its padding, and never 0 */
    sn_digest digest;  /* from sn_image_finish on */
    size_t *reference; /* the kernel's or the operand's own record of the offset */
    sn_kernel *kernel; /* that added it in `prepare`, or NULL */
} sn_image_block;

typedef SN_VECTOR(sn_image_block) sn_image_blocks;

typedef struct sn_image {
    sn_weights weights; /* what kernels see of it */
    char *bytes;
    size_t size;
    size_t capacity;
    sn_image_blocks blocks;
    sn_kernel *preparing;          /* the kernel that is adding blocks, or NULL */
    sn_map packed;                 /* each constant's operand, by value and packing */
    const sn_prepacked *prepacked; /* by value id, or NULL */
    sn_arena *arena;
} sn_image;

/* Operands are allocated from `arena`. */
sn_image sn_image_start(sn_arena *arena);

/* Packs a constant, unless the image has it in that form already. */
SNUG_MUST_CHECK snug_status sn_image_add_constant(sn_image *image, const sn_value *value,
                                                  sn_packing packing, sn_operand **operand);

/* Ends the build. The bytes stay, until sn_image_free_bytes, and the blocks are the caller's. */
void sn_image_finish(sn_image *image);
void sn_image_free_bytes(void *bytes, size_t capacity);
