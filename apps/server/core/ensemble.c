/* Reads an ensemble's steps, numbers its tensors and puts the steps in an order that can run. */
#include "core/ensemble.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/unicode.h"

#define MAX_STEPS 256
#define MAX_TENSORS 4096

/* The count if there is none. */
static size_t find_tensor(const ensemble *self, const char *name) {
    size_t index = 0;
    while (index < self->tensor_count && strcmp(self->tensors[index], name) != 0) {
        index++;
    }
    return index;
}

static bool number_tensor(ensemble *self, const char *name, size_t *index) {
    *index = find_tensor(self, name);
    if (*index == self->tensor_count) {
        TRY(*index < MAX_TENSORS || reject("the ensemble has over %d tensors", MAX_TENSORS));
        self->tensors[self->tensor_count++] = name;
    }
    return true;
}

static bool read_links(const field *step, const char *name, ensemble *self, step_links *links) {
    field_map map;
    bool valid = get_map(step, name, &map) &&
                 obtained(links->items = calloc(map.count + 1, sizeof *links->items));
    for (size_t i = 0; valid && i < map.count; i++) {
        step_link *link = &links->items[links->count++];
        link->port = map.items[i].key;
        valid = as_scalar(map.items[i].value) &&
                number_tensor(self, map.items[i].value->text, &link->tensor);
    }
    free(map.items);
    return valid;
}

static bool read_step(const field *message, ensemble *self, ensemble_step *step) {
    TRY(as_message(message) && get_text(message, "model_name", &step->model));
    TRY(step->model != NULL || reject_at(message->line, "%s", "a step has no model_name"));
    const field *given = next_field(message, "model_version", NULL);
    int64_t version = -1;
    TRY(given == NULL || as_integer(given, -1, INT64_MAX, &version));
    if (version >= 0) {
        snprintf(step->version, sizeof step->version, "%lld", (long long)version);
    }
    return read_links(message, "input_map", self, &step->inputs) &&
           read_links(message, "output_map", self, &step->outputs);
}

static bool mark_outputs(const ensemble *self, const ensemble_step *step, bool *is_made) {
    for (size_t i = 0; i < step->outputs.count; i++) {
        size_t tensor = step->outputs.items[i].tensor;
        TRY(!is_made[tensor] ||
            reject("the ensemble's tensor '%s' has more than one source", self->tensors[tensor]));
        is_made[tensor] = true;
    }
    return true;
}

/* An input of the step that is not made yet, or NULL. */
static const step_link *find_missing(const ensemble_step *step, const bool *is_made) {
    for (size_t i = 0; i < step->inputs.count; i++) {
        if (!is_made[step->inputs.items[i].tensor]) {
            return &step->inputs.items[i];
        }
    }
    return NULL;
}

/* None of the steps from `first` on can run. */
static bool explain_deadlock(const ensemble *self, size_t first, bool *is_made) {
    const ensemble_step *end = self->steps + self->step_count;
    for (const ensemble_step *step = self->steps + first; step < end; step++) {
        TRY(mark_outputs(self, step, is_made));
    }
    buffer names = {0};
    for (const ensemble_step *step = self->steps + first; step < end; step++) {
        const step_link *missing = find_missing(step, is_made);
        if (missing != NULL) {
            buffer_release(&names);
            return reject("step '%s' reads the tensor '%s', which is no input of the ensemble and "
                          "no output of a step",
                          step->model, self->tensors[missing->tensor]);
        }
        buffer_print(&names, "%s'%s'", names.size > 0 ? ", " : "", step->model);
    }
    record_problem(PROBLEM_INVALID, "the ensemble has a cycle, for which these steps wait: %s",
                   buffer_text(&names));
    buffer_release(&names);
    return false;
}

static bool order_steps(const model_config *config, ensemble *self) {
    bool is_made[MAX_TENSORS] = {0};
    memset(is_made, true, config->inputs.count);
    for (size_t done = 0; done < self->step_count; done++) {
        size_t next = done;
        while (next < self->step_count && find_missing(&self->steps[next], is_made) != NULL) {
            next++;
        }
        TRY(next < self->step_count || explain_deadlock(self, done, is_made));
        ensemble_step ready = self->steps[next];
        memmove(&self->steps[done + 1], &self->steps[done], (next - done) * sizeof ready);
        self->steps[done] = ready;
        TRY(mark_outputs(self, &ready, is_made));
    }
    for (const port_config *output = config->outputs.items;
         output < config->outputs.items + config->outputs.count; output++) {
        size_t tensor = find_tensor(self, output->name);
        TRY((tensor >= config->inputs.count && tensor < self->tensor_count) ||
            reject("no step makes the ensemble's output '%s'", output->name));
    }
    return true;
}

bool read_ensemble(const model_config *config, ensemble *result) {
    *result = (ensemble){0};
    field *scheduling;
    TRY(get_message(&config->tree, "ensemble_scheduling", &scheduling));
    if (scheduling == NULL) {
        return true;
    }
    size_t count = count_fields(scheduling, "step");
    TRY((count >= 1 && count <= MAX_STEPS) ||
        reject_at(scheduling->line, "an ensemble needs 1 to %d steps", MAX_STEPS));
    TRY(config->outputs.count > 0 || reject("an ensemble must list its inputs and outputs"));
    result->steps = calloc(count, sizeof *result->steps);
    result->tensors = calloc(MAX_TENSORS, sizeof *result->tensors);
    TRY(obtained(result->steps) && obtained(result->tensors));
    for (size_t i = 0, index; i < config->inputs.count; i++) {
        TRY(number_tensor(result, config->inputs.items[i].name, &index));
    }
    FOR_FIELDS (message, scheduling, "step") {
        TRY(read_step(message, result, &result->steps[result->step_count++]));
    }
    return order_steps(config, result);
}

void release_ensemble(ensemble *target) {
    for (size_t i = 0; i < target->step_count; i++) {
        free(target->steps[i].inputs.items);
        free(target->steps[i].outputs.items);
    }
    free(target->steps);
    free(target->tensors);
}

static bool make_ports(const port_configs *given, const ensemble *steps, bool has_batch,
                       ports *list) {
    TRY(obtained(list->items = calloc(given->count + 1, sizeof *list->items)));
    for (const port_config *item = given->items; item < given->items + given->count; item++) {
        port *added = &list->items[list->count++];
        *added = (port){.name = public_name(item->name),
                        .index = find_tensor(steps, item->name),
                        .dtype = item->dtype,
                        .shape = item->dims,
                        .reshape = item->reshape,
                        .format = item->format,
                        .label_filename = item->label_filename};
        TRY(added->name != NULL);
        TRY(item->dtype != SNUG_DTYPE_NONE || reject("'%s' needs a data_type", item->name));
        TRY(item->reshape.rank < 0 || check_reshape(&item->dims, &item->reshape));
        TRY(!has_batch || (add_batch_axis(&added->shape) && add_batch_axis(&added->reshape)));
    }
    return true;
}

bool make_ensemble_signature(const model_config *config, const ensemble *steps, signature *made) {
    bool has_batch = config->max_batch_size > 0;
    *made = (signature){.max_batch_size = has_batch ? config->max_batch_size : 0,
                        .limits_batch = has_batch};
    return make_ports(&config->inputs, steps, has_batch, &made->inputs) &&
           make_ports(&config->outputs, steps, has_batch, &made->outputs);
}
