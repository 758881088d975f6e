/* One version of a model, and its instances. */
#ifndef SNUG_TRITON_MODEL_H
#define SNUG_TRITON_MODEL_H

#include "devices.h"
#include "support/signature.h"

/* Instances on one device share an engine, and so its weights. Each has a context. */
typedef struct backend_instance {
    triton_instance *handle;
    const signature *form;
    device *place;
    snug_context *context;
} backend_instance;

#endif
