/* A model loaded as the command line asks, and the requests that it names. */
#ifndef SNUG_CLI_MODEL_H
#define SNUG_CLI_MODEL_H

#include "options.h"

typedef struct model {
    const char *path;
    snug_runtime *runtime;
    snug_engine *engine;
    snug_context *context;
    snug_device_info device;
    snug_engine_info info;
    snug_port *inputs;
    snug_port *outputs;
    double load_ms;
    snug_status load_status;
} model;

/* Call `close_model` after a failure too. */
bool open_model(const options *given, model *loaded);
void close_model(model *loaded);

/* The steps of `open_model`. Loading replaces the engine, and the ports' names with it. */
bool read_engine_options(const options *given, snug_engine_options *wishes);
bool open_device(const options *given, model *loaded);
bool load_engine(model *loaded, const snug_engine_options *wishes);
void unload_engine(model *loaded);

/* A NULL name stands for the only input. */
bool find_input(const model *loaded, const char *name, size_t *index);

/* Runs the bound request once, and gives the time that it took. */
bool run_timed(const model *loaded, double *milliseconds);

/* A shape for each input, in the model's order; its rank is -1 while it is undecided. */
typedef struct request {
    snug_named_shape *shapes;
} request;

/* A request that has the model's fixed shapes, and then the profile's, if it is not NULL. */
request default_request(const model *loaded, const snug_profile *profile, bool at_maximum);

/* The same, at the optimum of the first profile if there is one. */
request usual_request(const model *loaded);

/* The requests that --shape describes, or the usual one without it. An input that is named again
 * starts the next request, in which the others keep their shapes. */
bool read_requests(const model *loaded, const text_list *texts, request **requests, size_t *count);

/* Decides each input whose varying axes all have names that a decided input has too. */
void follow_named_axes(const model *loaded, request asked);

/* Fails with advice if an input's shape is undecided. */
bool check_decided(const model *loaded, request asked);

/* Tunes for a request, unless the budget is too small for it whole: a run may still split it. */
bool tune_request(const model *loaded, request asked);

/* "image=1x3x224x224 mask=1x224" */
const char *request_text(const model *loaded, request asked);

#endif
