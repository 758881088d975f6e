/* Counts the external bytes that are read against those that the files hold. */
#include "onnx/meter.h"

#define FREE_BYTES ((size_t)32 << 20)
#define MOST_READS_OF_A_BYTE 4

static snug_status reach(sn_meter *meter, sn_digest file, size_t end) {
    size_t *furthest = sn_map_get(&meter->ends, &file, sizeof file);
    if (furthest == NULL) {
        furthest = sn_alloc(1, sizeof *furthest);
        snug_status status = furthest != NULL
                                 ? sn_map_put(&meter->ends, &file, sizeof file, furthest)
                                 : sn_fail_host_memory();
        if (status != SNUG_OK) {
            sn_free(furthest);
            return status;
        }
    }
    if (end > *furthest) {
        meter->reached += end - *furthest;
        *furthest = end;
    }
    return SNUG_OK;
}

/* The range has been read, so its sizes are those of a real file. */
static snug_status charge(sn_meter *meter, const char *location, sn_digest file, size_t offset,
                          size_t length) {
    SN_TRY(reach(meter, file, offset + length));
    meter->read += length;
    if (meter->read > FREE_BYTES &&
        (meter->read - FREE_BYTES) / MOST_READS_OF_A_BYTE > meter->reached) {
        return sn_fail(SNUG_UNSUPPORTED,
                       "ranges of external data overlap too much: tensors ask for %zu bytes from "
                       "%zu bytes of '%.200s' and any other files",
                       meter->read, meter->reached, location);
    }
    return SNUG_OK;
}

static snug_status read_metered(void *user, const char *location, size_t offset, size_t length,
                                sn_blob **data, sn_digest *file) {
    sn_meter *meter = user;
    sn_blob *blob;
    SN_TRY(meter->source->read(meter->source->user, location, offset, length, &blob, file));
    snug_status status = charge(meter, location, *file, offset, blob->size);
    if (status != SNUG_OK) {
        sn_blob_release(blob);
        return status;
    }
    *data = blob;
    return SNUG_OK;
}

sn_external_reader sn_meter_reader(sn_meter *meter) {
    return (sn_external_reader){read_metered, meter, meter->source ? meter->source->lender : NULL};
}

void sn_meter_release(sn_meter *meter) {
    sn_map_release(&meter->ends, sn_free);
}
