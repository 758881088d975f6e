/* Products that multiply in bf16 and sum in fp32. They work on squares of 32 rows and 32 columns,
 * 32 steps of the depth at a time, so both operands are padded to multiples of that. */
#pragma once

#include "backend/cpu/vector/routines.h"

#define SN_BFLOAT_TILE 32

typedef struct sn_bfloat_operands {
    const uint16_t *rows; /* zero past the true depth; the rows of the padding may hold anything */
    int64_t pitch;
    const uint16_t *panel; /* [depth / 2][SN_BFLOAT_TILE columns][2] */
    int64_t depth;
} sn_bfloat_operands;

typedef struct sn_bfloat_routines {
    const char *name;

    /* To the nearest bf16, ties to even; subnormal numbers become zero. */
    void (*round)(uint16_t *to, const float *from, int64_t count);

    /* As sn_routines.multiply, but the operands replace the block's sources and weights, and the
     * bias must be there. A thread calls it only between `begin` and `end`. */
    void (*multiply)(const sn_gemm_block *block, const sn_bfloat_operands *operands);
    void (*begin)(void);
    void (*end)(void);
} sn_bfloat_routines;

#ifdef __x86_64__
extern const sn_bfloat_routines sn_bfloat_avx512;
extern const sn_bfloat_routines sn_bfloat_amx;
#endif
