/* Bounds how often a model reads the same external bytes, so that ranges which overlap cannot make
 * a small model take a great deal of memory. */
#pragma once

#include "base/map.h"
#include "onnx/import.h"

/* Starts zeroed, but for `source`. */
typedef struct sn_meter {
    const sn_external_reader *source;
    sn_map ends;    /* a file -> the furthest end of a range in it */
    size_t reached; /* the sum of those, which the files together must hold */
    size_t read;
} sn_meter;

/* Reads from the source, and refuses a read that passes the bound. */
sn_external_reader sn_meter_reader(sn_meter *meter);

void sn_meter_release(sn_meter *meter);
