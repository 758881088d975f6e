/* An algorithm: one way to solve a problem, ready to launch from any thread. */
#pragma once

#include <stdatomic.h>

#include "backend/cuda/autotune/problem.h"
#include "backend/cuda/device/device.h"
#include "base/vector.h"

typedef enum sn_solver {
    SN_SOLVER_OWN_GEMM, /* our own kernels */
    SN_SOLVER_CUBLAS,
    SN_SOLVER_CUDNN,
    SN_SOLVER_CUDNN_FALLBACK, /* the engines that cuDNN offers for what its heuristics decline */
    SN_SOLVER_REFERENCE,      /* for convolutions that cuDNN declines altogether */
} sn_solver;

/* How much of a problem the solver does. Our epilogue kernel does the rest in place. */
typedef enum sn_form {
    SN_FORM_WHOLE,
    SN_FORM_NO_ACTIVATION, /* all but the activation */
    SN_FORM_BARE,          /* the GEMM alone, so the output must not lie over the residual */
} sn_form;

/* Enough to make an algorithm again on the same GPU. It has no padding. */
typedef struct sn_algorithm_config {
    sn_solver solver;
    sn_form form;
    int32_t rank;     /* its place in the heuristics' list */
    int32_t engine;   /* our configuration, cuBLASLt's algorithm or cuDNN's engine */
    uint64_t version; /* of the library */
    uint64_t workspace_size;
    uint64_t cublas_algorithm[8]; /* a cublasLtMatmulAlgo_t */
} sn_algorithm_config;

typedef struct sn_algorithm {
    atomic_int references;
    bool is_static; /* it lasts as long as the process, and its references are not counted */
    sn_algorithm_config config;
    /* Such as "cudnn:34.2+epilogue" (the engine, its rank, and what follows) or "tile:64x32/4". */
    char name[48];
    void *plan; /* cuDNN's */
} sn_algorithm;

static inline bool sn_algorithm_calls_library(const sn_algorithm *algorithm) {
    sn_solver solver = algorithm->config.solver;
    return solver != SN_SOLVER_OWN_GEMM && solver != SN_SOLVER_REFERENCE;
}

typedef SN_VECTOR(sn_algorithm *) sn_algorithms;

/* Which algorithms are wanted, best first by the solver's heuristics. */
typedef struct sn_algorithm_search {
    sn_solver solver;
    sn_form form;
    size_t count;
    size_t workspace_limit;
    int first_rank;
    bool takes_anything; /* even engines that compile at run time, or whose results vary */
    bool is_tuning;      /* the caller holds the tuning lock */
} sn_algorithm_search;

/* Appends what it finds, loading the library if need be. SNUG_UNSUPPORTED says why there was
 * nothing, and SNUG_DEVICE_UNAVAILABLE that the library is missing. */
snug_status sn_find_algorithms(sn_cuda_device *device, const sn_problem *problem,
                               const sn_algorithm_search *search, sn_algorithms *algorithms);

/* NULL if the config no longer gives the same algorithm. `is_tuning` is as in a search. */
sn_algorithm *sn_algorithm_from_config(sn_cuda_device *device, const sn_problem *problem,
                                       const sn_algorithm_config *config, bool is_tuning);

/* For solvers. The algorithm takes over `plan`, even on failure. */
SNUG_MUST_CHECK snug_status sn_algorithms_add(sn_algorithms *algorithms,
                                              const sn_algorithm_config *config, void *plan);
void sn_algorithms_release(sn_algorithms *algorithms);

/* The first of our GEMM kernels for a problem, or NULL if none suits. A search would find the same,
 * but this allocates nothing. */
sn_algorithm *sn_first_own_algorithm(const sn_problem *problem);

sn_algorithm *sn_algorithm_retain(sn_algorithm *algorithm);
void sn_algorithm_release(sn_algorithm *algorithm);

SNUG_MUST_CHECK snug_status sn_algorithm_launch(sn_cuda_device *device, const sn_problem *problem,
                                                const sn_algorithm *algorithm,
                                                const sn_addresses *addresses, snug_stream stream);
