/* The life of what the layers of a device share. */
#include "backend/cuda/libraries/libraries.h"

#include "backend/cuda/autotune/layers.h"
#include "backend/cuda/autotune/selection.h"
#include "backend/cuda/libraries/cublas.h"
#include "backend/cuda/libraries/cudnn.h"

snug_status sn_cuda_open_libraries(sn_cuda_device *device) {
    sn_cuda_libraries *libraries = sn_alloc(1, sizeof *libraries);
    if (libraries == NULL) {
        return sn_fail_host_memory();
    }
    pthread_mutex_init(&libraries->opening_cublas, NULL);
    pthread_mutex_init(&libraries->planning, NULL);
    pthread_mutex_init(&libraries->launching, NULL);
    pthread_mutex_init(&libraries->tuning, NULL);
    pthread_mutex_init(&libraries->selecting, NULL);
    TAILQ_INIT(&libraries->guessed.order);
    TAILQ_INIT(&libraries->tuned.order);
    device->libraries = libraries;
    return SNUG_OK;
}

void sn_cuda_close_libraries(sn_cuda_device *device) {
    sn_cuda_libraries *libraries = device->libraries;
    if (libraries == NULL) {
        return;
    }
    sn_forget_selections(device);
    sn_cudnn_close(device);
    sn_cublas_close(device);
    pthread_mutex_destroy(&libraries->opening_cublas);
    pthread_mutex_destroy(&libraries->planning);
    pthread_mutex_destroy(&libraries->launching);
    pthread_mutex_destroy(&libraries->tuning);
    pthread_mutex_destroy(&libraries->selecting);
    sn_free(libraries);
}
