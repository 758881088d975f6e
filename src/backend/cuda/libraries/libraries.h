/* What all the layers of a device share: a few handles, and the algorithms chosen so far. */
#pragma once

#include <sys/queue.h>

#include "backend/cuda/autotune/algorithm.h"
#include "base/map.h"

/* A cuDNN handle serves one thread at a time. */
typedef enum sn_cudnn_duty {
    SN_CUDNN_PLANS,
    SN_CUDNN_TUNING, /* builds the tuner's many plans, so that a request's need not wait */
    SN_CUDNN_LAUNCHES,
    SN_CUDNN_CAPTURES, /* apart, since a capture may hold on to the handle's own streams */
    SN_CUDNN_DUTY_COUNT,
} sn_cudnn_duty;

/* Selections from the least recently used to the most. */
typedef struct sn_selection_queue {
    TAILQ_HEAD(, sn_cached_selection) order;
    size_t count;
} sn_selection_queue;

typedef struct sn_cuda_libraries {
    pthread_mutex_t opening_cublas;
    pthread_mutex_t planning; /* guards the creation of cuDNN's handles, and the one for plans */
    pthread_mutex_t
        launching; /* guards the handles that launch, and cuDNN's plans while they run */
    struct cudnnContext *cudnn[SN_CUDNN_DUTY_COUNT];
    struct cublasLtContext *cublas;

    pthread_mutex_t tuning; /* one problem is timed at a time; guards the handle for tuning */

    pthread_mutex_t selecting; /* guards the rest */
    sn_map selections;         /* by problem */
    sn_selection_queue guessed;
    sn_selection_queue tuned;
} sn_cuda_libraries;
