/* Kernels that are compiled from source at run time. All users of one source on one device share
 * one module, which is unloaded when the last of them lets go. From any thread. */
#pragma once

#include "backend/cuda/device/device.h"

typedef struct sn_generated sn_generated;

/* Takes over `source`, even on failure. `entry` must outlive the kernel. Compiles nothing. */
SNUG_MUST_CHECK snug_status sn_generated_acquire(sn_device *device, char *source, const char *entry,
                                                 sn_generated **kernel);
void sn_generated_release(sn_generated *kernel);

/* Compiles and loads, side by side, those that are not loaded yet. Items may repeat.
 * SNUG_DEVICE_UNAVAILABLE means that NVRTC is missing or cannot compile for this GPU. */
SNUG_MUST_CHECK snug_status sn_generated_load(sn_generated *const *kernels, size_t count);

bool sn_generated_is_loaded(const sn_generated *kernel);

/* Runs a thread for each item. The kernel has one parameter, and awaits its inputs. */
SNUG_MUST_CHECK snug_status sn_generated_launch(const sn_generated *kernel, snug_stream stream,
                                                int64_t items, void *argument);
