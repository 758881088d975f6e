/* The backend's state: what its settings leave for each model to use. */
#ifndef SNUG_TRITON_BACKEND_H
#define SNUG_TRITON_BACKEND_H

#include <snug/snug.h>

typedef struct defaults {
    snug_precision precision;
    int32_t max_batch_size;
} defaults;

#endif
