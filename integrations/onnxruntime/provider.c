/* Answers a session's two questions: which nodes Snug takes, and how to run them once fused. */
#include "provider.h"

#include "kernel.h"
#include "partition.h"
#include "runtimes.h"
#include "settings.h"

typedef struct provider {
    OrtEp base;
    target where;
    claim *claims; /* of the latest graph; ONNX Runtime compiles them next, or never */
    bool has_compiled;
} provider;

static const char *get_name(const OrtEp *base) {
    (void)base;
    return PROVIDER_NAME;
}

/* ONNX Runtime only logs a failure here, and goes on without the provider. */
static OrtStatus *get_capability(OrtEp *base, const OrtGraph *graph,
                                 OrtEpGraphSupportInfo *support) {
    provider *self = (provider *)base;
    /* 1.23 numbers each round's fused nodes from 0, and then fails on the names that recur. */
    if (self->has_compiled && host_is_before(24)) {
        return NULL;
    }
    claim *earlier = self->claims;
    self->claims = NULL;
    OrtStatus *status = partition(&self->where, graph, support, &self->claims);
    claims_release(&earlier);
    return status;
}

static OrtStatus *compile_one(const provider *self, arena *memory, const OrtGraph *graph,
                              const OrtNode *fused, OrtNodeComputeInfo **info) {
    node_list nodes;
    FETCH(memory, Graph, Nodes, graph, &nodes);
    for (size_t i = 0; i < nodes.count; i++) {
        size_t id;
        RETURN_IF_ERROR(ort->Node_GetId(nodes.items[i], &id));
        for (const claim *made = self->claims; made != NULL; made = made->next) {
            if (made->first_node == id) {
                return kernel_create(made->engine, fused, self->where.logger, info);
            }
        }
    }
    return fail(ORT_FAIL, "Snug: was asked to compile nodes that it did not claim");
}

static void release_infos(OrtEp *base, OrtNodeComputeInfo **infos, size_t count) {
    (void)base;
    for (size_t i = 0; i < count; i++) {
        kernel_release(infos[i]);
        infos[i] = NULL;
    }
}

static OrtStatus *compile(OrtEp *base, const OrtGraph **graphs, const OrtNode **fused, size_t count,
                          OrtNodeComputeInfo **infos, OrtNode **context_nodes) {
    (void)context_nodes;
    provider *self = (provider *)base;
    self->has_compiled = true;
    arena memory = {0};
    OrtStatus *status = NULL;
    for (size_t i = 0; i < count && status == NULL; i++) {
        status = compile_one(self, &memory, graphs[i], fused[i], &infos[i]);
        if (status != NULL) {
            release_infos(base, infos, i);
        }
    }
    arena_release(&memory);
    return status;
}

static OrtStatus *find_target(const OrtSessionOptions *options, const OrtLogger *process_logger,
                              target *where) {
    OrtKeyValuePairs *entries;
    RETURN_IF_ERROR(ort->GetSessionOptionsConfigEntries(options, &entries));
    settings wishes;
    OrtStatus *status = read_settings(entries, &wishes);
    if (status == NULL) {
        where->precision = wishes.engine.precision;
        status = runtime_join(&wishes.runtime, process_logger, &where->place);
    }
    ort->ReleaseKeyValuePairs(entries);
    return status;
}

OrtStatus *provider_create(const OrtSessionOptions *options, const OrtLogger *logger,
                           const OrtLogger *process_logger, OrtEp **result) {
    target where = {.logger = logger};
    RETURN_IF_ERROR(find_target(options, process_logger, &where));
    provider *self = malloc(sizeof *self);
    if (self == NULL) {
        runtime_leave(where.place);
        return fail_host_memory();
    }
    *self = (provider){.base = {.ort_version_supported = OLDEST_API,
                                .GetName = get_name,
                                .GetCapability = get_capability,
                                .Compile = compile,
                                .ReleaseNodeComputeInfos = release_infos},
                       .where = where};
    *result = &self->base;
    return NULL;
}

void provider_release(OrtEp *base) {
    provider *self = (provider *)base;
    if (self != NULL) {
        claims_release(&self->claims);
        runtime_leave(self->where.place);
        free(self);
    }
}
