/* Chooses what a sweep runs, what it keeps, and in how many bands.
 *
 * The deferred nodes are parted at a checkpoint. Those before it run now for the last time, and the
 * values that cross it are kept whole. Those after it stay deferred, though they may run now too.
 * The checkpoint is the latest place at which the kept values are small enough. */
#include "plan/tiling.h"

/* These bound a plan's size, in nodes over all bands. A sweep gets a share of what is left. */
#define MOST_BANDED_NODES ((size_t)32768)
#define SHARE_OF_ONE_SWEEP 3
#define FEWEST_NODES_OF_A_SWEEP ((size_t)512)

#define LONGEST_PERIOD 16

typedef struct sweep {
    sn_tracer *tracer;
    int32_t position; /* of the first node that has yet to read its inputs */
    bool is_last;     /* nothing may stay deferred */
    sn_deferred_node *barrier;
    size_t most_nodes;
} sweep;

static int32_t position_of(const sn_tracer *tracer, const sn_node *node) {
    return node != NULL ? tracer->planner->nodes[node->id].position : INT32_MAX;
}

static bool is_read_later(const sweep *self, const sn_value *value) {
    return self->tracer->planner->values[value->id].last_use >= self->position;
}

static size_t bytes_of(const sn_banded_value *value) {
    return value->whole->meta->bytes;
}

/* False for an output that an earlier sweep made whole, while its node stayed for another. */
static bool is_deferred(const sn_banded_value *value) {
    return value->whole->banded != NULL;
}

/* Marks the nodes that a later sweep would need, if this one kept only what is required. */
static void mark_pending(const sweep *self) {
    for (size_t index = self->tracer->deferred.count; index-- > 0;) {
        sn_deferred_node *node = self->tracer->deferred.items[index];
        for (int i = 0; i < node->output_count; i++) {
            const sn_banded_value *output = &node->outputs[i];
            node->is_pending |= is_deferred(output) && !output->is_required &&
                                (output->readers_end > 0 || output->value->output_uses > 0 ||
                                 is_read_later(self, output->value));
        }
        for (int i = 0; node->is_pending && i < node->node->input_count; i++) {
            sn_banded_value *source = sn_banded_source(&node->inputs[i]);
            if (source != NULL) {
                source->readers_end = SN_MAX(source->readers_end, index + 1);
            }
        }
    }
}

/* Where the bound on nodes makes bands larger than was asked, more may be kept too. A chain that is
 * run again and again thus finds a checkpoint as it grows. */
static double most_kept_bytes(const sweep *self) {
    const sn_tracer *tracer = self->tracer;
    size_t largest = 0;
    for (size_t index = 0; index < tracer->deferred.count; index++) {
        largest = SN_MAX(largest, bytes_of(tracer->deferred.items[index]->outputs));
    }
    double band = (double)largest * (double)tracer->deferred.count / (double)self->most_nodes;
    return (double)tracer->tiling.kept_bytes * SN_MAX(band / (double)tracer->tiling.band_bytes, 1);
}

/* Sets *checkpoint to the number of nodes before it. */
static snug_status find_checkpoint(const sweep *self, size_t *checkpoint) {
    size_t count = *checkpoint = self->tracer->deferred.count;
    double *change = sn_arena_alloc(self->tracer->arena, count + 2, sizeof *change);
    if (change == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t index = 0; index < count; index++) {
        const sn_deferred_node *node = self->tracer->deferred.items[index];
        for (int i = 0; i < node->output_count; i++) {
            const sn_banded_value *output = &node->outputs[i];
            size_t end = is_read_later(self, output->value) ? count + 1 : output->readers_end;
            if (is_deferred(output) && !output->is_required && end > 0) {
                change[index + 1] += (double)bytes_of(output);
                change[end] -= (double)bytes_of(output);
            }
        }
    }
    double most = most_kept_bytes(self);
    double crossing = 0;
    for (size_t place = 0; place <= count && !self->is_last; place++) {
        crossing += change[place];
        *checkpoint = crossing <= most ? place : *checkpoint;
    }
    return SNUG_OK;
}

/* The space of the port to which a value that nothing else needs can be streamed, or 0. */
static int32_t streamed_space(const sn_tracer *tracer, const sn_banded_value *value) {
    const sn_graph *graph = tracer->planner->program->model->main;
    if (!tracer->tiling.streams_outputs || value->value->output_uses != 1 ||
        bytes_of(value) <= tracer->tiling.band_bytes / SN_STREAMED_SHARE) {
        return 0;
    }
    size_t port = graph->inputs.count;
    while (graph->outputs.items[port - graph->inputs.count] != value->value) {
        port++;
    }
    return tracer->staged[port] ? SN_SPACE_FIRST_PORT + (int32_t)port : 0;
}

static void mark_exports(const sweep *self, size_t checkpoint) {
    for (size_t index = 0; index < self->tracer->deferred.count; index++) {
        sn_deferred_node *node = self->tracer->deferred.items[index];
        bool retires = index < checkpoint;
        node->is_pending &= !retires;
        for (int i = 0; i < node->output_count; i++) {
            sn_banded_value *output = &node->outputs[i];
            bool is_read = output->readers_end > checkpoint || is_read_later(self, output->value);
            bool is_kept = output->is_required || (retires && is_read);
            bool leaves = retires && output->value->output_uses > 0;
            output->is_exported = is_deferred(output) && (is_kept || leaves);
            if (output->is_exported && !is_kept) {
                output->streamed_to = streamed_space(self->tracer, output);
            }
            node->is_live |= output->is_exported;
        }
    }
}

static void mark_sources_live(const sn_deferred_node *node) {
    for (int i = 0; i < node->node->input_count; i++) {
        if (sn_banded_source(&node->inputs[i]) != NULL) {
            sn_banded_source(&node->inputs[i])->producer->is_live = true;
        }
    }
}

static void append(sn_stretch *stretch, sn_deferred_node *node) {
    for (int i = 0; i < node->node->input_count; i++) {
        if (sn_banded_source(&node->inputs[i]) != NULL) {
            sn_banded_source(&node->inputs[i])->last_user = stretch->count;
        }
    }
    stretch->nodes[stretch->count++] = node;
}

static snug_status list_live_nodes(const sweep *self, sn_stretch *stretch) {
    size_t count = self->tracer->deferred.count;
    sn_deferred_node *const *nodes = self->tracer->deferred.items;
    stretch->nodes = sn_arena_alloc(self->tracer->arena, count + 1, sizeof(sn_deferred_node *));
    if (stretch->nodes == NULL) {
        return sn_fail_host_memory();
    }
    if (self->barrier != NULL) {
        mark_sources_live(self->barrier);
    }
    for (size_t index = count; index-- > 0;) {
        if (nodes[index]->is_live) {
            mark_sources_live(nodes[index]);
        }
    }
    for (size_t index = 0; index < count; index++) {
        if (nodes[index]->is_live) {
            append(stretch, nodes[index]);
        }
    }
    if (self->barrier != NULL) {
        append(stretch, self->barrier);
    }
    return SNUG_OK;
}

/* The largest of a node's values that need not exist whole, or with `counts_kept` of all. */
static size_t largest_value(const sn_deferred_node *node, bool counts_kept) {
    size_t largest = 0;
    for (int i = 0; i < node->output_count; i++) {
        const sn_banded_value *output = &node->outputs[i];
        if (counts_kept || !output->is_exported || output->streamed_to != 0) {
            largest = SN_MAX(largest, bytes_of(output));
        }
    }
    for (int i = 0; i < node->node->input_count; i++) {
        if (sn_slot_is_streamed(node->inputs[i].slot)) {
            largest = SN_MAX(largest, node->inputs[i].slot->meta->bytes);
        }
    }
    return largest;
}

/* Where most nodes come before the picture grows, as in an upscaler, they take taller bands than
 * the rest. Gives the nodes that then run in an average turn. */
static size_t choose_period(sn_stretch *stretch, size_t largest) {
    size_t fewest = stretch->count;
    for (size_t period = 2; period <= LONGEST_PERIOD; period *= 2) {
        size_t slow = 0;
        while (slow < stretch->count &&
               largest_value(stretch->nodes[slow], true) <= largest / period) {
            slow++;
        }
        size_t running = stretch->count - slow + (slow + period - 1) / period;
        if (running < fewest && 2 * running <= stretch->count) {
            fewest = running;
            stretch->slow_count = slow;
            stretch->period = (int64_t)period;
        }
    }
    return fewest;
}

static void choose_bands(const sweep *self, sn_stretch *stretch) {
    size_t largest = 0;
    for (size_t index = 0; index < stretch->count; index++) {
        largest = SN_MAX(largest, largest_value(stretch->nodes[index], false));
    }
    size_t band_bytes = self->tracer->tiling.band_bytes;
    if (largest > band_bytes) {
        size_t running = SN_MAX(choose_period(stretch, largest), 1);
        size_t asked = (largest + band_bytes - 1) / band_bytes;
        stretch->bands = (int64_t)SN_MAX(SN_MIN(asked, self->most_nodes / running), 2);
        self->tracer->is_capped |= (size_t)stretch->bands < asked;
        self->tracer->banded_nodes += running * (size_t)stretch->bands;
    }
}

static snug_status draft_stretch(sn_tracer *tracer, sn_stretch *stretch) {
    if (stretch->bands > 1) {
        tracer->is_tiled = true;
        SN_TRY(sn_schedule_bands(tracer, stretch));
        return sn_draft_bands(tracer, stretch);
    }
    for (size_t index = 0; index < stretch->count; index++) {
        SN_TRY(sn_draft_whole(tracer, stretch->nodes[index]));
        stretch->nodes[index]->is_pending = false;
    }
    return SNUG_OK;
}

static void rewind_node(sn_deferred_node *node) {
    node->is_live = false;
    node->is_pending = false;
    node->done = 0;
}

/* Leaves only the pending nodes deferred, and each as it was before any sweep. */
static snug_status retire(sn_tracer *tracer) {
    size_t left = 0;
    for (size_t index = 0; index < tracer->deferred.count; index++) {
        sn_deferred_node *node = tracer->deferred.items[index];
        for (int i = 0; i < node->output_count; i++) {
            sn_banded_value *output = &node->outputs[i];
            if (!node->is_pending || output->is_exported) {
                output->whole->banded = NULL;
            }
            *output =
                (sn_banded_value){.producer = node, .value = output->value, .whole = output->whole};
            SN_TRY(sn_bind_value(tracer, output->value, output->whole));
        }
        if (node->is_pending) {
            tracer->deferred.items[left++] = node;
        }
        rewind_node(node);
    }
    tracer->deferred.count = left;
    return SNUG_OK;
}

static snug_status run_sweep(sweep self) {
    sn_tracer *tracer = self.tracer;
    size_t left = MOST_BANDED_NODES - SN_MIN(tracer->banded_nodes, MOST_BANDED_NODES);
    self.most_nodes = SN_MAX(left / SHARE_OF_ONE_SWEEP, FEWEST_NODES_OF_A_SWEEP);
    size_t checkpoint = 0;
    sn_stretch stretch = {.bands = 1, .period = 1};
    mark_pending(&self);
    SN_TRY(find_checkpoint(&self, &checkpoint));
    mark_exports(&self, checkpoint);
    SN_TRY(list_live_nodes(&self, &stretch));
    choose_bands(&self, &stretch);
    size_t steps = tracer->drafts.count;
    size_t bytes = tracer->arena->used;
    SN_TRY(draft_stretch(tracer, &stretch));
    tracer->swept_steps += tracer->drafts.count - steps;
    tracer->restored_bytes += tracer->arena->used - bytes;
    return retire(tracer);
}

snug_status sn_draft_deferred(sn_tracer *tracer, const sn_node *next) {
    if (tracer->tiling.band_bytes == 0 || tracer->cursors.count > 1) {
        return SNUG_OK;
    }
    const sweep self = {.tracer = tracer, .position = position_of(tracer, next), .is_last = true};
    SN_TRY(run_sweep(self));
    const sn_graph *graph = tracer->planner->program->model->main;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const sn_value *input = graph->inputs.items[i];
        sn_slot *slot = NULL;
        if (input->output_uses > 0 || is_read_later(&self, input)) {
            SN_TRY(sn_find_slot(tracer, input, &slot));
            SN_TRY(sn_fetch_whole(tracer, slot));
        }
    }
    return SNUG_OK;
}

snug_status sn_sweep_for_inputs(sn_tracer *tracer, const sn_node *node, sn_slot *const *inputs) {
    for (int i = 0; i < node->input_count; i++) {
        if (inputs[i] != NULL && inputs[i]->banded != NULL) {
            inputs[i]->banded->is_required = true;
        }
    }
    return run_sweep((sweep){.tracer = tracer, .position = position_of(tracer, node)});
}

snug_status sn_sweep_to_measure(sn_tracer *tracer, sn_deferred_node *barrier) {
    const sn_slot *picture = barrier->inputs[0].slot;
    if (picture->banded == NULL && !sn_slot_is_streamed(picture)) {
        return sn_draft_whole(tracer, barrier);
    }
    /* A reduction has no more use for its input afterwards. */
    int32_t position = position_of(tracer, barrier->node) + (barrier->role == SN_REDUCES);
    SN_TRY(run_sweep((sweep){.tracer = tracer, .position = position, .barrier = barrier}));
    rewind_node(barrier);
    return SNUG_OK;
}
