/* Walks the engine configurations that cuDNN proposes, and builds plans of those that suit. */
#include "backend/cuda/libraries/cudnn_descriptors.h"
#include "backend/cuda/libraries/libraries.h"

/* Room for the notes that later versions add. */
#define NOTE_CAPACITY 32

#define NOTE(name) (1U << CUDNN_NUMERICAL_NOTE_##name)

typedef struct seeker {
    sn_cudnn_pool pool;
    cudnnHandle_t handle;
    const sn_problem *problem;
    const sn_algorithm_search *search;
    sn_algorithms *algorithms;
    int rank; /* of the next configuration to try */
    size_t found;
} seeker;

/* FFT and Winograd's method mix neighbouring windows, which turns exact zeros and counts into
 * noise. */
static unsigned forbidden_notes(const sn_problem *problem, bool takes_anything) {
    unsigned notes = NOTE(REDUCED_PRECISION_REDUCTION) | NOTE(FFT) | NOTE(WINOGRAD) |
                     NOTE(WINOGRAD_TILE_4x4) | NOTE(WINOGRAD_TILE_6x6) | NOTE(WINOGRAD_TILE_13x13);
    notes |= problem->dtype == SNUG_FLOAT32 ? NOTE(DOWN_CONVERT_INPUTS) : 0;
    notes |= problem->is_strict ? NOTE(TENSOR_CORE) : 0;
    return notes | (takes_anything && !problem->is_deterministic ? 0 : NOTE(NONDETERMINISTIC));
}

static snug_status judge_engine(const seeker *self, void *engine) {
    cudnnBackendNumericalNote_t numerics[NOTE_CAPACITY];
    int64_t count = 0;
    SN_TRY(SN_CUDNN_READ(engine, ENGINE_NUMERICAL_NOTE, NUMERICAL_NOTE, NOTE_CAPACITY, &count,
                         numerics));
    unsigned forbidden = forbidden_notes(self->problem, self->search->takes_anything);
    for (int64_t i = 0; i < count; i++) {
        if (numerics[i] < NOTE_CAPACITY && (forbidden >> numerics[i] & 1) != 0) {
            return sn_fail(SNUG_UNSUPPORTED, "the engine has numerical note %d", (int)numerics[i]);
        }
    }
    cudnnBackendBehaviorNote_t habits[NOTE_CAPACITY];
    SN_TRY(
        SN_CUDNN_READ(engine, ENGINE_BEHAVIOR_NOTE, BEHAVIOR_NOTE, NOTE_CAPACITY, &count, habits));
    for (int64_t i = 0; i < count && !self->search->takes_anything; i++) {
        if (habits[i] == CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) {
            return sn_fail(SNUG_UNSUPPORTED, "the engine compiles at run time");
        }
    }
    return SNUG_OK;
}

static snug_status try_configuration(seeker *self, void *configuration) {
    void *engine = NULL;
    int64_t index = 0;
    SN_TRY(SN_CUDNN_BLANK(&self->pool, ENGINE, &engine));
    SN_TRY(SN_CUDNN_READ(configuration, ENGINECFG_ENGINE, BACKEND_DESCRIPTOR, 1, NULL, &engine));
    SN_TRY(SN_CUDNN_READ(engine, ENGINE_GLOBAL_INDEX, INT64, 1, NULL, &index));
    SN_TRY(judge_engine(self, engine));

    const sn_cudnn_attribute attributes[] = {
        SN_CUDNN_PART(EXECUTION_PLAN_ENGINE_CONFIG, configuration),
        SN_CUDNN_ONE(EXECUTION_PLAN_HANDLE, HANDLE, self->handle),
    };
    void *plan = NULL;
    int64_t size = 0;
    SN_TRY(SN_CUDNN_MAKE(NULL, EXECUTION_PLAN, attributes, &plan));
    snug_status status = SN_CUDNN_READ(plan, EXECUTION_PLAN_WORKSPACE_SIZE, INT64, 1, NULL, &size);
    if (status == SNUG_OK && (uint64_t)size > self->search->workspace_limit) {
        status = sn_fail(SNUG_UNSUPPORTED, "the engine wants %zu bytes of workspace", (size_t)size);
    }
    if (status != SNUG_OK) {
        sn_cudnn_destroy(plan);
        return status;
    }
    const sn_algorithm_config config = {
        .solver = self->search->solver,
        .form = self->search->form,
        .rank = self->rank,
        .engine = (int32_t)index,
        .version = sn_cudnn_version(),
        .workspace_size = (uint64_t)size,
    };
    return sn_algorithms_add(self->algorithms, &config, plan);
}

static snug_status make_heuristics(seeker *self, void **heuristics) {
    void *graph = NULL;
    SN_TRY(sn_cudnn_graph(&self->pool, self->handle, self->problem, &graph));
    const cudnnBackendHeurMode_t mode =
        self->search->solver == SN_SOLVER_CUDNN ? CUDNN_HEUR_MODE_A : CUDNN_HEUR_MODE_FALLBACK;
    const sn_cudnn_attribute attributes[] = {
        SN_CUDNN_PART(ENGINEHEUR_OPERATION_GRAPH, graph),
        SN_CUDNN_ONE(ENGINEHEUR_MODE, HEUR_MODE, mode),
    };
    return SN_CUDNN_MAKE(&self->pool, ENGINEHEUR, attributes, heuristics);
}

/* Reads the first `count` configurations, and tries those not yet tried. */
static snug_status try_proposals(seeker *self, void *heuristics, int64_t count) {
    size_t first = self->pool.count;
    for (int64_t i = 0; i < count; i++) {
        void *blank = NULL;
        SN_TRY(SN_CUDNN_BLANK(&self->pool, ENGINECFG, &blank));
    }
    SN_TRY(SN_CUDNN_READ(heuristics, ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, count, &count,
                         self->pool.items + first));
    for (; self->rank < count && self->found < self->search->count; self->rank++) {
        snug_status status = try_configuration(self, self->pool.items[first + (size_t)self->rank]);
        if (status == SNUG_OUT_OF_MEMORY) {
            return status;
        }
        self->found += status == SNUG_OK;
    }
    return SNUG_OK;
}

/* cuDNN works on each configuration that is read, so the whole list is read only if its start
 * does not suffice. */
static snug_status seek(seeker *self) {
    void *heuristics = NULL;
    int64_t all = 0;
    SN_TRY(make_heuristics(self, &heuristics));
    SN_TRY(SN_CUDNN_READ(heuristics, ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, 0, &all, NULL));
    sn_set_message("cuDNN has no engine");
    int64_t start = self->rank + (int64_t)self->search->count;
    if (start < all) {
        SN_TRY(try_proposals(self, heuristics, start));
    }
    if (all > 0 && self->found < self->search->count) {
        SN_TRY(try_proposals(self, heuristics, all));
    }
    return self->found > 0 ? SNUG_OK : SNUG_UNSUPPORTED;
}

snug_status sn_cudnn_find(sn_cuda_device *device, const sn_problem *problem,
                          const sn_algorithm_search *search, sn_algorithms *algorithms) {
    if (problem->convolution.rank == 0) {
        return sn_fail(SNUG_UNSUPPORTED, "this is no convolution");
    }
    SN_TRY(sn_cudnn_open(device));
    sn_cuda_libraries *libraries = device->libraries;
    if (!search->is_tuning) {
        pthread_mutex_lock(&libraries->planning);
    }
    seeker self = {
        .handle = libraries->cudnn[search->is_tuning ? SN_CUDNN_TUNING : SN_CUDNN_PLANS],
        .problem = problem,
        .search = search,
        .algorithms = algorithms,
        .rank = search->first_rank,
    };
    snug_status status = seek(&self);
    sn_cudnn_pool_release(&self.pool);
    if (!search->is_tuning) {
        pthread_mutex_unlock(&libraries->planning);
    }
    return status == SNUG_DEVICE_ERROR ? SNUG_UNSUPPORTED : status;
}
