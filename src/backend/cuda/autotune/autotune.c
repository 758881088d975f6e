/* Times the algorithms that can solve a problem, and keeps the best.
 *
 * A candidate is timed as it will run. A kernel of ours runs in a CUDA graph, behind other work. A
 * library's is launched by itself, so its time is at least what the host takes to launch it. */
#include "backend/cuda/autotune/autotune.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "backend/cuda/autotune/records.h"
#include "backend/cuda/autotune/selection.h"
#include "backend/cuda/autotune/verify.h"
#include "backend/cuda/device/calls.h"
#include "backend/cuda/gemm/solver.h"
#include "backend/cuda/libraries/libraries.h"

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

/* A library's must be faster by these. It cuts the model's graph in two, and suffers more than our
 * GEMM kernels from weights that have left the cache. A repeated launch shows neither. */
#define LIBRARY_PERCENT 3.0
#define LIBRARY_MICROSECONDS 4.0

/* So no library beats a kernel of ours that takes fewer microseconds than this. */
#define LIBRARY_FLOOR 8.0

/* Beside requests, times are rough, so a candidate must beat the best by this much. */
#define DISTURBED_PERCENT 5.0

typedef struct autotuner {
    const sn_trial *trial;
    sn_event *events[SAMPLES + 1];
    int repeats; /* the same for all, so that the cost of starting a graph favours none */
    sn_verifier verifier;
    sn_algorithm *best;
    double best_cost;
    unsigned request_launches; /* the device's, at the start */
    FILE *log;
    struct timespec start;
} autotuner;

static snug_status launch(const sn_trial *trial, const sn_algorithm *algorithm) {
    return sn_algorithm_launch(trial->device, trial->problem, algorithm, &trial->addresses,
                               trial->stream);
}

static snug_status launch_repeatedly(const sn_trial *trial, const sn_algorithm *algorithm,
                                     int repeats) {
    for (int i = 0; i < repeats; i++) {
        SN_TRY(launch(trial, algorithm));
    }
    return SNUG_OK;
}

/* The shortest of several samples after a first, for each of its `repeats` launches. Those are in
 * `graph` unless that is NULL. */
static snug_status sample(autotuner *self, const sn_algorithm *algorithm, sn_graph_exec *graph,
                          int repeats, int samples, double *shortest) {
    const sn_trial *trial = self->trial;
    sn_device *device = &trial->device->base;
    for (int i = 0; i <= samples; i++) {
        SN_TRY(graph != NULL ? sn_cuda_launch_graph(device, graph, trial->stream)
                             : launch_repeatedly(trial, algorithm, repeats));
        SN_TRY(sn_cuda_record_event(device, self->events[i], trial->stream));
    }
    SN_TRY(sn_cuda_wait_event(device, self->events[samples]));
    *shortest = INFINITY;
    for (int i = 0; i < samples; i++) {
        double elapsed = 0;
        SN_TRY(sn_cuda_elapsed(device, self->events[i], self->events[i + 1], &elapsed));
        *shortest = fmin(*shortest, elapsed / repeats);
    }
    return SNUG_OK;
}

static snug_status time_in_graph(autotuner *self, const sn_algorithm *algorithm,
                                 double *microseconds) {
    const sn_trial *trial = self->trial;
    sn_device *device = &trial->device->base;
    SN_TRY(sn_cuda_begin_graph(device, trial->stream));
    snug_status status = launch_repeatedly(trial, algorithm, self->repeats);
    sn_graph_exec *graph = NULL;
    SN_TRY(sn_cuda_end_graph(device, trial->stream, &graph));
    if (status == SNUG_OK) {
        status = sample(self, algorithm, graph, self->repeats, SAMPLES, microseconds);
    }
    sn_cuda_destroy_graph(device, graph);
    return status;
}

static snug_status time_algorithm(autotuner *self, const sn_algorithm *algorithm,
                                  double *microseconds) {
    SN_TRY(sample(self, algorithm, NULL, 1, 2, microseconds));
    if (self->repeats == 0) {
        self->repeats = (int)fmin(ceil(GRAPH_DURATION / fmax(*microseconds, 1)), MOST_REPEATS);
    }
    bool is_hopeless = *microseconds > 1.5 * self->best_cost + LAUNCH_ALLOWANCE;
    if (is_hopeless) {
        return SNUG_OK;
    }
    return sn_algorithm_calls_library(algorithm)
               ? sample(self, algorithm, NULL, self->repeats, SAMPLES, microseconds)
               : time_in_graph(self, algorithm, microseconds);
}

static void log_problem(const autotuner *self) {
    const sn_problem *problem = self->trial->problem;
    const sn_gemm_problem *gemm = &problem->gemm;
    if (problem->convolution.rank > 0) {
        for (sn_role role = SN_ROLE_INPUT; role <= SN_ROLE_WEIGHTS; role++) {
            const sn_tensor tensor = sn_convolution_tensor(problem, role);
            fprintf(self->log, "%s ", sn_shape_text(tensor.rank, tensor.dims).chars);
        }
        fprintf(self->log, "stride %" PRId64, problem->convolution.axes[0].stride);
    } else {
        const sn_dim sizes[] = {gemm->batch, gemm->rows, gemm->depth, gemm->columns};
        fprintf(self->log, "%s", sn_shape_text(SN_COUNT_OF(sizes), sizes).chars);
    }
    fprintf(self->log, " %s bias %d residual %d activation %d\n", snug_dtype_name(problem->dtype),
            problem->has_bias, problem->has_residual, (int)problem->activation.code);
}

static void log_algorithm(const autotuner *self, const sn_algorithm *algorithm, double microseconds,
                          const char *failure) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    double spent = 1e3 * (double)(now.tv_sec - self->start.tv_sec) +
                   1e-6 * (double)(now.tv_nsec - self->start.tv_nsec);
    fprintf(self->log, "  %-28s %9.2f us %10" PRIu64 " bytes, at %6.1f ms %s\n", algorithm->name,
            microseconds, algorithm->config.workspace_size, spent, failure);
}

static bool is_disturbed(const autotuner *self) {
    return self->trial->device->request_launches != self->request_launches;
}

static double cost_of(const sn_algorithm *algorithm, double microseconds) {
    double percent = (double)algorithm->config.workspace_size / WORKSPACE_PER_PERCENT;
    if (algorithm->config.solver != SN_SOLVER_OWN_GEMM) {
        percent += LIBRARY_PERCENT;
        microseconds += LIBRARY_MICROSECONDS;
    }
    return microseconds * (1 + percent / 100);
}

/* A candidate that fails or disagrees is passed over, unless it has taken the device down with it.
 */
static snug_status try_candidate(autotuner *self, sn_algorithm *algorithm) {
    double microseconds = 0;
    snug_status status = time_algorithm(self, algorithm, &microseconds);
    double cost = cost_of(algorithm, microseconds);
    bool wins = cost * (1 + (is_disturbed(self) ? DISTURBED_PERCENT / 100 : 0)) < self->best_cost;
    if (status == SNUG_OK && wins) {
        status = sn_verifier_check(&self->verifier, self->trial, algorithm);
    }
    if (self->log != NULL) {
        log_algorithm(self, algorithm, microseconds, status == SNUG_OK ? "" : sn_message_buffer());
    }
    if (status != SNUG_OK) {
        SN_TRY_IN(sn_cuda_wait_stream(&self->trial->device->base, self->trial->stream), "timing %s",
                  algorithm->name);
        return SNUG_OK;
    }
    if (wins) {
        sn_algorithm_release(self->best);
        self->best = sn_algorithm_retain(algorithm);
        self->best_cost = cost;
    }
    return SNUG_OK;
}

static snug_status try_solver(autotuner *self, sn_solver solver, sn_form form, size_t count,
                              bool *found) {
    const sn_trial *trial = self->trial;
    const sn_algorithm_search search = {
        .solver = solver,
        .form = form,
        .count = count,
        .workspace_limit = trial->workspace_size,
        .is_tuning = true,
    };
    sn_algorithms algorithms = {0};
    snug_status status = sn_find_algorithms(trial->device, trial->problem, &search, &algorithms);
    *found = status == SNUG_OK;
    if (!*found && self->log != NULL) {
        fprintf(self->log, "  solver %d, form %d: %s\n", solver, form, sn_message_buffer());
    }
    for (size_t i = 0; i < algorithms.count && status == SNUG_OK; i++) {
        status = try_candidate(self, algorithms.items[i]);
    }
    sn_algorithms_release(&algorithms);
    return status == SNUG_UNSUPPORTED || status == SNUG_DEVICE_UNAVAILABLE ? SNUG_OK : status;
}

/* Only the most fused form that a library has is worth timing. For a GEMM, cuDNN's best engine
 * is cuBLASLt itself, unless the rows are misaligned. */
static snug_status try_all_solvers(autotuner *self) {
    const sn_problem *problem = self->trial->problem;
    const sn_gemm_problem *gemm = &problem->gemm;
    bool found = false;
    SN_TRY(try_solver(self, SN_SOLVER_OWN_GEMM, SN_FORM_WHOLE, SN_MOST_GEMM_CANDIDATES, &found));
    if (found && self->best_cost < LIBRARY_FLOOR) {
        return SNUG_OK;
    }
    found = false;
    for (sn_form form = 0; form <= SN_FORM_BARE && gemm->batch != 0 && !found; form++) {
        SN_TRY(try_solver(self, SN_SOLVER_CUBLAS, form, CUBLAS_CANDIDATES, &found));
    }
    int64_t vector = SN_LIBRARY_ALIGNMENT / (int64_t)snug_dtype_size(problem->dtype);
    bool is_aligned = gemm->depth % vector == 0 && gemm->columns % vector == 0;
    if (problem->convolution.rank == 0 || (found && is_aligned)) {
        return SNUG_OK;
    }
    SN_TRY(try_solver(self, SN_SOLVER_CUDNN, SN_FORM_WHOLE, CUDNN_CANDIDATES, &found));
    return found ? SNUG_OK
                 : try_solver(self, SN_SOLVER_CUDNN, SN_FORM_BARE, CUDNN_CANDIDATES, &found);
}

static snug_status compare_candidates(autotuner *self, sn_algorithm *incumbent) {
    const sn_trial *trial = self->trial;
    for (size_t i = 0; i < SN_COUNT_OF(self->events); i++) {
        SN_TRY(sn_cuda_create_event(&trial->device->base, true, &self->events[i]));
    }
    if (self->log != NULL) {
        clock_gettime(CLOCK_MONOTONIC, &self->start);
        log_problem(self);
    }
    SN_TRY(sn_verifier_start(&self->verifier, trial, incumbent));
    SN_TRY(try_candidate(self, incumbent));
    SN_TRY(try_all_solvers(self));
    if (self->best != NULL) {
        sn_remember_algorithm(trial->device, trial->problem, self->best, true);
    }
    /* Only a quiet measurement is worth keeping beyond this process. */
    if (self->best != NULL && !is_disturbed(self)) {
        sn_write_record(trial->device, trial->problem, &self->best->config);
    }
    return SNUG_OK;
}

static snug_status tune(const sn_trial *trial, sn_algorithm *incumbent) {
    const char *log_path = secure_getenv("SNUG_TUNING_LOG");
    autotuner self = {
        .trial = trial,
        .best_cost = INFINITY,
        .request_launches = trial->device->request_launches,
        .log = log_path != NULL ? fopen(log_path, "ae") : NULL,
    };
    snug_status status = compare_candidates(&self, incumbent);
    for (size_t i = 0; i < SN_COUNT_OF(self.events); i++) {
        sn_cuda_destroy_event(&trial->device->base, self.events[i]);
    }
    sn_verifier_release(&self.verifier);
    sn_algorithm_release(self.best);
    if (self.log != NULL) {
        fclose(self.log);
    }
    return status;
}

snug_status sn_autotune(const sn_trial *trial, sn_algorithm *incumbent) {
    sn_cuda_libraries *libraries = trial->device->libraries;
    pthread_mutex_lock(&libraries->tuning);
    sn_algorithm *known = sn_tuned_algorithm(trial->device, trial->problem, true);
    snug_status status = known == NULL ? tune(trial, incumbent) : SNUG_OK;
    pthread_mutex_unlock(&libraries->tuning);
    sn_algorithm_release(known);
    return status;
}
