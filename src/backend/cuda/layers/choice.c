/* First choices by heuristics, and a bounded cache of all choices. Steps hold their own
 * references, so dropping a choice costs only the time to make it again. */
#include "backend/cuda/layers/choice.h"

#include "backend/cuda/layers/libraries.h"
#include "backend/cuda/layers/records.h"

/* Kept apart, so that a stream of new shapes cannot push out what was tuned. */
#define MOST_GUESSED 512
#define MOST_TUNED 2048

#define SMALL_WORKSPACE ((size_t)1 << 20)

typedef struct sn_cached_choice {
    TAILQ_ENTRY(sn_cached_choice) link;
    sn_choice_queue *queue;
    sn_problem problem;
    sn_method *method;
} cached_choice;

static void drop(sn_cuda_libraries *libraries, cached_choice *choice) {
    sn_map_remove(&libraries->choices, &choice->problem, sizeof choice->problem);
    TAILQ_REMOVE(&choice->queue->order, choice, link);
    choice->queue->count--;
    sn_method_release(choice->method);
    sn_free(choice);
}

static void shorten(sn_cuda_libraries *libraries, sn_choice_queue *queue, size_t count) {
    cached_choice *oldest = TAILQ_FIRST(&queue->order);
    while (queue->count > count) {
        cached_choice *next = TAILQ_NEXT(oldest, link);
        drop(libraries, oldest);
        oldest = next;
    }
}

/* Without the memory to remember it, a choice is merely made again. */
static void add(sn_cuda_libraries *libraries, sn_choice_queue *queue, const sn_problem *problem,
                sn_method *method) {
    cached_choice *choice = sn_alloc(1, sizeof *choice);
    if (choice == NULL ||
        sn_map_put(&libraries->choices, problem, sizeof *problem, choice) != SNUG_OK) {
        sn_free(choice);
        return;
    }
    choice->queue = queue;
    choice->problem = *problem;
    choice->method = sn_method_retain(method);
    TAILQ_INSERT_TAIL(&queue->order, choice, link);
    queue->count++;
}

void sn_remember_method(sn_cuda_device *device, const sn_problem *problem, sn_method *method,
                        bool is_tuned) {
    sn_cuda_libraries *libraries = device->libraries;
    sn_choice_queue *queue = is_tuned ? &libraries->tuned : &libraries->guessed;
    pthread_mutex_lock(&libraries->choosing);
    cached_choice *earlier = sn_map_get(&libraries->choices, problem, sizeof *problem);
    if (earlier == NULL || earlier->queue != &libraries->tuned) {
        if (earlier != NULL) {
            drop(libraries, earlier);
        }
        add(libraries, queue, problem, method);
        shorten(libraries, queue, is_tuned ? MOST_TUNED : MOST_GUESSED);
    }
    pthread_mutex_unlock(&libraries->choosing);
}

void sn_forget_choices(sn_cuda_device *device) {
    sn_cuda_libraries *libraries = device->libraries;
    shorten(libraries, &libraries->guessed, 0);
    shorten(libraries, &libraries->tuned, 0);
    sn_map_release(&libraries->choices, NULL);
}

static sn_method *look_up(sn_cuda_libraries *libraries, const sn_problem *problem,
                          bool only_tuned) {
    sn_method *method = NULL;
    pthread_mutex_lock(&libraries->choosing);
    cached_choice *choice = sn_map_get(&libraries->choices, problem, sizeof *problem);
    if (choice != NULL && (!only_tuned || choice->queue == &libraries->tuned)) {
        TAILQ_REMOVE(&choice->queue->order, choice, link);
        TAILQ_INSERT_TAIL(&choice->queue->order, choice, link);
        method = sn_method_retain(choice->method);
    }
    pthread_mutex_unlock(&libraries->choosing);
    return method;
}

sn_method *sn_tuned_method(sn_cuda_device *device, const sn_problem *problem) {
    sn_method *method = look_up(device->libraries, problem, true);
    sn_recipe recipe;
    if (method == NULL && sn_read_record(device, problem, &recipe)) {
        method = sn_method_from_recipe(device, problem, &recipe);
        if (method != NULL) {
            sn_remember_method(device, problem, method, true);
        }
    }
    return method;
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
                              const sn_search *searches, size_t count, sn_methods *found) {
    snug_status status = SNUG_UNSUPPORTED;
    for (size_t i = 0; i < count && status == SNUG_UNSUPPORTED; i++) {
        status = sn_find_methods(device, problem, &searches[i], found);
    }
    return status;
}

static snug_status guess_product(sn_cuda_device *device, const sn_problem *problem,
                                 sn_methods *found) {
    sn_search searches[] = {
        {.form = SN_FORM_WHOLE}, {.form = SN_FORM_SUMS}, {.form = SN_FORM_BARE}};
    for (size_t i = 0; i < SN_COUNT_OF(searches); i++) {
        searches[i].solver = SN_SOLVER_CUBLAS;
        searches[i].count = 1;
        searches[i].workspace_limit = SMALL_WORKSPACE;
    }
    return find_first(device, problem, searches, SN_COUNT_OF(searches), found);
}

static snug_status guess_convolution(sn_cuda_device *device, const sn_problem *problem,
                                     sn_methods *found) {
    size_t modest = modest_workspace(problem);
    const sn_search searches[] = {
        {SN_SOLVER_CUDNN, SN_FORM_WHOLE, 1, modest, 0, false},
        {SN_SOLVER_CUDNN, SN_FORM_BARE, 1, modest, 0, false},
        {SN_SOLVER_CUDNN, SN_FORM_BARE, 1, 4 * modest, 0, false},
        {SN_SOLVER_CUDNN_FALLBACK, SN_FORM_BARE, 1, 4 * modest, 0, false},
        {SN_SOLVER_CUDNN, SN_FORM_BARE, 1, SN_MAX_BYTES, 0, true},
        {SN_SOLVER_CUDNN_FALLBACK, SN_FORM_BARE, 1, SN_MAX_BYTES, 0, true},
    };
    return find_first(device, problem, searches, SN_COUNT_OF(searches), found);
}

static snug_status choose_library(sn_cuda_device *device, const sn_problem *problem,
                                  sn_method **method) {
    *method = sn_tuned_method(device, problem);
    if (*method != NULL) {
        return SNUG_OK;
    }
    sn_methods found = {0};
    snug_status status = guess_product(device, problem, &found);
    if (status == SNUG_UNSUPPORTED && problem->convolution.rank > 0) {
        status = guess_convolution(device, problem, &found);
    }
    if (status == SNUG_OK) {
        *method = sn_method_retain(found.items[0]);
        sn_remember_method(device, problem, *method, false);
    }
    sn_methods_release(&found);
    return status;
}

snug_status sn_choose_method(sn_cuda_device *device, const sn_problem *problem,
                             sn_method **method) {
    *method = look_up(device->libraries, problem, false);
    if (*method != NULL) {
        return SNUG_OK;
    }
    const sn_search search = {.solver = SN_SOLVER_TILES, .count = 1};
    sn_methods found = {0};
    snug_status status = sn_find_methods(device, problem, &search, &found);
    if (status == SNUG_OK) {
        *method = sn_method_retain(found.items[0]);
    }
    sn_methods_release(&found);
    return status == SNUG_UNSUPPORTED ? choose_library(device, problem, method) : status;
}
