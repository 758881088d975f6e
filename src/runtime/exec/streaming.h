/* Copies the bands of a tiled request between scratch and the caller's tensors, on streams of
 * their own so that they run beside the kernels. */
#pragma once

#include "plan/plan.h"
#include "runtime/memory/transfer.h"

typedef struct sn_band_copy {
    const char *scratch; /* NULL unless the copy is under way */
    sn_event *done;
} sn_band_copy;

/* A context's. It starts as zero, and makes its streams and events when it first needs them. */
typedef struct sn_streaming {
    sn_streamer streamer;
    sn_pinned_pool *pinned;
    const sn_view *views; /* by port */
    snug_stream uploads;
    snug_stream downloads;
    SN_VECTOR(sn_band_copy) copies;
} sn_streaming;

/* Before a plan's steps are launched on these tensors. */
void sn_streaming_begin(sn_streaming *self, sn_pinned_pool *pinned, const sn_view *views);

/* After a failed launch: waits for the copies that no step has waited for. */
void sn_streaming_abandon(sn_streaming *self);

void sn_streaming_release(sn_device *device, sn_streaming *self);
