/* One version of a model, and its instances. */
#ifndef SNUG_TRITON_MODEL_H
#define SNUG_TRITON_MODEL_H

#include "signature.h"

/* Instances on one device share an engine, and so its weights. Each has a context. */
typedef struct instance {
    triton_instance *handle;
    const signature *signature;
    int device;
    snug_runtime *runtime;
    snug_context *context;
} instance;

#endif
