/* The custom operators that this process has loaded. They are never removed, so any thread may look
 * them up without a lock. */
#pragma once

#include "base/map.h"
#include "ir/op.h"
#include "onnx/wire.h"
#include "snug/operators.h"

typedef struct sn_custom_op {
    sn_op op; /* has SN_OP_CUSTOM, and the name "domain.Name" */
    const snug_operator *definition;
    const struct sn_custom_library *library;
} sn_custom_op;

typedef struct sn_custom_library {
    sn_digest digest; /* of its file */
    void *handle;
    sn_custom_op *ops;
    size_t op_count;
    sn_arena arena;
    const struct sn_custom_library *next;
} sn_custom_library;

/* The latest library, from which the others follow; NULL if there is none. */
const sn_custom_library *sn_custom_libraries(void);

/* From one thread at a time. */
void sn_custom_add_library(sn_custom_library *library);

/* Each gives NULL if there is none. The default domain is empty. */
const sn_op *sn_custom_find(sn_bytes domain, sn_bytes name);
const sn_op *sn_custom_find_by_full_name(const char *name);
const sn_custom_library *sn_custom_find_library(sn_digest digest);

static inline const sn_custom_op *sn_custom_of(const sn_node *node) {
    return node->op->flags & SN_OP_CUSTOM ? (const sn_custom_op *)node->op : NULL;
}
