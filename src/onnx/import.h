/* From an ONNX file to a graph of Snug's operators. */
#pragma once

#include "base/map.h"
#include "onnx/inventory.h"

/* Protobuf's own limit. External data does not count. */
#define SN_ONNX_MAX_FILE_BYTES ((size_t)2 << 30)

SNUG_MUST_CHECK snug_status sn_onnx_check_file_size(size_t size);

#define SN_ONNX_LENT_ALIGNMENT 64

/* Supplies external data, and hands over the blob. `length` is SIZE_MAX for "to the end".
 * `file` is set to the same for all the names of one file. */
typedef struct sn_external_reader {
    snug_status (*read)(void *user, const char *location, size_t offset, size_t length,
                        sn_blob **data, sn_digest *file);
    void *user;
    sn_blob *lender; /* NULL, or the file itself, whose aligned raw data is then not copied */
} sn_external_reader;

/* Inlines functions, rewrites old opsets to the newest meaning, and closes subgraphs. The main
 * graph's inputs get their declared types, with a symbol of its own for each varying axis;
 * constants get theirs; all other types are left to inference. Unsupported operators are
 * reported all at once. The model shares no memory with `file`, unless that is the lender. */
SNUG_MUST_CHECK snug_status sn_onnx_import(const sn_blob *file, const sn_external_reader *external,
                                           const sn_extra_outputs *exposure, sn_model **model);
