/* How a tensor differs from the one that fp32 gave. */
#ifndef SNUG_CLI_CHECK_DIFFERENCE_H
#define SNUG_CLI_CHECK_DIFFERENCE_H

#include "snug/snug.h"

/* From the mildest. */
typedef enum verdict {
    AGREES,
    PARTS_BY_ERROR,
    PARTS_BY_CHOICE,   /* in its shape, or in integers such as indices */
    PARTS_BY_OVERFLOW, /* it has an infinity or a NaN where fp32 has not */
} verdict;

typedef struct difference {
    verdict found;
    /* Relative L2 for reals, or the share of integers that differ. Infinite if there is no such
     * figure: for other shapes, an overflow, or a reference of zeros. */
    double error;
    double largest;        /* finite magnitude in fp32 */
    size_t overflows;      /* elements */
    size_t fp32_overflows; /* elements that are not finite in fp32 either */
    snug_shape shape;
    snug_shape fp32_shape;
} difference;

/* Both are dense host tensors of one type. */
difference compare_tensors(const snug_tensor *fp32, const snug_tensor *trial, double tolerance);

const char *verdict_name(verdict found);
const char *difference_text(const difference *found);

#endif
