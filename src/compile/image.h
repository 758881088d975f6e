/* The weight image while it is being built: constants packed end to end in host memory. */
#pragma once

#include "backend/kernel.h"
#include "base/file.h"

/* A constant that an earlier build has packed. Zero is none. */
typedef struct sn_prepacked {
    sn_tensor form;
    sn_span bytes;
} sn_prepacked;

typedef struct sn_image {
    sn_weights weights; /* what kernels see of it */
    char *bytes;
    size_t size;
    size_t capacity;
    sn_map packed;                 /* each constant's operand, by value and packing */
    const sn_prepacked *prepacked; /* by value id, or NULL */
    sn_arena *arena;
} sn_image;

/* Operands are allocated from `arena`. */
sn_image sn_image_start(sn_arena *arena);

/* Packs a constant, unless the image has it in that form already. */
SNUG_MUST_CHECK snug_status sn_image_add_constant(sn_image *image, const sn_value *value,
                                                  sn_packing packing, sn_operand **operand);

/* Ends the build. The bytes stay, until sn_image_free_bytes. */
void sn_image_finish(sn_image *image);
void sn_image_free_bytes(void *bytes, size_t capacity);
