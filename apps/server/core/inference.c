/* Has a request read, run and written, and books the time that each took. */
#include "core/inference.h"

#include "core/classes.h"
#include "core/pictures.h"
#include "core/steps.h"
#include "support/clock.h"

static bool fetch_output(const infer_request *request, request_output *output) {
    output->tensor.dtype = output->source->dtype;
    if (output->source->is_derived) {
        return fetch_picture_output(request, output);
    }
    output->bytes =
        member_output(&request->work.member, output->source->index, &output->tensor.shape);
    return true;
}

static bool run_model(model_host *host, model_version *version, infer_request *request) {
    admit_job(&version->queue, &request->work);
    TRY(decode_pictures(&host->decoders, request) && check_request(request) &&
        schedule(&version->queue, &request->work));
    for (request_output *output = request->outputs;
         output < request->outputs + request->output_count; output++) {
        TRY(fetch_output(request, output) || reject_in("output", output->source->name));
    }
    return true;
}

static bool run_ensemble(registry *models, const served_model *served, const model_version *version,
                         infer_request *request) {
    TRY(check_request(request) && run_steps(models, &served->config.steps, request));
    count_run(version->queue.counters, request->work.counted_rows, request->work.phase_ns);
    return true;
}

static bool run_request(registry *models, const served_model *served, model_version *version,
                        infer_request *request) {
    TRY(is_ensemble(served) ? run_ensemble(models, served, version, request)
                            : run_model(&models->host, version, request));
    for (request_output *output = request->outputs;
         output < request->outputs + request->output_count; output++) {
        const port *source = output->source;
        TRY(source->reshape.rank < 0 ||
            convert_shape(&source->reshape, &source->shape, &output->tensor.shape) ||
            reject_in("output", source->name));
    }
    return true;
}

static void count_request(statistics *counters, job *work, int64_t start, bool succeeded) {
    int64_t end = now_ns();
    if (succeeded) {
        work->phase_ns[PHASE_OUTPUT] += end - work->member.times.ran;
        count_success(counters, work->counted_rows, end - start, work->phase_ns);
    } else {
        count_failure(counters, end - start);
    }
}

bool run_inner_request(registry *models, const served_model *served, model_version *version,
                       infer_request *request) {
    int64_t start = now_ns();
    bool done = run_request(models, served, version, request);
    drop_inputs(request);
    count_request(version->queue.counters, &request->work, start, done);
    return done;
}

/* ---- For a client ---- */

static bool stays_on_gpu(const request_output *output) {
    return is_on_gpu(&output->region) && output->classes == 0;
}

/* Gives an output the form and the place that the client asked for. */
static bool deliver_output(const infer_request *request, request_output *output) {
    TRY(stays_on_gpu(output) || bring_to_host(&output->bytes, &output->owned));
    TRY(output->classes == 0 || rank_classes(output, request->form->max_batch_size > 0));
    return output->region.owner == NULL || write_region(&output->region, output->bytes);
}

static bool run_and_deliver(registry *models, const served_model *served, model_version *version,
                            infer_request *request) {
    request->work.member.stays_on_device = request->output_count > 0;
    for (size_t i = 0; i < request->output_count; i++) {
        request->work.member.stays_on_device &= stays_on_gpu(&request->outputs[i]);
    }
    TRY(run_request(models, served, version, request));
    for (size_t i = 0; i < request->input_count; i++) {
        TRY(check_region(&request->inputs[i].region));
    }
    for (request_output *output = request->outputs;
         output < request->outputs + request->output_count; output++) {
        TRY(deliver_output(request, output) || reject_in("output", output->source->name));
    }
    return true;
}

bool serve_inference(registry *models, const char *name, const char *version,
                     const transport *carrier, void *user, infer_request **request) {
    served_model *served;
    model_version *chosen;
    *request = NULL;
    TRY(acquire_model(models, name, version, &served, &chosen));
    int64_t start = now_ns();
    *request = open_request(&chosen->form);
    bool done = *request != NULL;
    if (done) {
        (*request)->regions = &models->host.regions;
        done = carrier->read(user, *request) && run_and_deliver(models, served, chosen, *request);
        drop_inputs(*request);
        done = done && carrier->write(user, served->name, chosen->number, *request);
        count_request(chosen->queue.counters, &(*request)->work, start, done);
    }
    release_model(served);
    return done;
}
