/* Prometheus's text format: Triton's metrics, and Snug's for memory. */
#pragma once

#include "core/registry.h"

bool write_metrics(registry *models, int connections, buffer *text);

/* Adds nv_gpu_* for the CUDA devices, where the driver has its management library. */
void write_gpu_metrics(const device_set *set, buffer *text);

/* The lines that come before a metric's values. */
static inline void begin_metric(buffer *text, const char *name, const char *type,
                                const char *help) {
    buffer_print(text, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}
