/* A snapshot: a model as the passes left it, in a form that only this very code reads.
 *
 * Structs lie as they do in memory, less their pointers, so a cache key must cover Snug's code.
 * Large constants follow the structure, each aligned. One whose packing takes work, such as a
 * change of type or layout, is kept packed. */
#pragma once

#include "base/file.h"
#include "compile/program.h"

#define SN_SNAPSHOT_ALIGNMENT 64

/* Smaller constants lie within the structure, and are never kept packed. */
#define SN_SMALLEST_BULK ((size_t)64 << 10)

typedef enum sn_stored_data {
    SN_STORED_NOTHING,
    SN_STORED_INLINE,
    SN_STORED_BULK,
    SN_STORED_PACKED,
} sn_stored_data;

#define SN_NO_VALUE UINT64_MAX

/* Zero is an empty one. */
typedef struct sn_snapshot {
    SN_VECTOR(sn_blob *) constants; /* by value id */
    SN_VECTOR(char) structure;
    SN_VECTOR(sn_span) pieces; /* the bytes, end to end */
    size_t bulk_size;
    bool failed;
} sn_snapshot;

/* Before the passes: notes the libraries of custom operators that the model uses. The passes may
 * remove such a node and keep the sizes that its rule gave. */
void sn_snapshot_open(sn_snapshot *self, const sn_model *model);

/* Before sn_program_lower: holds on to the constants, which that lets go of. */
SNUG_MUST_CHECK snug_status sn_snapshot_begin(sn_snapshot *snapshot, const sn_model *model);

/* After it: sets `pieces`, which borrow from the program's image. */
SNUG_MUST_CHECK snug_status sn_snapshot_finish(sn_snapshot *snapshot, const sn_program *program);

void sn_snapshot_release(sn_snapshot *snapshot);

/* Makes a lowered program from the snapshot that starts at `offset`, a multiple of the alignment.
 * SNUG_INVALID_MODEL means that it does not suit the device's kernels, or that a library of
 * custom operators that it was built with is not loaded. */
SNUG_MUST_CHECK snug_status sn_snapshot_restore(sn_blob *content, size_t offset, sn_device *device,
                                                const sn_program_options *options,
                                                sn_program **program);
