/* Makes a request of each step, and passes tensors from one to the next. */
#include "core/steps.h"

#include <stdlib.h>
#include <string.h>

#include "core/inference.h"
#include "support/clock.h"

/* DALI's clients send a file as a row of UINT8, and an ensemble may pass that on to a picture. */
static bool is_file_rows(const port *input, snug_dtype dtype, int rank) {
    return input->picture != NULL && dtype == SNUG_UINT8 && rank >= 1 && rank <= 2 &&
           rank != input->shape.rank;
}

/* ---- At load ---- */

static bool check_no_return(registry *models, const served_model *inner, const char *name,
                            int depth) {
    const ensemble *steps = &inner->config.steps;
    TRY(steps->step_count == 0 || depth < MAX_ENSEMBLE_DEPTH ||
        reject("ensembles are nested more than %d deep", MAX_ENSEMBLE_DEPTH));
    for (size_t i = 0; i < steps->step_count; i++) {
        const char *model = steps->steps[i].model;
        TRY(strcmp(model, name) != 0 ||
            reject("the ensembles have a cycle: '%s' is a step of '%s'", name, inner->name));
        bool is_repeated = false;
        for (size_t j = 0; j < i; j++) {
            is_repeated |= strcmp(steps->steps[j].model, model) == 0;
        }
        served_model *next;
        model_version *version;
        if (!is_repeated && acquire_model(models, model, NULL, &next, &version)) {
            bool is_clear = check_no_return(models, next, name, depth + 1);
            release_model(next);
            TRY(is_clear);
        }
    }
    return true;
}

static bool maps_port(const step_links *links, const char *name) {
    for (size_t i = 0; i < links->count; i++) {
        if (strcmp(links->items[i].port, name) == 0) {
            return true;
        }
    }
    return false;
}

/* `types` has each tensor's, as far as it is known yet. */
static bool check_ports(const ensemble *steps, const ensemble_step *step, const signature *form,
                        snug_dtype *types) {
    for (const step_link *link = step->inputs.items; link < step->inputs.items + step->inputs.count;
         link++) {
        const port *input = port_named(&form->inputs, link->port);
        TRY(input != NULL || reject("the model has no input '%s'", link->port));
        snug_dtype type = types[link->tensor];
        bool may_be_file = input->picture != NULL && (type == DTYPE_BYTES || type == SNUG_UINT8);
        TRY(type == input->dtype || may_be_file ||
            reject("tensor '%s' is %s, but input '%s' takes %s%s", steps->tensors[link->tensor],
                   datatype_name(type), link->port, datatype_name(input->dtype),
                   type == DTYPE_BYTES ? ": give that model a picture: parameter" : ""));
    }
    for (size_t i = 0; i < form->inputs.count; i++) {
        TRY(form->inputs.items[i].has_default ||
            maps_port(&step->inputs, form->inputs.items[i].name) ||
            reject("its input_map lacks input '%s'", form->inputs.items[i].name));
    }
    for (const step_link *link = step->outputs.items;
         link < step->outputs.items + step->outputs.count; link++) {
        const port *output = output_named(form, link->port);
        TRY(output != NULL || reject("the model has no output '%s'", link->port));
        types[link->tensor] = output->dtype;
    }
    return true;
}

static bool check_step(registry *models, const ensemble *steps, const ensemble_step *step,
                       snug_dtype *types) {
    served_model *member;
    model_version *version;
    TRY(acquire_model(models, step->model, version_of_step(step), &member, &version));
    bool valid = check_ports(steps, step, &version->form, types);
    release_model(member);
    return valid;
}

static bool check_types(registry *models, const served_model *served, snug_dtype *types) {
    const ensemble *steps = &served->config.steps;
    const signature *form = &served->versions->form;
    for (size_t i = 0; i < form->inputs.count; i++) {
        types[i] = form->inputs.items[i].dtype;
    }
    for (const ensemble_step *step = steps->steps; step < steps->steps + steps->step_count;
         step++) {
        TRY(check_step(models, steps, step, types) ||
            reject("step '%s': %s", step->model, latest_problem()->cause));
    }
    for (const port *output = form->outputs.items;
         output < form->outputs.items + form->outputs.count; output++) {
        TRY(types[output->index] == output->dtype ||
            reject("output '%s' is %s, but its step gives %s", output->name,
                   datatype_name(output->dtype), datatype_name(types[output->index])));
    }
    return true;
}

bool check_steps(registry *models, const served_model *served) {
    snug_dtype *types = calloc(served->config.steps.tensor_count + 1, sizeof *types);
    bool valid = obtained(types) && check_no_return(models, served, served->name, 0) &&
                 check_types(models, served, types);
    free(types);
    return valid;
}

/* ---- For a request ---- */

/* One of the ensemble's tensors. */
typedef struct step_tensor {
    snug_tensor tensor; /* the type and shape */
    piece bytes;
    size_t readers; /* steps that have yet to read it */
    bool is_wanted; /* as an output */
} step_tensor;

typedef struct ensemble_run {
    registry *models;
    const ensemble *steps;
    infer_request *request; /* keeps the steps' requests, in which the tensors lie */
    step_tensor *tensors;
} ensemble_run;

static bool is_needed(const step_tensor *tensor) {
    return tensor->is_wanted || tensor->readers > 0;
}

static bool has_needed_output(const ensemble_run *run, const ensemble_step *step) {
    for (size_t i = 0; i < step->outputs.count; i++) {
        if (is_needed(&run->tensors[step->outputs.items[i].tensor])) {
            return true;
        }
    }
    return false;
}

static void count_readers(const ensemble_run *run) {
    for (size_t i = 0; i < run->request->output_count; i++) {
        run->tensors[run->request->outputs[i].source->index].is_wanted = true;
    }
    for (size_t i = run->steps->step_count; i-- > 0;) {
        const ensemble_step *step = &run->steps->steps[i];
        for (size_t j = 0; j < step->inputs.count && has_needed_output(run, step); j++) {
            run->tensors[step->inputs.items[j].tensor].readers++;
        }
    }
}

static bool pass_input(const step_tensor *source, request_input *input) {
    const snug_tensor *tensor = &source->tensor;
    input->bytes = source->bytes;
    if (is_file_rows(input->source, tensor->dtype, tensor->shape.rank)) {
        input->tensor = *tensor;
        input->holds_files = true;
        return true;
    }
    return set_input_type(input, datatype_name(tensor->dtype)) &&
           set_input_shape(input, &tensor->shape);
}

static bool fill_request(const ensemble_run *run, const ensemble_step *step, infer_request *inner) {
    const job *outer = &run->request->work;
    inner->depth = run->request->depth + 1;
    inner->work.from = outer->from;
    inner->work.priority = outer->priority;
    inner->work.latest = outer->latest;
    /* What a step has waited is missing from the timeout of those after it. */
    int64_t left = outer->timeout_ns - outer->phase_ns[PHASE_QUEUE];
    inner->work.timeout_ns = outer->timeout_ns == 0 ? 0 : left > 0 ? left : 1;
    inner->work.member.stays_on_device = outer->member.stays_on_device;
    for (const step_link *link = step->inputs.items; link < step->inputs.items + step->inputs.count;
         link++) {
        request_input *input;
        TRY(find_request_input(inner, link->port, &input) &&
            (pass_input(&run->tensors[link->tensor], input) || reject_in("input", link->port)));
    }
    for (const step_link *link = step->outputs.items;
         link < step->outputs.items + step->outputs.count; link++) {
        request_output *output;
        TRY(!is_needed(&run->tensors[link->tensor]) || want_output(inner, link->port, &output));
        inner->work.member.stays_on_device |= run->tensors[link->tensor].readers > 0;
    }
    return true;
}

static void take_results(const ensemble_run *run, const ensemble_step *step,
                         const infer_request *inner) {
    const request_output *output = inner->outputs;
    for (size_t i = 0; i < step->outputs.count; i++) {
        step_tensor *tensor = &run->tensors[step->outputs.items[i].tensor];
        if (is_needed(tensor)) {
            tensor->tensor = output->tensor;
            tensor->bytes = output++->bytes;
        }
    }
    for (size_t i = 0; i < step->inputs.count; i++) {
        run->tensors[step->inputs.items[i].tensor].readers--;
    }
    for (int i = 0; i < PHASE_COUNT; i++) {
        run->request->work.phase_ns[i] += inner->work.phase_ns[i];
    }
}

static bool run_step(const ensemble_run *run, const ensemble_step *step, infer_request **inner) {
    served_model *member;
    model_version *version;
    TRY(acquire_model(run->models, step->model, version_of_step(step), &member, &version));
    *inner = open_request(&version->form);
    bool done = *inner != NULL && fill_request(run, step, *inner) &&
                run_inner_request(run->models, member, version, *inner);
    if (done) {
        take_results(run, step, *inner);
    }
    release_model(member);
    return done;
}

static void release_spent_steps(const ensemble_run *run) {
    for (size_t i = 0; i < run->steps->step_count; i++) {
        if (!has_needed_output(run, &run->steps->steps[i])) {
            release_request(run->request->inner[i]);
            run->request->inner[i] = NULL;
        }
    }
}

static bool run_all(const ensemble_run *run) {
    infer_request *request = run->request;
    for (size_t i = 0; i < request->input_count; i++) {
        run->tensors[i].tensor.dtype = request->inputs[i].tensor.dtype;
        run->tensors[i].tensor.shape = request->bound[i].shape;
        run->tensors[i].bytes = request->inputs[i].bytes;
    }
    count_readers(run);
    for (size_t i = 0; i < run->steps->step_count; i++) {
        const ensemble_step *step = &run->steps->steps[i];
        TRY(!has_needed_output(run, step) || run_step(run, step, &request->inner[i]) ||
            reject_in("step", step->model));
        release_spent_steps(run);
    }
    for (request_output *output = request->outputs;
         output < request->outputs + request->output_count; output++) {
        const step_tensor *made = &run->tensors[output->source->index];
        TRY(made->tensor.dtype == output->source->dtype ||
            reject("a step now gives output '%s' another type: load the ensemble again",
                   output->source->name));
        output->tensor = made->tensor;
        output->bytes = made->bytes;
    }
    request->work.member.times.ran = now_ns();
    return true;
}

bool run_steps(registry *models, const ensemble *steps, infer_request *request) {
    TRY(request->depth < MAX_ENSEMBLE_DEPTH ||
        reject("ensembles are nested more than %d deep", MAX_ENSEMBLE_DEPTH));
    TRY(obtained(request->inner = calloc(steps->step_count, sizeof *request->inner)));
    request->inner_count = steps->step_count;
    ensemble_run run = {models, steps, request, calloc(steps->tensor_count, sizeof *run.tensors)};
    bool done = obtained(run.tensors) && run_all(&run);
    free(run.tensors);
    return done;
}
