/* Places the pairs of Q and DQ in a calibrated model. */
#include "passes/quantize/pairs.h"

#include "passes/fuse/match.h"

/* What a node is to the pairing. */
enum {
    PLAIN,
    LAYER,
    MOVE,
    RESIDUAL,
};

typedef struct sn_paired_value {
    struct sn_paired_value *leader; /* towards the one that holds its group's range, or NULL */
    float low, high;
    bool follows_layer; /* only elementwise work and moves lie between a chosen layer and it */
    bool is_paired;
    bool is_covered; /* the range takes in all of its elements, not only those that a pool keeps */
} sn_paired_value;

static sn_paired_value *facts_of(const sn_pairing *pairing, const sn_value *value) {
    return &pairing->values[value->id];
}

static sn_paired_value *leader_of(sn_paired_value *member) {
    while (member->leader != NULL) {
        member->leader = member->leader->leader != NULL ? member->leader->leader : member->leader;
        member = member->leader;
    }
    return member;
}

static void widen(sn_paired_value *member, float low, float high) {
    sn_paired_value *leader = leader_of(member);
    leader->low = fminf(leader->low, low);
    leader->high = fmaxf(leader->high, high);
}

static void join(sn_paired_value *member, sn_paired_value *other) {
    member = leader_of(member);
    other = leader_of(other);
    if (member != other) {
        widen(member, other->low, other->high);
        other->leader = member;
    }
}

/* INT8 spreads uint8 over the range, with zero on a code of its own. */
static sn_coding coding_of(const sn_pairing *pairing, const sn_value *value) {
    const sn_paired_value *range = leader_of(facts_of(pairing, value));
    double span = pairing->is_fp8 ? fmaxf(-range->low, range->high) / SN_LARGEST_FP8
                                  : ((double)range->high - range->low) / UINT8_MAX;
    float scale = (float)fmin(fmax(span, SN_SMALLEST_SCALE), SN_LARGEST_SCALE);
    if (pairing->is_fp8) {
        return (sn_coding){SN_FORMAT_FP8, scale, 0};
    }
    return (sn_coding){SN_FORMAT_UINT8, scale,
                       (int32_t)fminf(rintf(-range->low / scale), UINT8_MAX)};
}

static int role_of(const sn_pairing *pairing, const sn_node *node) {
    return node != NULL && node->id < pairing->node_count ? pairing->roles[node->id] : PLAIN;
}

bool sn_pairing_is_residual(const sn_pairing *pairing, const sn_node *node) {
    return role_of(pairing, node) == RESIDUAL;
}

/* A reshape or a transpose is left out: rounding after it costs no more than rounding before. */
static int moved_inputs(const sn_pairing *pairing, const sn_node *node) {
    bool rearranges = (node->op->flags & SN_OP_RESHAPES) || sn_node_is(node, "Transpose");
    return rearranges ? 0 : sn_moved_inputs(node, pairing->is_fp8);
}

static void look_forwards(sn_pairing *pairing, const sn_node *node) {
    int terms = node->op->emit != NULL ? node->input_count : moved_inputs(pairing, node);
    int following = 0;
    for (int i = 0; i < terms; i++) {
        following += node->inputs[i] != NULL && facts_of(pairing, node->inputs[i])->follows_layer;
    }
    for (int i = 0; i < node->output_count; i++) {
        facts_of(pairing, node->outputs[i])->follows_layer =
            following > 0 || role_of(pairing, node) == LAYER;
    }
    if (sn_node_is(node, "Add") && following == 2 && node->outputs[0]->type.rank == 4 &&
        sn_type_same_shape(&node->inputs[0]->type, &node->inputs[1]->type)) {
        pairing->roles[node->id] = RESIDUAL;
    }
}

static bool reads_bytes(const sn_pairing *pairing, const sn_value *value, sn_use use) {
    switch (role_of(pairing, use.node)) {
    case LAYER:
        return use.input == 0;
    case MOVE:
        return use.input < moved_inputs(pairing, use.node);
    case RESIDUAL:
        return facts_of(pairing, value)->is_covered;
    default:
        return false;
    }
}

static bool is_only_read_as_bytes(const sn_pairing *pairing, const sn_value *value) {
    const sn_paired_value *facts = facts_of(pairing, value);
    bool only = facts->is_paired && facts->follows_layer && value->output_uses == 0;
    for (size_t i = 0; only && i < value->uses.count; i++) {
        only = reads_bytes(pairing, value, value->uses.items[i]);
    }
    return only;
}

static void look_backwards(sn_pairing *pairing, const sn_node *node) {
    int inputs = moved_inputs(pairing, node);
    bool covers = !sn_node_is(node, "MaxPool") && !sn_node_is(node, "Slice");
    for (int i = 0; i < node->output_count && inputs > 0; i++) {
        inputs = is_only_read_as_bytes(pairing, node->outputs[i]) ? inputs : 0;
        covers &= facts_of(pairing, node->outputs[i])->is_covered;
    }
    for (int i = 0; i < inputs; i++) {
        sn_paired_value *input = facts_of(pairing, node->inputs[i]);
        input->is_paired = true;
        input->is_covered |= covers;
        join(facts_of(pairing, node->outputs[0]), input);
        pairing->roles[node->id] = MOVE;
    }
    for (int i = 1; i < node->output_count && inputs > 0; i++) {
        join(facts_of(pairing, node->outputs[0]), facts_of(pairing, node->outputs[i]));
    }
}

/* Of two layers that meet in a sum, the first will absorb the sum. */
static bool is_shortcut(const sn_pairing *pairing, const sn_node *layer) {
    const sn_node *sum = sn_value_sole_user(layer->outputs[0]);
    return role_of(pairing, sum) == RESIDUAL && sum->inputs[1]->producer == layer &&
           role_of(pairing, sum->inputs[0]->producer) == LAYER;
}

static void want_bytes(sn_paired_value *value, float low, float high) {
    value->is_paired = value->is_covered = true;
    widen(value, low, high);
}

snug_status sn_pairing_plan(sn_pairing *pairing, const sn_graph *graph) {
    pairing->value_count = graph->model->values.count;
    pairing->node_count = graph->model->nodes.count;
    pairing->values = sn_alloc(pairing->value_count, sizeof *pairing->values);
    pairing->roles = sn_alloc(pairing->node_count, sizeof *pairing->roles);
    if (pairing->values == NULL || pairing->roles == NULL) {
        return sn_fail_host_memory();
    }
    sn_chosen_layer *layers = pairing->layers.items;
    for (size_t i = 0; i < pairing->layers.count; i++) {
        pairing->roles[layers[i].node->id] = LAYER;
    }
    SN_FOR_EACH_NODE (node, graph) {
        look_forwards(pairing, node);
    }
    for (size_t i = 0; i < pairing->layers.count; i++) {
        const snug_calibrated_layer *entry = layers[i].entry;
        const sn_node *node = layers[i].node;
        layers[i].is_shortcut = is_shortcut(pairing, node);
        if (entry != NULL) {
            want_bytes(facts_of(pairing, node->inputs[0]), entry->low, entry->high);
        }
        if (entry != NULL && layers[i].is_shortcut && entry->result_low < entry->result_high) {
            want_bytes(facts_of(pairing, node->outputs[0]), entry->result_low, entry->result_high);
        }
    }
    for (const sn_node *node = graph->last; node != NULL; node = node->previous) {
        look_backwards(pairing, node);
    }
    for (size_t i = 0; i < pairing->layers.count; i++) {
        layers[i].coding = coding_of(pairing, layers[i].node->inputs[0]);
    }
    return SNUG_OK;
}

static snug_status insert_pair(const sn_pairing *pairing, sn_value *value, bool as_bytes) {
    sn_coding coding = coding_of(pairing, value);
    sn_node *before = sn_node_after(value);
    sn_value *rounded = value;
    if (as_bytes) {
        SN_TRY(sn_insert_quantizer(before, coding, &rounded));
        SN_TRY(sn_insert_dequantizer(before, coding, value->type.dtype, &rounded));
    } else {
        SN_TRY(sn_insert_rounding(before, coding, &rounded));
    }
    /* From the last, since a use that goes leaves the earlier ones in place. */
    for (size_t i = value->uses.count; i-- > 0;) {
        const sn_use use = value->uses.items[i];
        SN_TRY(reads_bytes(pairing, value, use) ? sn_node_set_input(use.node, use.input, rounded)
                                                : SNUG_OK);
    }
    return SNUG_OK;
}

snug_status sn_pairing_insert(const sn_pairing *pairing, sn_graph *graph, bool as_bytes) {
    for (size_t id = 0; id < pairing->value_count; id++) {
        SN_TRY(pairing->values[id].is_paired
                   ? insert_pair(pairing, graph->model->values.items[id], as_bytes)
                   : SNUG_OK);
    }
    return SNUG_OK;
}

void sn_pairing_release(sn_pairing *pairing) {
    sn_vector_release(&pairing->layers);
    sn_free(pairing->values);
    sn_free(pairing->roles);
}
