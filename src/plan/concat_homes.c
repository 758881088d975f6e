/* Decides which values have homes in a concatenation (concat_slices.h), from the last Concat to the
 * first. A whole lives from its first slice on, so homes that would raise the peak are given up. */
#include "ops/element.h"
#include "ops/rules.h"
#include "passes/analysis/nominal.h"
#include "plan/concat_slices.h"

#define PICTURE_RANK 4

/* Finding where an output of a Split starts takes time in their number. */
#define MOST_SPLIT_OUTPUTS 64

/* Wholes are given up one by one this often, and then all at once. */
#define MOST_RETRIES 32

static bool is_picture(const sn_value *value) {
    const sn_type *type = &value->type;
    return type->rank == PICTURE_RANK && !value->is_constant && !value->on_host &&
           sn_dim_known(type->dims[1]) && type->dims[1] > 0 && type->dims[1] <= INT32_MAX &&
           (size_t)type->dims[1] * snug_dtype_size(type->dtype) % SN_PORT_ALIGNMENT == 0;
}

static bool joins_channels(const sn_planner *planner, const sn_node *node) {
    if (!sn_node_is(node, "Concat")) {
        return false;
    }
    const sn_value *whole = node->outputs[0];
    bool joins = is_picture(whole) && sn_node_axis(node, 0, PICTURE_RANK) == 1 &&
                 whole->layout != SN_LAYOUT_ROW_MAJOR &&
                 planner->values[whole->id].last_host_use == 0;
    for (int i = 0; i < node->input_count && joins; i++) {
        joins = is_picture(node->inputs[i]) && node->inputs[i]->type.dtype == whole->type.dtype;
    }
    return joins;
}

/* A part of a Concat, as some channels of the value whose memory it lies in. */
typedef struct channel_range {
    const sn_value *source;
    int64_t first;
} channel_range;

/* False unless the input is one constant integer. */
static bool read_integer(const sn_node *node, int input, int64_t *number) {
    const sn_value *value = sn_node_input(node, input);
    if (value == NULL || value->data == NULL || sn_type_count(&value->type) != 1) {
        return false;
    }
    *number = sn_load_int(&(sn_tensor){.data = value->data->data, .dtype = value->type.dtype}, 0);
    return true;
}

static bool find_slice_start(const sn_node *slice, int64_t *first) {
    enum {
        STARTS = 1,
        AXES = 3,
        STEPS
    };
    int64_t axis = 0;
    int64_t step = 1;
    if (!read_integer(slice, STARTS, first) || !read_integer(slice, AXES, &axis) ||
        (sn_node_input(slice, STEPS) != NULL && !read_integer(slice, STEPS, &step))) {
        return false;
    }
    *first = *first < 0 ? SN_MAX(*first + slice->inputs[0]->type.dims[1], 0) : *first;
    return step == 1 && (axis == 1 || axis == 1 - PICTURE_RANK);
}

static bool find_split_start(const sn_node *split, const sn_value *part, int64_t *first) {
    bool found =
        sn_node_axis(split, 0, PICTURE_RANK) == 1 && split->output_count <= MOST_SPLIT_OUTPUTS;
    for (int i = 0; found && split->outputs[i] != part; i++) {
        found = is_picture(split->outputs[i]);
        *first += found ? split->outputs[i]->type.dims[1] : 0;
    }
    return found;
}

static channel_range range_of(const sn_value *part) {
    const sn_node *node = part->producer;
    bool is_split = sn_node_is(node, "Split");
    int64_t first = 0;
    if ((is_split || sn_node_is(node, "Slice")) && is_picture(node->inputs[0]) &&
        (is_split ? find_split_start(node, part, &first) : find_slice_start(node, &first))) {
        return (channel_range){node->inputs[0], first};
    }
    return (channel_range){part, 0};
}

/* Moves *next past the inputs of a Concat that make up one source from end to end, and returns that
 * source. Otherwise moves past one input, and returns NULL. */
static const sn_value *take_source(const sn_node *concat, int *next) {
    const sn_value *source = range_of(concat->inputs[*next]).source;
    int64_t covered = 0;
    for (int i = *next; i < concat->input_count; i++) {
        const channel_range range = range_of(concat->inputs[i]);
        if (range.source != source || range.first != covered) {
            break;
        }
        covered += concat->inputs[i]->type.dims[1];
        if (covered == source->type.dims[1]) {
            *next = i + 1;
            return source;
        }
    }
    ++*next;
    return NULL;
}

static bool can_be_written_as_slice(const sn_planner *planner, const sn_value *value) {
    const sn_node *node = value->producer;
    if (node == NULL || node->outputs[0] != value) {
        return false;
    }
    bool has_step = node->op->run != NULL || node->op->emit != NULL;
    return sn_node_is(node, "Concat") ||
           (has_step && sn_writes_slices(planner->program->kernels[node->id]));
}

/* Each part that is not in place takes a launch, and a Concat step takes one for them all. */
static bool needs_one_copy_at_most(const sn_planner *planner, const sn_node *concat) {
    int copies = 0;
    for (int next = 0; next < concat->input_count;) {
        int first = next;
        const sn_value *source = take_source(concat, &next);
        bool stays = source != NULL && planner->values[source->id].whole == NULL &&
                     can_be_written_as_slice(planner, source);
        copies += stays ? 0 : next - first;
    }
    return copies <= 1;
}

/* As in a dense block, a later Concat may have put the parts side by side already. */
static bool adopt_home_of_parts(sn_planner *planner, const sn_node *concat) {
    const channel_range first = range_of(concat->inputs[0]);
    const sn_planned_value *home = &planner->values[first.source->id];
    int64_t channel = home->first_channel + first.first;
    for (int i = 0; i < concat->input_count; i++) {
        const channel_range range = range_of(concat->inputs[i]);
        const sn_planned_value *part = &planner->values[range.source->id];
        if (part->whole == NULL || part->whole != home->whole ||
            part->first_channel + range.first != channel) {
            return false;
        }
        channel += concat->inputs[i]->type.dims[1];
    }
    sn_planned_value *result = &planner->values[concat->outputs[0]->id];
    result->first_channel = home->first_channel + first.first;
    result->whole = home->whole;
    return true;
}

static void give_homes_to_parts(sn_planner *planner, const sn_node *concat) {
    const sn_planned_value *result = &planner->values[concat->outputs[0]->id];
    int64_t channel = result->first_channel;
    for (int next = 0; next < concat->input_count;) {
        int first = next;
        const sn_value *source = take_source(concat, &next);
        if (source != NULL && planner->values[source->id].whole == NULL) {
            planner->values[source->id].whole = result->whole;
            planner->values[source->id].first_channel = channel;
        }
        for (int i = first; i < next; i++) {
            channel += concat->inputs[i]->type.dims[1];
        }
    }
}

/* True if any value has a home. */
static bool give_homes(sn_planner *planner) {
    bool found = false;
    for (const sn_node *node = planner->program->model->main->last; node; node = node->previous) {
        if (!joins_channels(planner, node)) {
            continue;
        }
        sn_planned_value *result = &planner->values[node->outputs[0]->id];
        if (result->whole == NULL && !adopt_home_of_parts(planner, node) &&
            needs_one_copy_at_most(planner, node)) {
            result->whole = node->outputs[0];
        }
        if (result->whole != NULL) {
            give_homes_to_parts(planner, node);
            found = true;
        }
    }
    return found;
}

/* ---- The peak of memory on the nominal request ---- */

typedef struct lifetime {
    uint32_t owner; /* the value whose memory this one lies in */
    int32_t first;  /* for an owner: the positions of nodes; else 0 */
    int32_t last;
    const sn_node *writer; /* the node at `first` */
} lifetime;

typedef struct memory_estimate {
    sn_planner *planner;
    const sn_model *model;
    int64_t *sizes;
    lifetime *lifetimes; /* by value id */
    double *changes;     /* of the live bytes, by position */
    int32_t end;         /* the position after the last node */
    int32_t peak_position;
} memory_estimate;

static void note_lifetime(memory_estimate *self, const sn_value *value, bool with_homes) {
    const sn_node *node = value->producer;
    const sn_planned_value *facts = &self->planner->values[value->id];
    uint32_t owner = value->id;
    if (node->op->view != NULL || (node->op->flags & SN_OP_RESHAPES)) {
        const sn_value *source = node->inputs[0];
        owner = source->producer != NULL ? self->lifetimes[source->id].owner : source->id;
    } else if (with_homes && facts->whole != NULL &&
               can_be_written_as_slice(self->planner, value)) {
        owner = facts->whole->id;
    }
    self->lifetimes[value->id].owner = owner;
    int32_t position = self->planner->nodes[node->id].position;
    int32_t last = value->output_uses > 0 ? self->end : SN_MAX(facts->last_use, position);
    lifetime *memory = &self->lifetimes[owner];
    if (memory->writer == NULL) {
        memory->writer = node;
        memory->first = position;
    }
    memory->last = SN_MAX(memory->last, last);
}

/* True if an elementwise node writes this owner first, and can do so over an input that dies. */
static bool overwrites(const memory_estimate *self, const sn_value *owner) {
    const lifetime *memory = &self->lifetimes[owner->id];
    const sn_node *node = memory->writer;
    for (int i = 0; i < node->input_count && node->op->emit != NULL; i++) {
        if (node->inputs[i] == NULL || node->inputs[i]->producer == NULL) {
            continue;
        }
        const sn_value *input =
            self->model->values.items[self->lifetimes[node->inputs[i]->id].owner];
        if (self->lifetimes[input->id].last == memory->first &&
            sn_nominal_bytes(input, self->sizes) == sn_nominal_bytes(owner, self->sizes)) {
            return true;
        }
    }
    return false;
}

static double estimate_peak(memory_estimate *self, bool with_homes) {
    const sn_model *model = self->model;
    memset(self->lifetimes, 0, model->values.count * sizeof *self->lifetimes);
    memset(self->changes, 0, ((size_t)self->end + 2) * sizeof *self->changes);
    SN_FOR_EACH_NODE (node, model->main) {
        for (int i = 0; i < node->output_count; i++) {
            note_lifetime(self, node->outputs[i], with_homes);
        }
    }
    for (size_t id = 0; id < model->values.count; id++) {
        const sn_value *value = model->values.items[id];
        const lifetime *memory = &self->lifetimes[id];
        if (memory->writer != NULL && value->producer != NULL && !value->on_host) {
            double bytes = sn_nominal_bytes(value, self->sizes);
            self->changes[memory->first + overwrites(self, value)] += bytes;
            self->changes[memory->last + 1] -= bytes;
        }
    }
    double live = 0;
    double peak = 0;
    for (int32_t position = 1; position < self->end; position++) {
        live += self->changes[position];
        self->peak_position = live > peak ? position : self->peak_position;
        peak = SN_MAX(peak, live);
    }
    return peak;
}

/* Of the wholes that are alive at the latest estimate's peak; NULL if there is none. */
static const sn_value *largest_whole_at_peak(const memory_estimate *self) {
    const sn_value *largest = NULL;
    for (size_t id = 0; id < self->model->values.count; id++) {
        const sn_value *value = self->model->values.items[id];
        const lifetime *memory = &self->lifetimes[id];
        if (self->planner->values[id].whole == value && memory->first <= self->peak_position &&
            self->peak_position <= memory->last &&
            (largest == NULL ||
             sn_nominal_bytes(value, self->sizes) > sn_nominal_bytes(largest, self->sizes))) {
            largest = value;
        }
    }
    return largest;
}

/* With NULL, gives up all wholes. */
static void give_up(memory_estimate *self, const sn_value *whole) {
    for (size_t id = 0; id < self->model->values.count; id++) {
        sn_planned_value *facts = &self->planner->values[id];
        facts->whole = whole == NULL || facts->whole == whole ? NULL : facts->whole;
    }
}

static snug_status keep_peak_down(memory_estimate *self) {
    if (self->lifetimes == NULL || self->changes == NULL) {
        return sn_fail_host_memory();
    }
    SN_TRY(sn_nominal_sizes(self->model, &self->sizes));
    double limit = estimate_peak(self, false);
    for (int retry = 0; retry <= MOST_RETRIES && estimate_peak(self, true) > limit; retry++) {
        give_up(self, retry < MOST_RETRIES ? largest_whole_at_peak(self) : NULL);
    }
    return SNUG_OK;
}

snug_status sn_find_concat_homes(sn_planner *planner) {
    if (!give_homes(planner)) {
        return SNUG_OK;
    }
    const sn_model *model = planner->program->model;
    memory_estimate self = {
        .planner = planner,
        .model = model,
        .end = planner->nodes[model->main->last->id].position + 1,
        .lifetimes = sn_alloc(model->values.count, sizeof(lifetime)),
        .changes = sn_alloc(model->nodes.count + 3, sizeof(double)),
    };
    snug_status status = keep_peak_down(&self);
    sn_free(self.sizes);
    sn_free(self.lifetimes);
    sn_free(self.changes);
    return status;
}
