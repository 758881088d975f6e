/* Decides which tensors of a calibrated model are held as bytes, and puts pairs of Q and DQ there.
 *
 * The input of each chosen layer is. So are the inputs of a pool, a concatenation or the like whose
 * results are read only as bytes. Tensors that such moves connect share one coding, which spans all
 * their ranges, so that the bytes can pass as they are. */
#pragma once

#include "passes/quantize/coders.h"

typedef struct sn_chosen_layer {
    sn_node *node;
    const char *name;
    const snug_calibrated_layer *entry; /* NULL while the ranges are being observed */
    /* sn_pairing_plan sets these. */
    sn_coding coding; /* of its input */
    bool is_shortcut; /* its result is only the residual of another chosen layer */
} sn_chosen_layer;

/* The caller sets the first two. */
typedef struct sn_pairing {
    bool is_fp8;
    SN_VECTOR(sn_chosen_layer) layers;
    struct sn_paired_value *values; /* by id */
    uint8_t *roles;                 /* by node id */
    size_t value_count, node_count;
} sn_pairing;

SNUG_MUST_CHECK snug_status sn_pairing_plan(sn_pairing *pairing, const sn_graph *graph);
void sn_pairing_release(sn_pairing *pairing);

/* True for a sum of pictures from chosen layers. It reads a term as bytes if a layer does. */
bool sn_pairing_is_residual(const sn_pairing *pairing, const sn_node *node);

/* Without `as_bytes`, the pairs only round. */
SNUG_MUST_CHECK snug_status sn_pairing_insert(const sn_pairing *pairing, sn_graph *graph,
                                              bool as_bytes);

/* The first place for a node that reads the value, which has a use. */
static inline sn_node *sn_node_after(const sn_value *value) {
    return value->producer != NULL ? value->producer->next : value->graph->first;
}
