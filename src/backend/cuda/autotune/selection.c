/* First selections by heuristics, and a bounded cache of all selections. Steps hold their own
 * references, so dropping a selection costs only the time to make it again. */
#include "backend/cuda/autotune/selection.h"

#include "backend/cuda/autotune/records.h"
#include "backend/cuda/libraries/libraries.h"

/* Kept apart, so that a stream of new shapes cannot push out what was tuned. */
#define MOST_GUESSED 512
#define MOST_TUNED 2048

#define SMALL_WORKSPACE ((size_t)1 << 20)

typedef struct sn_cached_selection {
    TAILQ_ENTRY(sn_cached_selection) link;
    sn_selection_queue *queue;
    sn_problem problem;
    sn_algorithm *algorithm;
} cached_selection;

static void drop(sn_cuda_libraries *libraries, cached_selection *selection) {
    sn_map_remove(&libraries->selections, &selection->problem, sizeof selection->problem);
    TAILQ_REMOVE(&selection->queue->order, selection, link);
    selection->queue->count--;
    sn_algorithm_release(selection->algorithm);
    sn_free(selection);
}

static void shorten(sn_cuda_libraries *libraries, sn_selection_queue *queue, size_t count) {
    cached_selection *oldest = TAILQ_FIRST(&queue->order);
    while (queue->count > count) {
        cached_selection *next = TAILQ_NEXT(oldest, link);
        drop(libraries, oldest);
        oldest = next;
    }
}

/* Without the memory to remember it, a selection is merely made again. */
static void add(sn_cuda_libraries *libraries, sn_selection_queue *queue, const sn_problem *problem,
                sn_algorithm *algorithm) {
    cached_selection *selection = sn_alloc(1, sizeof *selection);
    if (selection == NULL ||
        sn_map_put(&libraries->selections, problem, sizeof *problem, selection) != SNUG_OK) {
        sn_free(selection);
        return;
    }
    selection->queue = queue;
    selection->problem = *problem;
    selection->algorithm = sn_algorithm_retain(algorithm);
    TAILQ_INSERT_TAIL(&queue->order, selection, link);
    queue->count++;
}

void sn_remember_algorithm(sn_cuda_device *device, const sn_problem *problem,
                           sn_algorithm *algorithm, bool is_tuned) {
    sn_cuda_libraries *libraries = device->libraries;
    sn_selection_queue *queue = is_tuned ? &libraries->tuned : &libraries->guessed;
    pthread_mutex_lock(&libraries->selecting);
    cached_selection *earlier = sn_map_get(&libraries->selections, problem, sizeof *problem);
    if (earlier == NULL || earlier->queue != &libraries->tuned) {
        if (earlier != NULL) {
            drop(libraries, earlier);
        }
        add(libraries, queue, problem, algorithm);
        shorten(libraries, queue, is_tuned ? MOST_TUNED : MOST_GUESSED);
    }
    pthread_mutex_unlock(&libraries->selecting);
}

void sn_forget_selections(sn_cuda_device *device) {
    sn_cuda_libraries *libraries = device->libraries;
    shorten(libraries, &libraries->guessed, 0);
    shorten(libraries, &libraries->tuned, 0);
    sn_map_release(&libraries->selections, NULL);
}

static sn_algorithm *look_up(sn_cuda_libraries *libraries, const sn_problem *problem,
                             bool only_tuned) {
    sn_algorithm *algorithm = NULL;
    pthread_mutex_lock(&libraries->selecting);
    cached_selection *selection = sn_map_get(&libraries->selections, problem, sizeof *problem);
    if (selection != NULL && (!only_tuned || selection->queue == &libraries->tuned)) {
        TAILQ_REMOVE(&selection->queue->order, selection, link);
        TAILQ_INSERT_TAIL(&selection->queue->order, selection, link);
        algorithm = sn_algorithm_retain(selection->algorithm);
    }
    pthread_mutex_unlock(&libraries->selecting);
    return algorithm;
}

sn_algorithm *sn_tuned_algorithm(sn_cuda_device *device, const sn_problem *problem,
                                 bool is_tuning) {
    sn_algorithm *algorithm = look_up(device->libraries, problem, true);
    sn_algorithm_config config;
    if (algorithm == NULL && sn_read_record(device, problem, &config)) {
        algorithm = sn_algorithm_from_config(device, problem, &config, is_tuning);
        if (algorithm != NULL) {
            sn_remember_algorithm(device, problem, algorithm, true);
        }
    }
    return algorithm;
}

/* Room for cuDNN to copy each tensor once, as it does to pad odd channels. */
static size_t modest_workspace(const sn_problem *problem) {
    static const sn_role roles[] = {SN_ROLE_INPUT, SN_ROLE_WEIGHTS, SN_ROLE_OUTPUT};
    size_t size = 0;
    for (size_t i = 0; i < SN_COUNT_OF(roles); i++) {
        const sn_tensor tensor = sn_convolution_tensor(problem, roles[i]);
        size += (size_t)sn_tensor_count(&tensor) * snug_dtype_size(tensor.dtype);
    }
    return SMALL_WORKSPACE + size + size / 4;
}

static snug_status find_first(sn_cuda_device *device, const sn_problem *problem,
                              const sn_algorithm_search *searches, size_t count,
                              sn_algorithms *found) {
    snug_status status = SNUG_UNSUPPORTED;
    for (size_t i = 0; i < count && status == SNUG_UNSUPPORTED; i++) {
        status = sn_find_algorithms(device, problem, &searches[i], found);
    }
    return status;
}

static snug_status guess_gemm(sn_cuda_device *device, const sn_problem *problem,
                              sn_algorithms *found) {
    sn_algorithm_search searches[] = {
        {.form = SN_FORM_WHOLE}, {.form = SN_FORM_NO_ACTIVATION}, {.form = SN_FORM_BARE}};
    for (size_t i = 0; i < SN_COUNT_OF(searches); i++) {
        searches[i].solver = SN_SOLVER_CUBLAS;
        searches[i].count = 1;
        searches[i].workspace_limit = SMALL_WORKSPACE;
    }
    return find_first(device, problem, searches, SN_COUNT_OF(searches), found);
}

static snug_status guess_convolution(sn_cuda_device *device, const sn_problem *problem,
                                     sn_algorithms *found) {
    size_t modest = modest_workspace(problem);
    const sn_algorithm_search searches[] = {
        {SN_SOLVER_CUDNN, SN_FORM_WHOLE, 1, modest, 0, false, false},
        {SN_SOLVER_CUDNN, SN_FORM_BARE, 1, modest, 0, false, false},
        {SN_SOLVER_CUDNN, SN_FORM_BARE, 1, 4 * modest, 0, false, false},
        {SN_SOLVER_CUDNN_FALLBACK, SN_FORM_BARE, 1, 4 * modest, 0, false, false},
        {SN_SOLVER_CUDNN, SN_FORM_BARE, 1, SN_MAX_BYTES, 0, true, false},
        {SN_SOLVER_CUDNN_FALLBACK, SN_FORM_BARE, 1, SN_MAX_BYTES, 0, true, false},
    };
    return find_first(device, problem, searches, SN_COUNT_OF(searches), found);
}

static snug_status choose_library(sn_cuda_device *device, const sn_problem *problem,
                                  sn_algorithm **algorithm) {
    *algorithm = sn_tuned_algorithm(device, problem, false);
    if (*algorithm != NULL) {
        return SNUG_OK;
    }
    sn_algorithms found = {0};
    snug_status status = guess_gemm(device, problem, &found);
    if (status == SNUG_UNSUPPORTED && problem->convolution.rank > 0) {
        status = guess_convolution(device, problem, &found);
    }
    if (status == SNUG_OK) {
        *algorithm = sn_algorithm_retain(found.items[0]);
        sn_remember_algorithm(device, problem, *algorithm, false);
    }
    sn_algorithms_release(&found);
    return status;
}

snug_status sn_select_algorithm(sn_cuda_device *device, const sn_problem *problem,
                                sn_algorithm **algorithm) {
    *algorithm = look_up(device->libraries, problem, false);
    if (*algorithm == NULL) {
        *algorithm = sn_first_own_algorithm(problem);
    }
    return *algorithm != NULL ? SNUG_OK : choose_library(device, problem, algorithm);
}
