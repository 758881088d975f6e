/* A node's attributes, and checking a node against its operator's signature. */
#include <string.h>

#include "ir/op.h"

static const void *copy_items(sn_arena *arena, sn_attribute_kind kind, const void *data,
                              size_t count) {
    switch (kind) {
    case SN_ATTRIBUTE_INT:
    case SN_ATTRIBUTE_INTS:
        return sn_arena_copy(arena, data, count, sizeof(int64_t));
    case SN_ATTRIBUTE_FLOAT:
    case SN_ATTRIBUTE_FLOATS:
        return sn_arena_copy(arena, data, count, sizeof(float));
    case SN_ATTRIBUTE_GRAPH:
        return data;
    default:
        return sn_arena_string(arena, data, count);
    }
}

/* The link that leads to the attribute, or the NULL link at the end of the list. */
static sn_attribute **find_link(sn_node *node, const char *name) {
    sn_attribute **link = &node->attributes;
    /* Planning looks attributes up at every new size, and the first letter settles most. */
    while (*link != NULL && ((*link)->name[0] != name[0] || strcmp((*link)->name, name) != 0)) {
        link = &(*link)->next;
    }
    return link;
}

snug_status sn_node_set_attribute(sn_node *node, const char *name, sn_attribute_kind kind,
                                  const void *data, size_t count) {
    sn_arena *arena = &node->graph->model->arena;
    sn_attribute **link = find_link(node, name);
    const sn_attribute attribute = {
        .name = sn_arena_string(arena, name, strlen(name)),
        .kind = kind,
        .count = count,
        .data = copy_items(arena, kind, data, count),
        .next = *link != NULL ? (*link)->next : NULL,
    };
    sn_attribute *added = sn_arena_copy(arena, &attribute, 1, sizeof attribute);
    if (added == NULL || attribute.name == NULL || attribute.data == NULL) {
        return sn_fail_host_memory();
    }
    *link = added;
    return SNUG_OK;
}

snug_status sn_node_set_int(sn_node *node, const char *name, int64_t value) {
    return sn_node_set_attribute(node, name, SN_ATTRIBUTE_INT, &value, 1);
}

snug_status sn_node_set_float(sn_node *node, const char *name, float value) {
    return sn_node_set_attribute(node, name, SN_ATTRIBUTE_FLOAT, &value, 1);
}

snug_status sn_node_set_string(sn_node *node, const char *name, const char *value) {
    return sn_node_set_attribute(node, name, SN_ATTRIBUTE_STRING, value, strlen(value));
}

void sn_node_remove_attribute(sn_node *node, const char *name) {
    sn_attribute **link = find_link(node, name);
    if (*link != NULL) {
        *link = (*link)->next;
    }
}

const sn_attribute *sn_node_attribute(const sn_node *node, const char *name) {
    return *find_link((sn_node *)node, name);
}

static const void *items_of(const sn_node *node, const char *name, sn_attribute_kind kind,
                            size_t *count) {
    const sn_attribute *attribute = sn_node_attribute(node, name);
    bool found = attribute != NULL && attribute->kind == kind;
    if (count != NULL) {
        *count = found ? attribute->count : 0;
    }
    return found ? attribute->data : NULL;
}

int64_t sn_node_int(const sn_node *node, const char *name, int64_t fallback) {
    const int64_t *value = items_of(node, name, SN_ATTRIBUTE_INT, NULL);
    return value != NULL ? *value : fallback;
}

float sn_node_float(const sn_node *node, const char *name, float fallback) {
    const float *value = items_of(node, name, SN_ATTRIBUTE_FLOAT, NULL);
    return value != NULL ? *value : fallback;
}

const char *sn_node_string(const sn_node *node, const char *name, const char *fallback) {
    const char *value = items_of(node, name, SN_ATTRIBUTE_STRING, NULL);
    return value != NULL ? value : fallback;
}

const int64_t *sn_node_ints(const sn_node *node, const char *name, size_t *count) {
    return items_of(node, name, SN_ATTRIBUTE_INTS, count);
}

int64_t sn_node_int_at(const sn_node *node, const char *name, size_t index, int64_t fallback) {
    size_t count = 0;
    const int64_t *items = sn_node_ints(node, name, &count);
    return index < count ? items[index] : fallback;
}

const float *sn_node_floats(const sn_node *node, const char *name, size_t *count) {
    return items_of(node, name, SN_ATTRIBUTE_FLOATS, count);
}

sn_graph *sn_node_graph(const sn_node *node, const char *name) {
    return (sn_graph *)items_of(node, name, SN_ATTRIBUTE_GRAPH, NULL);
}

/* The kind that a signature gives this name, or 0. */
static char declared_kind(const char *signature, const char *name) {
    size_t length = strlen(name);
    for (const char *at = signature; at != NULL; at = strchr(at, ' ')) {
        at += *at == ' ';
        if (strncmp(at, name, length) == 0 && at[length] == ':') {
            return at[length + 1];
        }
    }
    return 0;
}

static const char *kind_name(int kind) {
    switch (kind) {
    case SN_ATTRIBUTE_INT:
        return "an integer";
    case SN_ATTRIBUTE_INTS:
        return "a list of integers";
    case SN_ATTRIBUTE_FLOAT:
        return "a float";
    case SN_ATTRIBUTE_FLOATS:
        return "a list of floats";
    case SN_ATTRIBUTE_STRING:
        return "a string";
    case SN_ATTRIBUTE_GRAPH:
        return "a graph";
    default:
        return "bytes";
    }
}

snug_status sn_node_check(const sn_node *node) {
    const sn_op *op = node->op;
    if (node->input_count > op->max_inputs) {
        return sn_fail(SNUG_INVALID_MODEL, "it has %d inputs, expected at most %d",
                       node->input_count, op->max_inputs);
    }
    for (int i = 0; i < op->min_inputs; i++) {
        if (sn_node_input(node, i) == NULL) {
            return sn_fail(SNUG_INVALID_MODEL, "input %d is missing: the first %d are required", i,
                           op->min_inputs);
        }
    }
    if (node->output_count < 1 || node->output_count > op->max_outputs) {
        return sn_fail(SNUG_INVALID_MODEL, "it has %d outputs, expected 1 to %d",
                       node->output_count, op->max_outputs);
    }
    for (const sn_attribute *at = node->attributes; at != NULL; at = at->next) {
        char kind = declared_kind(op->attributes, at->name);
        if (kind == 0) {
            return sn_fail(SNUG_UNSUPPORTED, "the attribute \"%s\" is not supported", at->name);
        }
        if (kind != (char)at->kind) {
            return sn_fail(SNUG_INVALID_MODEL, "the attribute \"%s\" is %s, expected %s", at->name,
                           kind_name((int)at->kind), kind_name(kind));
        }
    }
    return SNUG_OK;
}
