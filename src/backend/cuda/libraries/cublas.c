/* Poses a problem to cuBLASLt. Its matrices are column-major, so it computes the transposed
 * GEMM: our right operand is its A, and our left operand its B. */
#include "backend/cuda/libraries/cublas.h"

#include <cublasLt.h>
#include <string.h>

#include "backend/cuda/device/loader.h"
#include "backend/cuda/libraries/libraries.h"

/* The _internal functions are what the header's inline initialisers call. */
#define CUBLAS_FUNCTIONS(X)                                                                        \
    X(cublasLtCreate)                                                                              \
    X(cublasLtDestroy)                                                                             \
    X(cublasLtGetVersion)                                                                          \
    X(cublasLtGetStatusName)                                                                       \
    X(cublasLtMatrixLayoutInit_internal)                                                           \
    X(cublasLtMatrixLayoutSetAttribute)                                                            \
    X(cublasLtMatmulDescInit_internal)                                                             \
    X(cublasLtMatmulDescSetAttribute)                                                              \
    X(cublasLtMatmulPreferenceInit_internal)                                                       \
    X(cublasLtMatmulPreferenceSetAttribute)                                                        \
    X(cublasLtMatmulAlgoGetHeuristic)                                                              \
    X(cublasLtMatmulAlgoConfigGetAttribute)                                                        \
    X(cublasLtMatmul)

typedef struct cublas_table {
    CUBLAS_FUNCTIONS(SN_ENTRY_POINT)
} cublas_table;

#define CUBLAS_SYMBOL(name) {SN_QUOTE(name), offsetof(cublas_table, name)},

static cublas_table cublas;
static const sn_symbol symbols[] = {CUBLAS_FUNCTIONS(CUBLAS_SYMBOL)};
static sn_library library = {
    .title = "cuBLASLt",
    .file = "libcublasLt.so." SN_CUDA_MAJOR,
    .wheel = SN_CUDA_WHEEL,
    .symbols = symbols,
    .symbol_count = SN_COUNT_OF(symbols),
    .table = &cublas,
};

_Static_assert(sizeof(cublasLtMatmulAlgo_t) == sizeof((sn_algorithm_config){0}.cublas_algorithm),
               "a config holds an algorithm");

static snug_status check(cublasStatus_t result, const char *call) {
    if (result == CUBLAS_STATUS_SUCCESS) {
        return SNUG_OK;
    }
    return sn_fail(result == CUBLAS_STATUS_ALLOC_FAILED ? SNUG_OUT_OF_MEMORY : SNUG_DEVICE_ERROR,
                   "%s failed with %s", call, cublas.cublasLtGetStatusName(result));
}

#define CUBLAS(name, ...) check(cublas.name(__VA_ARGS__), #name)

/* SET(MatmulDesc, &operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t, CUBLAS_OP_T) */
#define SET(kind, descriptor, attribute, type, value)                                              \
    check(cublas.cublasLt##kind##SetAttribute(descriptor, attribute, (const void *)&(type){value}, \
                                              sizeof(type)),                                       \
          "setting " #attribute)

snug_status sn_cublas_open(sn_cuda_device *device) {
    SN_TRY(sn_load_library(&library));
    sn_cuda_libraries *libraries = device->libraries;
    pthread_mutex_lock(&libraries->opening_cublas);
    snug_status status =
        libraries->cublas == NULL ? CUBLAS(cublasLtCreate, &libraries->cublas) : SNUG_OK;
    pthread_mutex_unlock(&libraries->opening_cublas);
    return status;
}

void sn_cublas_close(sn_cuda_device *device) {
    if (device->libraries->cublas != NULL) {
        cublas.cublasLtDestroy(device->libraries->cublas);
    }
}

bool sn_cublas_knows(sn_cuda_device *device, const sn_algorithm_config *config) {
    return sn_cublas_open(device) == SNUG_OK && config->version == cublas.cublasLtGetVersion();
}

typedef struct cublas_matmul {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t right;
    cublasLtMatrixLayoutOpaque_t left;
    cublasLtMatrixLayoutOpaque_t output;
} cublas_matmul;

static cudaDataType data_type(snug_dtype dtype) {
    if (dtype == SNUG_FLOAT32) {
        return CUDA_R_32F;
    }
    return dtype == SNUG_FLOAT16 ? CUDA_R_16F : CUDA_R_16BF;
}

static snug_status describe_matrix(cublasLtMatrixLayout_t layout, snug_dtype dtype, int64_t batch,
                                   int64_t rows, int64_t columns, const sn_gemm_operand *operand) {
    uint64_t inner = (uint64_t)(operand->is_column_major ? rows : columns);
    uint64_t outer = (uint64_t)(operand->is_column_major ? columns : rows);
    SN_TRY(CUBLAS(cublasLtMatrixLayoutInit_internal, layout, sizeof *layout, data_type(dtype),
                  inner, outer, operand->pitch));
    if (batch == 1) {
        return SNUG_OK;
    }
    SN_TRY(SET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t, (int32_t)batch));
    return SET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t,
               operand->batch_stride);
}

static snug_status choose_epilogue(const sn_problem *problem, cublasLtEpilogue_t *epilogue) {
    switch (problem->activation.code) {
    case SN_CODE_NONE:
        *epilogue = problem->has_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
        return SNUG_OK;
    case SN_CODE_RELU:
        if (problem->is_strict) {
            return sn_fail(SNUG_UNSUPPORTED, "cuBLASLt's ReLU turns NaN into zero");
        }
        *epilogue = problem->has_bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
        return SNUG_OK;
    case SN_CODE_GELU_TANH:
        *epilogue = problem->has_bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
        return SNUG_OK;
    default:
        return sn_fail(SNUG_UNSUPPORTED, "cuBLASLt does not have this activation");
    }
}

static snug_status describe_operation(const sn_problem *problem, const void *bias,
                                      cublasLtMatmulDesc_t operation) {
    cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    SN_TRY(choose_epilogue(problem, &epilogue));
    bool uses_tf32 = problem->operand_dtype == SNUG_FLOAT32 && !problem->is_strict;
    SN_TRY(CUBLAS(cublasLtMatmulDescInit_internal, operation, sizeof *operation,
                  uses_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
    SN_TRY(SET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t,
               problem->gemm.right.is_column_major ? CUBLAS_OP_T : CUBLAS_OP_N));
    SN_TRY(SET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
               problem->gemm.left.is_column_major ? CUBLAS_OP_T : CUBLAS_OP_N));
    SN_TRY(SET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t, epilogue));
    if (!problem->has_bias) {
        return SNUG_OK;
    }
    return SET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, const void *, bias);
}

static snug_status describe(const sn_problem *problem, const void *bias, cublas_matmul *described) {
    const sn_gemm_problem *gemm = &problem->gemm;
    const sn_gemm_operand output = {
        .pitch = gemm->columns + problem->gaps[SN_ROLE_OUTPUT],
        .batch_stride = gemm->rows * gemm->columns,
    };
    SN_TRY(describe_operation(problem, bias, &described->operation));
    SN_TRY(describe_matrix(&described->left, problem->operand_dtype, gemm->batch, gemm->rows,
                           gemm->depth, &gemm->left));
    SN_TRY(describe_matrix(&described->right, problem->operand_dtype, gemm->batch, gemm->depth,
                           gemm->columns, &gemm->right));
    return describe_matrix(&described->output, problem->dtype, gemm->batch, gemm->rows,
                           gemm->columns, &output);
}

/* Partial sums stay in float32. */
static snug_status state_preference(const sn_gemm_problem *gemm, size_t workspace_limit,
                                    cublasLtMatmulPreference_t preference) {
    SN_TRY(CUBLAS(cublasLtMatmulPreferenceInit_internal, preference, sizeof *preference));
    SN_TRY(SET(MatmulPreference, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t,
               workspace_limit));
    SN_TRY(SET(MatmulPreference, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t,
               CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
    SN_TRY(SET(MatmulPreference, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32_t,
               gemm->right.alignment));
    SN_TRY(SET(MatmulPreference, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, uint32_t,
               gemm->left.alignment));
    SN_TRY(SET(MatmulPreference, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t,
               SN_LIBRARY_ALIGNMENT));
    return SET(MatmulPreference, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t,
               SN_LIBRARY_ALIGNMENT);
}

static snug_status ask_heuristics(sn_cuda_device *device, const sn_problem *problem,
                                  const sn_algorithm_search *search,
                                  cublasLtMatmulHeuristicResult_t *results, int *count) {
    /* The heuristics look at the alignment of the bias, and never read it. */
    const void *bias = (const void *)SN_LIBRARY_ALIGNMENT; /* NOLINT(performance-no-int-to-ptr) */
    cublas_matmul described;
    cublasLtMatmulPreferenceOpaque_t preference;
    SN_TRY(describe(problem, bias, &described));
    SN_TRY(state_preference(&problem->gemm, search->workspace_limit, &preference));
    return CUBLAS(cublasLtMatmulAlgoGetHeuristic, device->libraries->cublas, &described.operation,
                  &described.right, &described.left, &described.output, &described.output,
                  &preference, (int)search->count, results, count);
}

static snug_status add_result(const cublasLtMatmulHeuristicResult_t *result, sn_form form, int rank,
                              sn_algorithms *algorithms) {
    sn_algorithm_config config = {
        .solver = SN_SOLVER_CUBLAS,
        .form = form,
        .rank = rank,
        .version = cublas.cublasLtGetVersion(),
        .workspace_size = result->workspaceSize,
    };
    size_t written = 0;
    cublas.cublasLtMatmulAlgoConfigGetAttribute(&result->algo, CUBLASLT_ALGO_CONFIG_ID,
                                                &config.engine, sizeof config.engine, &written);
    memcpy(config.cublas_algorithm, &result->algo, sizeof config.cublas_algorithm);
    return sn_algorithms_add(algorithms, &config, NULL);
}

snug_status sn_cublas_find(sn_cuda_device *device, const sn_problem *problem,
                           const sn_algorithm_search *search, sn_algorithms *algorithms) {
    const sn_gemm_problem *gemm = &problem->gemm;
    int64_t longest = SN_MAX(SN_MAX(gemm->rows, gemm->columns), gemm->depth);
    if (gemm->batch == 0 || SN_MAX(longest, gemm->batch) > INT32_MAX) {
        return sn_fail(SNUG_UNSUPPORTED, "this is no product that cuBLASLt can take");
    }
    SN_TRY(sn_cublas_open(device));
    cublasLtMatmulHeuristicResult_t *results = sn_alloc(search->count, sizeof *results);
    if (results == NULL) {
        return sn_fail_host_memory();
    }
    size_t before = algorithms->count;
    int count = 0;
    snug_status status = ask_heuristics(device, problem, search, results, &count);
    for (int i = 0; i < count && status == SNUG_OK; i++) {
        if (results[i].state == CUBLAS_STATUS_SUCCESS) {
            status = add_result(&results[i], search->form, i, algorithms);
        }
    }
    sn_free(results);
    if (status == SNUG_OK && algorithms->count == before) {
        return sn_fail(SNUG_UNSUPPORTED, "cuBLASLt has no algorithm for this product");
    }
    return status == SNUG_DEVICE_ERROR ? SNUG_UNSUPPORTED : status;
}

snug_status sn_cublas_launch(sn_cuda_device *device, const sn_problem *problem,
                             const sn_algorithm_config *config, const sn_addresses *addresses,
                             snug_stream stream) {
    cublas_matmul described;
    SN_TRY(describe(problem, addresses->of[SN_ROLE_BIAS], &described));
    cublasLtMatmulAlgo_t cublas_algorithm;
    memcpy(&cublas_algorithm, config->cublas_algorithm, sizeof cublas_algorithm);
    const float alpha = 1;
    const float beta = problem->has_residual ? 1 : 0;
    const void *addend = addresses->of[problem->has_residual ? SN_ROLE_RESIDUAL : SN_ROLE_OUTPUT];
    return CUBLAS(cublasLtMatmul, device->libraries->cublas, &described.operation, &alpha,
                  addresses->of[SN_ROLE_WEIGHTS], &described.right, addresses->of[SN_ROLE_INPUT],
                  &described.left, &beta, addend, &described.output, addresses->of[SN_ROLE_OUTPUT],
                  &described.output, &cublas_algorithm,
                  config->workspace_size > 0 ? addresses->workspace : NULL, config->workspace_size,
                  stream);
}
