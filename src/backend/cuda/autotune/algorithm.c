/* Makes, launches and names algorithms, whichever solver is behind them. */
#include "backend/cuda/autotune/algorithm.h"

#include <stdio.h>
#include <string.h>

#include "backend/cuda/common/kernels.h"
#include "backend/cuda/device/graphs.h"
#include "backend/cuda/gemm/gemm.h"
#include "backend/cuda/gemm/separate_chain.h"
#include "backend/cuda/gemm/separate_epilogue.h"
#include "backend/cuda/gemm/solver.h"
#include "backend/cuda/libraries/cublas.h"
#include "backend/cuda/libraries/cudnn.h"
#include "ops/elements.h"

static void give_name(sn_algorithm *algorithm) {
    static const char *const solvers[] = {"tile", "cublaslt", "cudnn", "cudnn-fallback",
                                          "elements"};
    static const char *const forms[] = {"", "+activation", "+epilogue"};
    const sn_algorithm_config *config = &algorithm->config;
    const char *solver = solvers[config->solver];
    if (config->solver == SN_SOLVER_REFERENCE) {
        snprintf(algorithm->name, sizeof algorithm->name, "%s", solver);
    } else if (config->solver == SN_SOLVER_OWN_GEMM) {
        snprintf(algorithm->name, sizeof algorithm->name, "%s:%s", solver,
                 sn_cuda_name_gemm(config->engine).chars);
    } else {
        snprintf(algorithm->name, sizeof algorithm->name, "%s:%d.%d%s", solver, config->engine,
                 config->rank, forms[config->form]);
    }
}

static sn_algorithm own_algorithms[SN_CUDA_GEMM_CONFIGURATIONS];

static void make_own_algorithms(void) {
    for (int number = 0; number < SN_CUDA_GEMM_CONFIGURATIONS; number++) {
        sn_algorithm *algorithm = &own_algorithms[number];
        algorithm->is_static = true;
        algorithm->config = (sn_algorithm_config){.solver = SN_SOLVER_OWN_GEMM, .engine = number};
        give_name(algorithm);
    }
}

sn_algorithm *sn_first_own_algorithm(const sn_problem *problem) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_own_algorithms);
    int number = 0;
    return sn_own_gemm_configurations(problem, &number, 1) == 1 ? &own_algorithms[number] : NULL;
}

snug_status sn_algorithms_add(sn_algorithms *algorithms, const sn_algorithm_config *config,
                              void *plan) {
    sn_algorithm *algorithm = sn_alloc(1, sizeof *algorithm);
    if (algorithm == NULL || sn_vector_push(algorithms, algorithm) != SNUG_OK) {
        sn_cudnn_destroy(plan);
        sn_free(algorithm);
        return sn_fail_host_memory();
    }
    atomic_init(&algorithm->references, 1);
    algorithm->config = *config;
    algorithm->plan = plan;
    give_name(algorithm);
    return SNUG_OK;
}

void sn_algorithms_release(sn_algorithms *algorithms) {
    for (size_t i = 0; i < algorithms->count; i++) {
        sn_algorithm_release(algorithms->items[i]);
    }
    sn_vector_release(algorithms);
}

sn_algorithm *sn_algorithm_retain(sn_algorithm *algorithm) {
    if (!algorithm->is_static) {
        atomic_fetch_add(&algorithm->references, 1);
    }
    return algorithm;
}

void sn_algorithm_release(sn_algorithm *algorithm) {
    if (algorithm != NULL && !algorithm->is_static &&
        atomic_fetch_sub(&algorithm->references, 1) == 1) {
        sn_cudnn_destroy(algorithm->plan);
        sn_free(algorithm);
    }
}

/* The part of a problem that the solver is given. */
static sn_problem in_form(const sn_problem *problem, sn_form form) {
    sn_problem part = *problem;
    if (form != SN_FORM_WHOLE) {
        part.activation = (sn_activation){0};
    }
    if (form == SN_FORM_BARE) {
        part.has_bias = false;
        part.has_residual = false;
        part.residual_use = SN_RESIDUAL_EARLY;
        part.has_affine = false;
        part.chain = (sn_chain){0};
    }
    return part;
}

/* A form that leaves nothing more to the epilogue than the one before it is that one. No library
 * applies a tail. */
static sn_form simplest_form(const sn_problem *problem, sn_form form) {
    if (sn_problem_has_tail(problem)) {
        return SN_FORM_BARE;
    }
    if (form == SN_FORM_BARE && !problem->has_bias && !problem->has_residual) {
        form = SN_FORM_NO_ACTIVATION;
    }
    return form == SN_FORM_NO_ACTIVATION && problem->activation.code == SN_CODE_NONE ? SN_FORM_WHOLE
                                                                                     : form;
}

snug_status sn_find_algorithms(sn_cuda_device *device, const sn_problem *problem,
                               const sn_algorithm_search *search, sn_algorithms *algorithms) {
    sn_algorithm_search settled = *search;
    settled.form = simplest_form(problem, search->form);
    if (search->solver == SN_SOLVER_OWN_GEMM) {
        return sn_own_gemm_find(problem, search, algorithms);
    }
    if (sn_problem_has_moments(problem)) {
        return sn_fail(SNUG_UNSUPPORTED, "no library joins a layer norm to a GEMM");
    }
    const sn_problem part = in_form(problem, settled.form);
    if (search->solver == SN_SOLVER_REFERENCE) {
        return sn_algorithms_add(algorithms, &(sn_algorithm_config){.solver = SN_SOLVER_REFERENCE},
                                 NULL);
    }
    if (part.has_residual && part.gaps[SN_ROLE_RESIDUAL] != part.gaps[SN_ROLE_OUTPUT]) {
        return sn_fail(SNUG_UNSUPPORTED, "a library's residual must lie as its output does");
    }
    return search->solver == SN_SOLVER_CUBLAS ? sn_cublas_find(device, &part, &settled, algorithms)
                                              : sn_cudnn_find(device, &part, &settled, algorithms);
}

sn_algorithm *sn_algorithm_from_config(sn_cuda_device *device, const sn_problem *problem,
                                       const sn_algorithm_config *config, bool is_tuning) {
    const sn_algorithm_search search = {
        .solver = config->solver,
        .form = config->form,
        .count = 1,
        .workspace_limit = config->workspace_size,
        .first_rank = config->rank,
        .takes_anything = true,
        .is_tuning = is_tuning,
    };
    if (config->solver == SN_SOLVER_CUBLAS && !sn_cublas_knows(device, config)) {
        return NULL;
    }
    sn_algorithms found = {0};
    snug_status status = config->solver == SN_SOLVER_CUBLAS
                             ? sn_algorithms_add(&found, config, NULL)
                             : sn_find_algorithms(device, problem, &search, &found);
    bool is_same =
        status == SNUG_OK && memcmp(&found.items[0]->config, config, sizeof *config) == 0;
    sn_algorithm *algorithm = is_same ? sn_algorithm_retain(found.items[0]) : NULL;
    sn_algorithms_release(&found);
    return algorithm;
}

static sn_tensor bound(const sn_problem *problem, const sn_addresses *addresses, sn_role role) {
    if (addresses->of[role] == NULL) {
        return (sn_tensor){0};
    }
    sn_tensor tensor = sn_convolution_tensor(problem, role);
    tensor.data = addresses->of[role];
    return tensor;
}

static snug_status launch_reference(sn_cuda_device *device, const sn_problem *problem,
                                    const sn_addresses *addresses, snug_stream stream) {
    const sn_convolution *convolution = &problem->convolution;
    sn_conv_args args = {
        .output = bound(problem, addresses, SN_ROLE_OUTPUT),
        .input = bound(problem, addresses, SN_ROLE_INPUT),
        .weights = bound(problem, addresses, SN_ROLE_WEIGHTS),
        .bias = bound(problem, addresses, SN_ROLE_BIAS),
        .residual = bound(problem, addresses, SN_ROLE_RESIDUAL),
        .window = {.rank = convolution->rank, .groups = convolution->groups},
        .activation = problem->activation,
        .tail = {.residual_use = problem->residual_use, .chain = problem->chain},
        .transposed = convolution->is_transposed != 0,
    };
    if (problem->has_affine) {
        const sn_type type = {SNUG_FLOAT32, 2, {2, convolution->output_channels}};
        args.tail.affine = sn_tensor_dense(&type, SN_LAYOUT_ROW_MAJOR, addresses->affine);
    }
    args.bias.strides[0] = 1;
    for (int i = 0; i < convolution->rank; i++) {
        args.window.kernel[i] = convolution->axes[i].kernel;
        args.window.strides[i] = convolution->axes[i].stride;
        args.window.dilations[i] = convolution->axes[i].dilation;
        args.window.pads_begin[i] = convolution->axes[i].pad_begin;
        args.window.pads_end[i] = convolution->axes[i].pad_end;
    }
    return sn_cuda_launch_elements(&device->base, stream, SN_ELEMENT_conv, &args, sizeof args,
                                   sn_tensor_count(&args.output));
}

static snug_status launch_epilogue(const sn_problem *problem, sn_form form,
                                   const sn_addresses *addresses, snug_stream stream) {
    const sn_cuda_epilogue_args args = {
        .data = addresses->of[SN_ROLE_OUTPUT],
        .bias = form == SN_FORM_BARE ? addresses->of[SN_ROLE_BIAS] : NULL,
        .residual = form == SN_FORM_BARE ? addresses->of[SN_ROLE_RESIDUAL] : NULL,
        .dtype = problem->dtype,
        .bias_dtype = problem->dtype,
        .rows = sn_problem_rows(problem),
        .channels = sn_problem_columns(problem),
        .gap = problem->gaps[SN_ROLE_OUTPUT],
        .residual_gap = problem->gaps[SN_ROLE_RESIDUAL],
        .activation = problem->activation,
        .affine = addresses->affine,
        .residual_use = problem->residual_use,
    };
    return sn_cuda_epilogue(stream, &args);
}

/* For a problem with no chain, or one that the algorithm's own epilogue runs. */
static snug_status launch_solver(sn_cuda_device *device, const sn_problem *problem,
                                 const sn_algorithm *algorithm, const sn_addresses *addresses,
                                 snug_stream stream) {
    const sn_algorithm_config *config = &algorithm->config;
    if (config->solver == SN_SOLVER_REFERENCE) {
        return launch_reference(device, problem, addresses, stream);
    }
    if (config->solver == SN_SOLVER_OWN_GEMM) {
        return sn_own_gemm_launch(problem, config, addresses, stream);
    }
    if (sn_cuda_is_building_graph()) {
        return sn_fail(SNUG_INTERNAL_ERROR, "a library's kernel cannot join a graph");
    }
    const sn_problem part = in_form(problem, config->form);
    SN_TRY_IN(config->solver == SN_SOLVER_CUBLAS
                  ? sn_cublas_launch(device, &part, config, addresses, stream)
                  : sn_cudnn_launch(device, &part, algorithm->plan, addresses, stream),
              "%s", algorithm->name);
    if (config->form == SN_FORM_WHOLE) {
        return SNUG_OK;
    }
    return launch_epilogue(problem, config->form, addresses, stream);
}

static bool runs_chains(const sn_algorithm_config *config) {
    return config->solver == SN_SOLVER_REFERENCE ||
           (config->solver == SN_SOLVER_OWN_GEMM && sn_cuda_gemm_runs_chains(config->engine));
}

snug_status sn_algorithm_launch(sn_cuda_device *device, const sn_problem *problem,
                                const sn_algorithm *algorithm, const sn_addresses *addresses,
                                snug_stream stream) {
    if (sn_chain_is_empty(&problem->chain) || runs_chains(&algorithm->config)) {
        return launch_solver(device, problem, algorithm, addresses, stream);
    }
    sn_problem before_chain = *problem;
    sn_addresses own = *addresses;
    before_chain.chain = (sn_chain){0};
    before_chain.has_affine = false;
    own.affine = NULL;
    if (problem->residual_use == SN_RESIDUAL_CHAINED) {
        before_chain.has_residual = false;
        before_chain.residual_use = SN_RESIDUAL_EARLY;
        own.of[SN_ROLE_RESIDUAL] = NULL;
    }
    SN_TRY(launch_solver(device, &before_chain, algorithm, &own, stream));
    return sn_separate_chain_launch(&device->base, problem, addresses, stream);
}
