/* What the two launches of the example operator share. */
#pragma once

#include <snug/operators.h>

typedef struct moving_average {
    const float *x; /* [rows, length] */
    float *y;       /* [rows, length - window + 1] */
    double *sums;   /* [rows, length + 1]: the sum of each row's first elements */
    int64_t rows;
    int64_t length;
    int64_t window;
} moving_average;

#ifdef __cplusplus
extern "C" {
#endif

const char *launch_moving_average(moving_average job, snug_stream stream);

#ifdef __cplusplus
}
#endif
