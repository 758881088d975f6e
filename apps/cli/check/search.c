/* Fusion hides inner values, so the search loads both precisions with some of them as extra
 * outputs: a window at a time, in running order, until one parts.
 *
 * An exposed value is rounded where the fused engine may never have stored it, so a suspect can be
 * innocent. Hence each is kept in fp32 and the fused engine is tried again. Suspects gather until
 * that agrees, and then those that it does not need are let go. */
#include "check/search.h"

#include <string.h>

#include "support/failure.h"
#include "support/memory.h"
#include "support/tensor.h"

#define LARGEST_FLOAT16 65504.0
#define MOST_SUSPECTS 8
#define UNBOUNDED_SHARE 64 /* of a window, for a value whose size has no bound */

typedef struct suspect {
    size_t value;
    difference found;
    text_list nodes; /* its own, then those that its overflow reaches */
    bool is_cleared;
} suspect;

typedef struct search {
    const trial *setting;
    findings *result;
    model reference; /* fp32, as fused, with its outputs */
    model pair[2];   /* the engines of the moment */
    uint64_t *bytes; /* of each value */
    const char **names;
    suspect suspects[MOST_SUSPECTS];
    size_t suspect_count;
} search;

static void append_once(text_list *list, const char *name) {
    for (size_t i = 0; i < list->count; i++) {
        if (strcmp(list->items[i], name) == 0) {
            return;
        }
    }
    list->items[list->count++] = name;
}

/* The user's own, then the suspects'. */
static text_list list_pins(const search *self) {
    const snug_engine_options *wishes = &self->setting->wishes;
    size_t most = wishes->fp32_node_count + self->setting->survey->value_count;
    text_list pins = {.items = keep(allocate(most, sizeof *pins.items))};
    for (size_t i = 0; i < wishes->fp32_node_count; i++) {
        append_once(&pins, wishes->fp32_nodes[i]);
    }
    for (const suspect *at = self->suspects; at < self->suspects + self->suspect_count; at++) {
        for (size_t i = 0; !at->is_cleared && i < at->nodes.count; i++) {
            append_once(&pins, at->nodes.items[i]);
        }
    }
    return pins;
}

/* Exposes the values from `first` up to `end`. */
static bool load_variant(search *self, model *into, bool in_fp32, size_t first, size_t end) {
    snug_engine_options wishes = self->setting->wishes;
    text_list pins = list_pins(self);
    wishes.precision = in_fp32 ? SNUG_PRECISION_FP32 : self->setting->loaded->info.precision;
    wishes.fp32_nodes = pins.items;
    wishes.fp32_node_count = pins.count;
    wishes.extra_outputs = self->names + first;
    wishes.extra_output_count = end - first;
    self->result->builds++;
    return load_engine(into, &wishes);
}

static bool run_variant(search *self, model *into, bool in_fp32, size_t first, size_t end) {
    TRY(load_variant(self, into, in_fp32, first, end));
    for (size_t i = 0; i < into->info.input_count; i++) {
        TRY(accepted(snug_context_set_input(into->context, into->inputs[i].name,
                                            &self->setting->inputs[i])));
    }
    return accepted(snug_context_run(into->context));
}

static bool compare_output(const search *self, const model *fp32, const model *other, size_t index,
                           difference *found) {
    snug_tensor expected;
    snug_tensor actual;
    TRY(accepted(snug_context_output(fp32->context, index, &expected)));
    TRY(accepted(snug_context_output(other->context, index, &actual)));
    *found = compare_tensors(&expected, &actual, self->setting->tolerance);
    return true;
}

/* `each` may be NULL. */
static bool compare_outputs(const search *self, const model *other, difference *each,
                            verdict *worst) {
    *worst = AGREES;
    for (size_t i = 0; i < other->info.output_count; i++) {
        difference found;
        TRY(compare_output(self, &self->reference, other, i, &found));
        *worst = found.found > *worst ? found.found : *worst;
        if (each != NULL) {
            each[i] = found;
        }
    }
    return true;
}

static bool try_pins(search *self, verdict *worst) {
    return run_variant(self, &self->pair[1], false, 0, 0) &&
           compare_outputs(self, &self->pair[1], NULL, worst);
}

/* A value that the model gives anyway is among its first outputs. */
static size_t find_output(const model *loaded, const char *name) {
    size_t index = 0;
    while (strcmp(loaded->outputs[index].name, name) != 0) {
        index++;
    }
    return index;
}

/* Asks an engine that exposes everything and never runs. */
static bool measure_values(search *self) {
    const trial *setting = self->setting;
    size_t count = setting->survey->value_count;
    model *all = &self->pair[0];
    self->bytes = keep(allocate(count, sizeof *self->bytes));
    TRY(load_variant(self, all, true, 0, count));
    for (size_t i = 0; i < count; i++) {
        snug_tensor bound = {.dtype = setting->survey->values[i].dtype};
        TRY(accepted(snug_engine_output_bound(all->engine, setting->asked.shapes,
                                              all->info.input_count,
                                              find_output(all, self->names[i]), &bound.shape)));
        bool is_bounded = bound.shape.rank >= 0;
        for (int axis = 0; axis < bound.shape.rank; axis++) {
            is_bounded = is_bounded && bound.shape.dims[axis] >= 0;
        }
        size_t bytes = 0;
        is_bounded = is_bounded && measure_tensor(&bound, &bytes);
        self->bytes[i] = is_bounded ? bytes : setting->window / UNBOUNDED_SHARE;
    }
    return true;
}

static size_t window_end(const search *self, size_t first) {
    size_t end = first + 1;
    uint64_t held = self->bytes[first];
    while (end < self->setting->survey->value_count && held <= self->setting->window &&
           self->bytes[end] <= self->setting->window - held) {
        held += self->bytes[end++];
    }
    return end;
}

static bool compare_value(const search *self, size_t value, difference *found) {
    size_t index = find_output(&self->pair[0], self->names[value]);
    return compare_output(self, &self->pair[0], &self->pair[1], index, found);
}

/* A value beyond fp16's range would overflow again in each node that reads it. */
static bool list_nodes(const search *self, size_t end, suspect *found) {
    const snug_survey *survey = self->setting->survey;
    bool *is_large = keep(allocate(survey->value_count, sizeof *is_large));
    found->nodes.items = keep(allocate(survey->value_count, sizeof(const char *)));
    bool spreads = self->setting->loaded->info.precision == SNUG_PRECISION_FP16;
    for (size_t i = found->value; i < survey->value_count; i++) {
        const snug_value *value = &survey->values[i];
        bool is_reached = i == found->value;
        for (size_t k = 0; k < value->source_count; k++) {
            is_reached = is_reached || is_large[value->sources[k]];
        }
        difference own = {0};
        TRY(!is_reached || i >= end || compare_value(self, i, &own));
        is_large[i] = spreads && is_real(value->dtype) && own.largest > LARGEST_FLOAT16;
        if (is_reached) {
            append_once(&found->nodes, value->node);
        }
    }
    return true;
}

/* Looks from the value `first` on. An overflow at the outputs is traced past any lesser parting. */
static bool find_suspect(search *self, size_t first, verdict worst, suspect *found) {
    verdict least = worst == PARTS_BY_OVERFLOW ? PARTS_BY_OVERFLOW : PARTS_BY_ERROR;
    *found = (suspect){.value = first};
    while (found->value < self->setting->survey->value_count) {
        size_t end = window_end(self, found->value);
        unload_engine(&self->pair[1]);
        TRY(run_variant(self, &self->pair[0], true, found->value, end));
        TRY(run_variant(self, &self->pair[1], false, found->value, end));
        for (; found->value < end; found->value++) {
            TRY(compare_value(self, found->value, &found->found));
            if (found->found.found >= least) {
                return list_nodes(self, end, found);
            }
        }
    }
    found->found.found = AGREES;
    return true;
}

/* No node's precision mends a choice, which any error may tip. */
static bool gather_suspects(search *self, verdict *worst) {
    for (size_t first = 0; *worst != AGREES && self->suspect_count < MOST_SUSPECTS;) {
        suspect found;
        TRY(find_suspect(self, first, *worst, &found));
        if (found.found.found == AGREES) {
            break;
        }
        self->suspects[self->suspect_count++] = found;
        if (found.found.found == PARTS_BY_CHOICE) {
            break;
        }
        verdict before = *worst;
        TRY(try_pins(self, worst));
        first = before == PARTS_BY_OVERFLOW && *worst != before ? 0 : found.value + 1;
    }
    return true;
}

/* The last suspect is needed, since the outputs parted without it. */
static bool clear_innocent(search *self) {
    for (size_t i = 0; i + 1 < self->suspect_count; i++) {
        verdict worst;
        self->suspects[i].is_cleared = true;
        TRY(try_pins(self, &worst));
        self->suspects[i].is_cleared = worst == AGREES;
    }
    return true;
}

static bool investigate(search *self) {
    findings *result = self->result;
    const model *loaded = self->setting->loaded;
    result->outputs = keep(allocate(loaded->info.output_count, sizeof *result->outputs));
    TRY(run_variant(self, &self->reference, true, 0, 0));
    TRY(compare_outputs(self, loaded, result->outputs, &result->worst));
    verdict worst = result->worst;
    TRY(worst == AGREES || (measure_values(self) && gather_suspects(self, &worst)));
    if (worst == AGREES && self->suspect_count > 0) {
        TRY(clear_innocent(self));
        result->pins = list_pins(self);
    }
    for (size_t i = self->suspect_count; i-- > 0;) {
        if (!self->suspects[i].is_cleared) {
            result->first = &self->setting->survey->values[self->suspects[i].value];
            result->at_first = self->suspects[i].found;
        }
    }
    return true;
}

bool compare_precisions(const trial *setting, findings *result) {
    *result = (findings){.builds = 1};
    model blank = *setting->loaded;
    blank.engine = NULL;
    blank.context = NULL;
    search self = {
        .setting = setting, .result = result, .reference = blank, .pair = {blank, blank}};
    self.names = keep(allocate(setting->survey->value_count, sizeof *self.names));
    for (size_t i = 0; i < setting->survey->value_count; i++) {
        self.names[i] = setting->survey->values[i].name;
    }
    bool done = investigate(&self);
    unload_engine(&self.reference);
    unload_engine(&self.pair[0]);
    unload_engine(&self.pair[1]);
    return done;
}
