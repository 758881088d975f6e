/* Orders the nodes for a low peak of memory and few waits for the device.
 *
 * Sizes are judged on one nominal request. A greedy order, which always takes the ready node that
 * adds the least, replaces the file's if its peak is lower. Both keep to stages: a node's stage is
 * the number of waits for the device that must precede it, so independent sizes share a wait. */
#include <stdlib.h>

#include "passes/analysis/nominal.h"
#include "passes/pipeline.h"

/* How far past the first unplaced node a candidate may lie. This keeps the pass linear. */
#define WINDOW 256

typedef struct usage {
    double bytes;     /* of its own memory: zero for a view, a constant or a host value */
    uint32_t owner;   /* the value whose memory it lies in */
    size_t uses;      /* of that memory, through views too */
    size_t remaining; /* of those, in the order being tried */
    bool computed;
} usage;

typedef struct turn {
    size_t stage;
    size_t position;
    sn_node *node;
} turn;

typedef struct node_scheduler {
    int64_t *sizes; /* for sn_dim_value */
    usage *values;
    size_t *stages; /* by node id */
    turn *original;
    double live;
    double peak;
} node_scheduler;

static usage *memory_of(const node_scheduler *self, const sn_value *value) {
    return &self->values[self->values[value->id].owner];
}

static void measure(node_scheduler *self, const sn_graph *graph) {
    SN_FOR_EACH_NODE (node, graph) {
        bool views = node->op->view != NULL || (node->op->flags & SN_OP_RESHAPES);
        for (int i = 0; i < node->output_count; i++) {
            const sn_value *output = node->outputs[i];
            usage *own = &self->values[output->id];
            own->owner = views ? self->values[node->inputs[0]->id].owner : output->id;
            own->bytes = views || node->on_host ? 0 : sn_nominal_bytes(output, self->sizes);
            memory_of(self, output)->uses += output->uses.count + (size_t)output->output_uses;
        }
    }
}

static void start_over(node_scheduler *self, const sn_graph *graph) {
    self->live = 0;
    self->peak = 0;
    SN_FOR_EACH_NODE (node, graph) {
        for (int i = 0; i < node->output_count; i++) {
            usage *own = &self->values[node->outputs[i]->id];
            own->remaining = own->uses;
            own->computed = false;
        }
    }
}

static double bytes_written(const node_scheduler *self, const sn_node *node) {
    double bytes = 0;
    for (int i = 0; i < node->output_count; i++) {
        bytes += sn_value_used(node->outputs[i]) ? self->values[node->outputs[i]->id].bytes : 0;
    }
    return bytes;
}

/* Gives the bytes that the node frees. Without `commit`, the counts stay as they were. */
static double release_inputs(node_scheduler *self, const sn_node *node, bool commit) {
    double bytes = 0;
    for (int i = 0; i < node->input_count; i++) {
        usage *memory = node->inputs[i] != NULL ? memory_of(self, node->inputs[i]) : NULL;
        bytes += memory != NULL && --memory->remaining == 0 ? memory->bytes : 0;
    }
    for (int i = 0; !commit && i < node->input_count; i++) {
        if (node->inputs[i] != NULL) {
            memory_of(self, node->inputs[i])->remaining++;
        }
    }
    return bytes;
}

static void place(node_scheduler *self, const sn_node *node) {
    self->live += bytes_written(self, node);
    self->peak = SN_MAX(self->peak, self->live);
    self->live -= release_inputs(self, node, true);
    for (int i = 0; i < node->output_count; i++) {
        self->values[node->outputs[i]->id].computed = true;
    }
}

static bool is_ready(const node_scheduler *self, const sn_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        const sn_value *input = node->inputs[i];
        if (input != NULL && input->producer != NULL && !self->values[input->id].computed) {
            return false;
        }
    }
    return true;
}

/* `first` is ready, since every node before it is placed. */
static sn_node *choose(node_scheduler *self, sn_node *first) {
    sn_node *best = NULL;
    double least = 0;
    int seen = 0;
    size_t stage = self->stages[first->id];
    for (sn_node *node = first; node != NULL && self->stages[node->id] == stage && seen++ < WINDOW;
         node = node->next) {
        if (!is_ready(self, node)) {
            continue;
        }
        double growth = bytes_written(self, node) - release_inputs(self, node, false);
        if (best == NULL || growth < least) {
            best = node;
            least = growth;
        }
    }
    return best != NULL ? best : first;
}

static size_t stage_of(const node_scheduler *self, const sn_node *node) {
    size_t stage = 0;
    for (int i = 0; i < node->input_count; i++) {
        const sn_node *producer = node->inputs[i] != NULL ? node->inputs[i]->producer : NULL;
        size_t earlier = producer != NULL ? self->stages[producer->id] : 0;
        stage = SN_MAX(stage, earlier + sn_input_waits(node, i));
    }
    return stage + sn_bodies_wait(node);
}

static int compare_turns(const void *left, const void *right) {
    const turn *a = left;
    const turn *b = right;
    if (a->stage != b->stage) {
        return a->stage < b->stage ? -1 : 1;
    }
    return a->position < b->position ? -1 : a->position > b->position;
}

static snug_status schedule_graph(sn_graph *graph, void *user) {
    node_scheduler *self = user;
    measure(self, graph);
    start_over(self, graph);
    size_t count = 0;
    SN_FOR_EACH_NODE (node, graph) {
        self->stages[node->id] = stage_of(self, node);
        self->original[count] = (turn){self->stages[node->id], count, node};
        count++;
    }
    qsort(self->original, count, sizeof(turn), compare_turns);
    for (size_t i = 0; i < count; i++) {
        sn_node_move_before(self->original[i].node, NULL);
        place(self, self->original[i].node);
    }
    double original_peak = self->peak;
    start_over(self, graph);
    for (sn_node *first = graph->first; first != NULL;) {
        sn_node *chosen = choose(self, first);
        sn_node_move_before(chosen, first);
        place(self, chosen);
        first = chosen->next;
    }
    for (size_t i = 0; self->peak >= original_peak && i < count; i++) {
        sn_node_move_before(self->original[i].node, NULL);
    }
    return SNUG_OK;
}

static snug_status schedule(node_scheduler *self, sn_model *model) {
    if (!self->values || !self->stages || !self->original) {
        return sn_fail_host_memory();
    }
    SN_TRY(sn_nominal_sizes(model, &self->sizes));
    for (size_t i = 0; i < model->values.count; i++) {
        self->values[i].owner = (uint32_t)i;
    }
    return sn_visit_graphs(model, schedule_graph, self);
}

snug_status sn_schedule(sn_model *model) {
    node_scheduler self = {
        .values = sn_alloc(model->values.count, sizeof(usage)),
        .stages = sn_alloc(model->nodes.count, sizeof(size_t)),
        .original = sn_alloc(model->nodes.count, sizeof(turn)),
    };
    snug_status status = schedule(&self, model);
    sn_free(self.sizes);
    sn_free(self.values);
    sn_free(self.stages);
    sn_free(self.original);
    return status;
}
