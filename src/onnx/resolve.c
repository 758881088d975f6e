/* Finds the operator or function of every node that the graph can reach. That comes before
 * anything is built, so that one message can list every unsupported operator. A function's nodes
 * count once, however often it is called. */
#include <inttypes.h>
#include <string.h>

#include "onnx/custom.h"
#include "onnx/document.h"
#include "onnx/foreign/foreign.h"

typedef struct missing_op {
    const char *label;
    size_t nodes;
} missing_op;

typedef struct resolver {
    sn_onnx_document *document;
    sn_map by_label;
    SN_VECTOR(missing_op *) missing;
} resolver;

static snug_status resolve_body(resolver *self, const sn_onnx_body *body, int64_t opset, int depth);

static snug_status count_missing(resolver *self, const char *label, size_t length) {
    missing_op *op = sn_map_get(&self->by_label, label, length);
    if (op == NULL) {
        op = sn_arena_alloc(&self->document->arena, 1, sizeof *op);
        if (op == NULL || !(op->label = sn_arena_string(&self->document->arena, label, length))) {
            return sn_fail_host_memory();
        }
        SN_TRY(sn_map_put(&self->by_label, label, length, op));
        SN_TRY(sn_vector_push(&self->missing, op));
    }
    op->nodes++;
    return SNUG_OK;
}

static snug_status note_missing(resolver *self, const sn_onnx_callee *callee) {
    sn_text label = {0};
    sn_text_append(&label, "%.*s%s.%.*s%s%.*s", SN_SHOW(callee->domain),
                   callee->domain.size > 0 ? "" : "ai.onnx", SN_SHOW(callee->name),
                   callee->overload.size > 0 ? ":" : "", SN_SHOW(callee->overload));
    snug_status status =
        label.failed ? sn_fail_host_memory() : count_missing(self, label.chars, label.length);
    sn_text_release(&label);
    return status;
}

static snug_status report_missing(const resolver *self, sn_inventory *inventory) {
    for (size_t i = 0; inventory != NULL && i < self->missing.count; i++) {
        const missing_op *op = self->missing.items[i];
        const snug_missing_operator item = {
            sn_arena_string(&inventory->arena, op->label, strlen(op->label)), op->nodes};
        SN_TRY(item.name != NULL ? sn_vector_push(&inventory->missing, item)
                                 : sn_fail_host_memory());
    }
    sn_text list = {0};
    for (size_t i = 0; i < self->missing.count && list.length < SN_MESSAGE_CAPACITY; i++) {
        const missing_op *op = self->missing.items[i];
        sn_text_append(&list, "%s%s (%zu node%s)", i > 0 ? ", " : "", op->label, op->nodes,
                       op->nodes > 1 ? "s" : "");
    }
    sn_set_message("%zu unsupported operator%s: %s. To define one, add a local function of that "
                   "name to the file, or load a library of custom operators",
                   self->missing.count, self->missing.count > 1 ? "s" : "", sn_text_peek(&list));
    sn_text_release(&list);
    return SNUG_UNSUPPORTED;
}

static snug_status check_opset(int64_t opset) {
    if (opset == 0) {
        return sn_fail(SNUG_INVALID_MODEL, "the model declares no opset for ONNX's own operators; "
                                           "it may be truncated");
    }
    if (opset < SN_ONNX_OLDEST_OPSET || opset > SN_ONNX_NEWEST_OPSET) {
        return sn_fail(SNUG_UNSUPPORTED,
                       "the model uses opset %" PRId64 "; Snug reads opsets %d to %d", opset,
                       SN_ONNX_OLDEST_OPSET, SN_ONNX_NEWEST_OPSET);
    }
    return SNUG_OK;
}

/* For a body that nothing encloses. */
static snug_status sort_closed(sn_onnx_document *document, sn_onnx_body *body) {
    SN_TRY(sn_onnx_sort(document, body));
    if (body->outside.count > 0) {
        return sn_fail(SNUG_INVALID_MODEL, "'%.*s' is used but never defined",
                       SN_SHOW(body->outside.items[0]));
    }
    return SNUG_OK;
}

static snug_status resolve_function(resolver *self, sn_onnx_function *function, int depth) {
    if (function->resolved) {
        return SNUG_OK;
    }
    if (function->entered) {
        return sn_fail(SNUG_INVALID_MODEL, "function '%.*s' is recursive",
                       SN_SHOW(function->callee.name));
    }
    function->entered = true;
    SN_TRY_IN(sort_closed(self->document, function->body), "function '%.*s'",
              SN_SHOW(function->callee.name));
    SN_TRY(resolve_body(self, function->body, function->opset, depth));
    for (size_t i = 0; i < function->defaults.count; i++) {
        sn_onnx_body *graph = function->defaults.items[i].graph;
        if (graph != NULL) {
            SN_TRY(sort_closed(self->document, graph));
            SN_TRY(resolve_body(self, graph, function->opset, depth));
        }
    }
    function->resolved = true;
    return SNUG_OK;
}

static snug_status resolve_node(resolver *self, sn_onnx_node *node, int64_t opset, int depth) {
    for (size_t i = 0; i < node->attributes.count; i++) {
        if (node->attributes.items[i].graph != NULL) {
            SN_TRY(resolve_body(self, node->attributes.items[i].graph, opset, depth + 1));
        }
    }
    const sn_onnx_callee *callee = &node->callee;
    bool is_constant = callee->domain.size == 0 && sn_bytes_are(callee->name, "Constant");
    if (callee->overload.size == 0 &&
        (is_constant || sn_onnx_op(callee->domain, callee->name) != NULL)) {
        return callee->domain.size == 0 ? check_opset(opset) : SNUG_OK;
    }
    SN_TRY(sn_onnx_find_function(self->document, callee, &node->function));
    if (node->function != NULL) {
        return resolve_function(self, node->function, depth + 1);
    }
    if (callee->overload.size == 0) {
        node->foreign = sn_foreign_find(callee->domain, callee->name);
        node->custom = sn_custom_find(callee->domain, callee->name);
    }
    return node->foreign != NULL || node->custom != NULL ? SNUG_OK : note_missing(self, callee);
}

static snug_status resolve_body(resolver *self, const sn_onnx_body *body, int64_t opset,
                                int depth) {
    if (depth > SN_ONNX_MAX_DEPTH) {
        return sn_fail(SNUG_UNSUPPORTED, "functions and subgraphs are nested more than %d deep",
                       SN_ONNX_MAX_DEPTH);
    }
    for (size_t i = 0; i < body->order.count; i++) {
        SN_TRY(resolve_node(self, body->order.items[i], opset, depth));
    }
    return SNUG_OK;
}

snug_status sn_onnx_resolve(sn_onnx_document *document, sn_inventory *inventory) {
    if (document->graph->outputs.count == 0) {
        return sn_fail(SNUG_INVALID_MODEL, "the graph has no outputs");
    }
    SN_TRY(sort_closed(document, document->graph));
    resolver self = {.document = document};
    snug_status status = resolve_body(&self, document->graph, document->opset, 0);
    if (status == SNUG_OK && self.missing.count > 0) {
        status = report_missing(&self, inventory);
    }
    sn_map_release(&self.by_label, NULL);
    sn_vector_release(&self.missing);
    return status;
}
