/* Times the methods that can solve a problem, and keeps the best.
 *
 * A candidate is timed as it will run: in a CUDA graph, behind other work. Launched one by one, a
 * kernel of a few microseconds would show only what the host takes to launch it. */
#include "backend/cuda/layers/tuner.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "backend/cuda/calls.h"
#include "backend/cuda/layers/choice.h"
#include "backend/cuda/layers/libraries.h"
#include "backend/cuda/layers/records.h"
#include "backend/cuda/layers/referee.h"
#include "backend/cuda/layers/tiles.h"

#define CUBLAS_CANDIDATES 8
#define CUDNN_CANDIDATES 12

/* A graph repeats its candidate until it lasts about this many microseconds. */
#define GRAPH_DURATION 160.0
#define MOST_REPEATS 8
#define SAMPLES 3

/* How many microseconds a direct launch may seem to take beyond the kernel's own time. */
#define LAUNCH_ALLOWANCE 40.0

/* A candidate must be one percent faster for each such amount of workspace. */
#define WORKSPACE_PER_PERCENT (4.0 * 1024 * 1024)

/* A library's must be faster by these. It suffers more than our tiles from weights that have left
 * the cache, which a repeated launch does not show: without them, whole models come out slower. */
#define LIBRARY_PERCENT 3.0
#define LIBRARY_MICROSECONDS 0.5

/* A tile that takes fewer microseconds has no rival in a library. */
#define LIBRARY_FLOOR 3.4

/* Beside requests, times are rough, and a rival must be this much faster than the best so far. */
#define DISTURBED_PERCENT 5.0

typedef struct contest {
    const sn_trial *trial;
    sn_event *events[SAMPLES + 1];
    int repeats; /* the same for all, so that the cost of starting a graph favours none */
    sn_referee referee;
    sn_method *best;
    double best_cost;
    unsigned request_launches; /* the device's, at the start */
    FILE *log;
    struct timespec start;
} contest;

static snug_status launch(const sn_trial *trial, const sn_method *method) {
    return sn_method_launch(trial->device, trial->problem, method, &trial->addresses,
                            trial->stream);
}

/* The shortest of several runs after a first, of `graph` unless that is NULL. */
static snug_status sample(contest *self, const sn_method *method, sn_replay *graph, int samples,
                          double *shortest) {
    const sn_trial *trial = self->trial;
    sn_device *device = &trial->device->base;
    for (int i = 0; i <= samples; i++) {
        SN_TRY(graph != NULL ? sn_cuda_replay(device, graph, trial->stream)
                             : launch(trial, method));
        SN_TRY(sn_cuda_record_event(device, self->events[i], trial->stream));
    }
    SN_TRY(sn_cuda_wait_event(device, self->events[samples]));
    *shortest = INFINITY;
    for (int i = 0; i < samples; i++) {
        double elapsed = 0;
        SN_TRY(sn_cuda_elapsed(device, self->events[i], self->events[i + 1], &elapsed));
        *shortest = fmin(*shortest, elapsed);
    }
    return SNUG_OK;
}

static snug_status time_in_graph(contest *self, const sn_method *method, double *microseconds) {
    const sn_trial *trial = self->trial;
    sn_device *device = &trial->device->base;
    SN_TRY(sn_cuda_begin_capture(device, trial->stream));
    snug_status status = SNUG_OK;
    for (int i = 0; i < self->repeats && status == SNUG_OK; i++) {
        status = launch(trial, method);
    }
    sn_replay *graph = NULL;
    SN_TRY(sn_cuda_end_capture(device, trial->stream, &graph));
    if (status == SNUG_OK) {
        status = sample(self, method, graph, SAMPLES, microseconds);
        *microseconds /= self->repeats;
    }
    sn_cuda_destroy_replay(device, graph);
    return status;
}

static snug_status time_method(contest *self, const sn_method *method, double *microseconds) {
    SN_TRY(sample(self, method, NULL, 2, microseconds));
    if (self->repeats == 0) {
        self->repeats = (int)fmin(ceil(GRAPH_DURATION / fmax(*microseconds, 1)), MOST_REPEATS);
    }
    bool is_hopeless = *microseconds > 1.5 * self->best_cost + LAUNCH_ALLOWANCE;
    return is_hopeless ? SNUG_OK : time_in_graph(self, method, microseconds);
}

static void log_problem(const contest *self) {
    const sn_problem *problem = self->trial->problem;
    const sn_product *product = &problem->product;
    if (problem->convolution.rank > 0) {
        for (sn_role role = SN_ROLE_INPUT; role <= SN_ROLE_WEIGHTS; role++) {
            const sn_tensor tensor = sn_convolution_tensor(problem, role);
            fprintf(self->log, "%s ", sn_shape_text(tensor.rank, tensor.dims).chars);
        }
        fprintf(self->log, "stride %" PRId64, problem->convolution.axes[0].stride);
    } else {
        const sn_dim sizes[] = {product->batch, product->rows, product->depth, product->columns};
        fprintf(self->log, "%s", sn_shape_text(SN_COUNT_OF(sizes), sizes).chars);
    }
    fprintf(self->log, " %s bias %d residual %d activation %d\n", snug_dtype_name(problem->dtype),
            problem->has_bias, problem->has_residual, (int)problem->activation.code);
}

static void log_method(const contest *self, const sn_method *method, double microseconds,
                       const char *failure) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    double spent = 1e3 * (double)(now.tv_sec - self->start.tv_sec) +
                   1e-6 * (double)(now.tv_nsec - self->start.tv_nsec);
    fprintf(self->log, "  %-28s %9.2f us %10" PRIu64 " bytes, at %6.1f ms %s\n",
            sn_name_method(method).chars, microseconds, method->recipe.workspace_size, spent,
            failure);
}

static bool is_disturbed(const contest *self) {
    return self->trial->device->request_launches != self->request_launches;
}

static double cost_of(const sn_method *method, double microseconds) {
    double percent = (double)method->recipe.workspace_size / WORKSPACE_PER_PERCENT;
    if (method->recipe.solver != SN_SOLVER_TILES) {
        percent += LIBRARY_PERCENT;
        microseconds += LIBRARY_MICROSECONDS;
    }
    return microseconds * (1 + percent / 100);
}

/* A candidate that fails or disagrees is passed over, unless it has taken the device down with it.
 */
static snug_status enter(contest *self, sn_method *method) {
    double microseconds = 0;
    snug_status status = time_method(self, method, &microseconds);
    double cost = cost_of(method, microseconds);
    bool wins = cost * (1 + (is_disturbed(self) ? DISTURBED_PERCENT / 100 : 0)) < self->best_cost;
    if (status == SNUG_OK && wins) {
        status = sn_referee_check(&self->referee, self->trial, method);
    }
    if (self->log != NULL) {
        log_method(self, method, microseconds, status == SNUG_OK ? "" : sn_message_buffer());
    }
    if (status != SNUG_OK) {
        SN_TRY_IN(sn_cuda_wait_stream(&self->trial->device->base, self->trial->stream), "timing %s",
                  sn_name_method(method).chars);
        return SNUG_OK;
    }
    if (wins) {
        sn_method_release(self->best);
        self->best = sn_method_retain(method);
        self->best_cost = cost;
    }
    return SNUG_OK;
}

static snug_status enter_all(contest *self, sn_solver solver, sn_form form, size_t count,
                             bool *found) {
    const sn_trial *trial = self->trial;
    const sn_search search = {
        .solver = solver,
        .form = form,
        .count = count,
        .workspace_limit = trial->workspace_size,
    };
    sn_methods methods = {0};
    snug_status status = sn_find_methods(trial->device, trial->problem, &search, &methods);
    *found = status == SNUG_OK;
    if (!*found && self->log != NULL) {
        fprintf(self->log, "  solver %d, form %d: %s\n", solver, form, sn_message_buffer());
    }
    for (size_t i = 0; i < methods.count && status == SNUG_OK; i++) {
        status = enter(self, methods.items[i]);
    }
    sn_methods_release(&methods);
    return status == SNUG_UNSUPPORTED || status == SNUG_DEVICE_UNAVAILABLE ? SNUG_OK : status;
}

/* Only the most fused form that a library has is worth timing. For a product, cuDNN's best engine
 * is cuBLASLt itself, unless the rows are misaligned. */
static snug_status enter_rivals(contest *self) {
    const sn_problem *problem = self->trial->problem;
    const sn_product *product = &problem->product;
    bool found = false;
    SN_TRY(enter_all(self, SN_SOLVER_TILES, SN_FORM_WHOLE, SN_MOST_TILES, &found));
    if (found && self->best_cost < LIBRARY_FLOOR) {
        return SNUG_OK;
    }
    found = false;
    for (sn_form form = 0; form <= SN_FORM_BARE && product->batch != 0 && !found; form++) {
        SN_TRY(enter_all(self, SN_SOLVER_CUBLAS, form, CUBLAS_CANDIDATES, &found));
    }
    int64_t vector = SN_LIBRARY_ALIGNMENT / (int64_t)snug_dtype_size(problem->dtype);
    bool is_aligned = product->depth % vector == 0 && product->columns % vector == 0;
    if (problem->convolution.rank == 0 || (found && is_aligned)) {
        return SNUG_OK;
    }
    SN_TRY(enter_all(self, SN_SOLVER_CUDNN, SN_FORM_WHOLE, CUDNN_CANDIDATES, &found));
    return found ? SNUG_OK
                 : enter_all(self, SN_SOLVER_CUDNN, SN_FORM_BARE, CUDNN_CANDIDATES, &found);
}

static snug_status hold_contest(contest *self, sn_method *incumbent) {
    const sn_trial *trial = self->trial;
    for (size_t i = 0; i < SN_COUNT_OF(self->events); i++) {
        SN_TRY(sn_cuda_create_event(&trial->device->base, true, &self->events[i]));
    }
    if (self->log != NULL) {
        clock_gettime(CLOCK_MONOTONIC, &self->start);
        log_problem(self);
    }
    SN_TRY(sn_referee_start(&self->referee, trial, incumbent));
    SN_TRY(enter(self, incumbent));
    SN_TRY(enter_rivals(self));
    if (self->best != NULL) {
        sn_remember_method(trial->device, trial->problem, self->best, true);
    }
    /* Only a quiet contest is worth keeping beyond this process. */
    if (self->best != NULL && !is_disturbed(self)) {
        sn_write_record(trial->device, trial->problem, &self->best->recipe);
    }
    return SNUG_OK;
}

static snug_status tune(const sn_trial *trial, sn_method *incumbent) {
    const char *log_path = secure_getenv("SNUG_TUNING_LOG");
    contest self = {
        .trial = trial,
        .best_cost = INFINITY,
        .request_launches = trial->device->request_launches,
        .log = log_path != NULL ? fopen(log_path, "ae") : NULL,
    };
    snug_status status = hold_contest(&self, incumbent);
    for (size_t i = 0; i < SN_COUNT_OF(self.events); i++) {
        sn_cuda_destroy_event(&trial->device->base, self.events[i]);
    }
    sn_referee_release(&self.referee);
    sn_method_release(self.best);
    if (self.log != NULL) {
        fclose(self.log);
    }
    return status;
}

snug_status sn_tune_problem(const sn_trial *trial, sn_method *incumbent) {
    sn_cuda_libraries *libraries = trial->device->libraries;
    pthread_mutex_lock(&libraries->tuning);
    sn_method *known = sn_tuned_method(trial->device, trial->problem);
    snug_status status = known == NULL ? tune(trial, incumbent) : SNUG_OK;
    pthread_mutex_unlock(&libraries->tuning);
    sn_method_release(known);
    return status;
}
