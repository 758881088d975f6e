/* A graph as text: `%out: float16[batch,64] = Op(%in, ...) {attributes}`, a node per line. */
#include <inttypes.h>

#include "ir/debug.h"

#define ITEMS_SHOWN 12

/* Control characters would break a line in two. */
static void mask_controls(sn_text *text, size_t from) {
    for (size_t i = from; i < text->length; i++) {
        if ((unsigned char)text->chars[i] < 0x20) {
            text->chars[i] = '?';
        }
    }
}

static void dump_name(const sn_value *value, sn_text *text) {
    if (value == NULL) {
        sn_text_append(text, "_");
    } else if (value->name[0] == '\0') {
        sn_text_append(text, "%%%" PRIu32, value->id);
    } else {
        sn_text_append(text, "%%%s", value->name);
    }
}

static void dump_definition(const sn_value *value, sn_text *text) {
    dump_name(value, text);
    sn_text_append(text, ": %s[%s", snug_dtype_name(value->type.dtype),
                   value->type.rank == SN_UNKNOWN_RANK ? "..." : "");
    for (int axis = 0; axis < value->type.rank; axis++) {
        sn_text_append(text, "%s", axis > 0 ? "," : "");
        sn_dim_print(value->graph->model->dims, value->type.dims[axis], text);
    }
    sn_text_append(text, "]");
}

static void dump_numbers(const sn_node *node, const sn_attribute *attribute, sn_text *text) {
    bool real = attribute->kind == SN_ATTRIBUTE_FLOAT || attribute->kind == SN_ATTRIBUTE_FLOATS;
    bool list = attribute->kind == SN_ATTRIBUTE_INTS || attribute->kind == SN_ATTRIBUTE_FLOATS;
    sn_text_append(text, "%s", list ? "[" : "");
    for (size_t i = 0; i < SN_MIN(attribute->count, ITEMS_SHOWN); i++) {
        sn_text_append(text, "%s", i > 0 ? "," : "");
        if (real) {
            sn_text_append(text, "%g", (double)((const float *)attribute->data)[i]);
        } else if (sn_node_is(node, "Dimensions")) {
            sn_dim_print(node->graph->model->dims, ((const sn_dim *)attribute->data)[i], text);
        } else {
            sn_text_append(text, "%" PRId64, ((const int64_t *)attribute->data)[i]);
        }
    }
    sn_text_append(text, "%s%s", attribute->count > ITEMS_SHOWN ? ",..." : "", list ? "]" : "");
}

static void dump_attributes(const sn_node *node, sn_text *text) {
    for (const sn_attribute *at = node->attributes; at != NULL; at = at->next) {
        sn_text_append(text, "%s%s=", at == node->attributes ? " {" : " ", at->name);
        if (at->kind == SN_ATTRIBUTE_STRING) {
            sn_text_append(text, "%s", (const char *)at->data);
        } else if (at->kind == SN_ATTRIBUTE_BYTES || at->kind == SN_ATTRIBUTE_GRAPH) {
            sn_text_append(text, "...");
        } else {
            dump_numbers(node, at, text);
        }
    }
    sn_text_append(text, "%s", node->attributes != NULL ? "}" : "");
}

static void dump_node(const sn_node *node, sn_text *text) {
    for (int i = 0; i < node->output_count; i++) {
        sn_text_append(text, "%s", i > 0 ? ", " : "");
        dump_definition(node->outputs[i], text);
    }
    sn_text_append(text, " = %s(", node->op->name);
    for (int i = 0; i < node->input_count; i++) {
        sn_text_append(text, "%s", i > 0 ? ", " : "");
        dump_name(node->inputs[i], text);
    }
    sn_text_append(text, ")");
    dump_attributes(node, text);
    sn_text_append(text, "%s", node->on_host ? " [host]" : "");
}

static size_t begin_line(sn_text *text, int indent, const char *words) {
    size_t start = text->length;
    sn_text_append(text, "%*s%s", indent, "", words);
    return start;
}

static void end_line(sn_text *text, size_t start) {
    mask_controls(text, start);
    sn_text_append(text, "\n");
}

static void dump_graph(const sn_graph *graph, int indent, sn_text *text) {
    for (size_t i = 0; i < graph->inputs.count; i++) {
        size_t line = begin_line(text, indent, "input ");
        dump_definition(graph->inputs.items[i], text);
        end_line(text, line);
    }
    SN_FOR_EACH_NODE (node, graph) {
        size_t line = begin_line(text, indent, "");
        dump_node(node, text);
        end_line(text, line);
        for (const sn_attribute *at = node->attributes; at != NULL; at = at->next) {
            if (at->kind == SN_ATTRIBUTE_GRAPH) {
                end_line(text, begin_line(text, indent + 2, at->name));
                dump_graph(at->data, indent + 4, text);
            }
        }
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        size_t line = begin_line(text, indent, "output ");
        dump_definition(graph->outputs.items[i], text);
        end_line(text, line);
    }
}

void sn_graph_dump(const sn_graph *graph, sn_text *text) {
    dump_graph(graph, 0, text);
}
