/* A method: one way to solve a problem, ready to launch from any thread. */
#pragma once

#include <stdatomic.h>

#include "backend/cuda/device.h"
#include "backend/cuda/layers/problem.h"
#include "base/vector.h"

typedef enum sn_solver {
    SN_SOLVER_TILES, /* our own kernels */
    SN_SOLVER_CUBLAS,
    SN_SOLVER_CUDNN,
    SN_SOLVER_CUDNN_FALLBACK, /* the engines that cuDNN offers for what its heuristics decline */
    SN_SOLVER_ELEMENTS,       /* for convolutions that cuDNN declines altogether */
} sn_solver;

/* How much of a problem the solver does. Our epilogue kernel does the rest in place. */
typedef enum sn_form {
    SN_FORM_WHOLE,
    SN_FORM_SUMS, /* all but the activation */
    SN_FORM_BARE, /* the product alone, so the output must not lie over the residual */
} sn_form;

/* Enough to make a method again on the same GPU. It has no padding. */
typedef struct sn_recipe {
    sn_solver solver;
    sn_form form;
    int32_t rank;     /* its place in the heuristics' list */
    int32_t engine;   /* our configuration, cuBLASLt's algorithm or cuDNN's engine */
    uint64_t version; /* of the library */
    uint64_t workspace_size;
    uint64_t algorithm[8]; /* a cublasLtMatmulAlgo_t */
} sn_recipe;

typedef struct sn_method {
    atomic_int references;
    sn_recipe recipe;
    void *plan; /* cuDNN's */
} sn_method;

typedef SN_VECTOR(sn_method *) sn_methods;

/* Which methods are wanted, best first by the solver's heuristics. */
typedef struct sn_search {
    sn_solver solver;
    sn_form form;
    size_t count;
    size_t workspace_limit;
    int first_rank;
    bool takes_anything; /* even engines that compile at run time, or whose results vary */
} sn_search;

/* Appends what it finds, loading the library if need be. SNUG_UNSUPPORTED says why there was
 * nothing, and SNUG_DEVICE_UNAVAILABLE that the library is missing. */
snug_status sn_find_methods(sn_cuda_device *device, const sn_problem *problem,
                            const sn_search *search, sn_methods *methods);

/* NULL if the recipe no longer gives the same method. */
sn_method *sn_method_from_recipe(sn_cuda_device *device, const sn_problem *problem,
                                 const sn_recipe *recipe);

/* For solvers. The method takes over `plan`, even on failure. */
SNUG_MUST_CHECK snug_status sn_methods_add(sn_methods *methods, const sn_recipe *recipe,
                                           void *plan);
void sn_methods_release(sn_methods *methods);

sn_method *sn_method_retain(sn_method *method);
void sn_method_release(sn_method *method);

SNUG_MUST_CHECK snug_status sn_method_launch(sn_cuda_device *device, const sn_problem *problem,
                                             const sn_method *method, const sn_addresses *addresses,
                                             snug_stream stream);

/* Such as "cudnn:34.2+epilogue" (the engine, its rank, and what follows) or "tile:64x32/4". */
typedef struct sn_method_name {
    char chars[48];
} sn_method_name;

sn_method_name sn_name_method(const sn_method *method);
