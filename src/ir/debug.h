/* The verifier and the text dump. */
#pragma once

#include "ir/op.h"

/* Checks the invariants in graph.h, subgraphs included. A failure is a fault in Snug. */
SNUG_MUST_CHECK snug_status sn_graph_verify(const sn_graph *graph);

void sn_graph_dump(const sn_graph *graph, sn_text *text);
