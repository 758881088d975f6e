/* Opens a device by name, loading its back-end module. */
#pragma once

#include "backend/backend.h"

typedef struct sn_opened_device {
    sn_device *device;
    char name[32];
    char *reason; /* why "auto" passed over the GPU, or NULL; the caller frees it */
} sn_opened_device;

SNUG_MUST_CHECK snug_status sn_open_device(const snug_runtime_options *options,
                                           sn_opened_device *opened);
