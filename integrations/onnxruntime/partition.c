/* Snug itself decides what it supports: nodes are written as a model and loaded without building.
 *
 * The whole graph is tried first. Failing that, each node is tried alone, and gets a stage: the
 * most times that any path to it passes from Snug to ONNX Runtime. A path that leaves the supported
 * nodes of one stage comes back only in a later one, so fusing them makes no cycle. Neither does
 * cutting a stage in topological order, which is done wherever Snug declines its nodes together. */
#include "partition.h"

#include "boundary.h"
#include "nesting.h"

typedef struct verdict {
    bool is_supported;
    size_t stage;
} verdict;

typedef struct partitioner {
    const target *where;
    const OrtGraph *graph;
    OrtEpGraphSupportInfo *support;
    claim **claims;
    arena memory;
    node_list nodes;
    size_t *ids;       /* by position */
    verdict *verdicts; /* by id */
    size_t stage_count;
} partitioner;

static node_list part_of(node_list nodes, size_t first, size_t count) {
    return (node_list){nodes.items + first, count};
}

static OrtStatus *log_refusal(const partitioner *self, const OrtNode *node,
                              const OrtStatus *refusal) {
    const char *name;
    const char *op;
    RETURN_IF_ERROR(ort->Node_GetName(node, &name));
    RETURN_IF_ERROR(ort->Node_GetOperatorType(node, &op));
    log_line(self->where->logger, ORT_LOGGING_LEVEL_INFO, "%s; leaving %s '%s' to ONNX Runtime",
             ort->GetErrorMessage(refusal), op, name);
    return NULL;
}

/* Succeeds without an engine if Snug declines. */
static OrtStatus *offer(const partitioner *self, node_list nodes, shared_engine **engine) {
    *engine = NULL;
    OrtStatus *refusal = engine_acquire(self->where, self->graph, nodes, engine);
    if (refusal == NULL || ort->GetErrorCode(refusal) != ORT_NOT_IMPLEMENTED) {
        return refusal;
    }
    OrtStatus *status = nodes.count == 1 ? log_refusal(self, nodes.items[0], refusal) : NULL;
    ort->ReleaseStatus(refusal);
    return status;
}

static OrtStatus *accepts(const partitioner *self, node_list nodes, bool *accepted) {
    shared_engine *engine;
    RETURN_IF_ERROR(offer(self, nodes, &engine));
    *accepted = engine != NULL;
    engine_release(engine);
    return NULL;
}

static OrtStatus *try_to_claim(partitioner *self, node_list nodes, bool *claimed) {
    shared_engine *engine;
    RETURN_IF_ERROR(offer(self, nodes, &engine));
    *claimed = engine != NULL;
    if (!*claimed) {
        return NULL;
    }
    claim *added = malloc(sizeof *added);
    if (added == NULL) {
        engine_release(engine);
        return fail_host_memory();
    }
    *added = (claim){.next = *self->claims, .engine = engine};
    *self->claims = added;
    RETURN_IF_ERROR(ort->Node_GetId(nodes.items[0], &added->first_node));
    const OrtNodeFusionOptions options = {.ort_version_supported = OLDEST_API,
                                          .drop_constant_initializers = true};
    return ort->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(self->support, nodes.items,
                                                              nodes.count, &options);
}

/* Bisects for a long beginning, perhaps empty, that Snug accepts of nodes that it declined. */
static OrtStatus *accepted_beginning(const partitioner *self, node_list nodes, size_t *count) {
    *count = 0;
    for (size_t declined = nodes.count; declined - *count > 1;) {
        size_t middle = *count + (declined - *count) / 2;
        bool accepted;
        RETURN_IF_ERROR(accepts(self, part_of(nodes, 0, middle), &accepted));
        *(accepted ? count : &declined) = middle;
    }
    return NULL;
}

static OrtStatus *claim_in_pieces(partitioner *self, node_list nodes) {
    while (nodes.count > 0) {
        bool claimed;
        RETURN_IF_ERROR(try_to_claim(self, nodes, &claimed));
        if (claimed) {
            return NULL;
        }
        size_t count;
        RETURN_IF_ERROR(accepted_beginning(self, nodes, &count));
        RETURN_IF_ERROR(count > 0 ? try_to_claim(self, part_of(nodes, 0, count), &claimed) : NULL);
        count = count > 0 ? count : 1;
        nodes = part_of(nodes, count, nodes.count - count);
    }
    return NULL;
}

static OrtStatus *is_taken(const OrtNode *node, bool *taken) {
    const char *provider = NULL;
    RETURN_IF_ERROR(ort->Node_GetEpName(node, &provider));
    *taken = provider != NULL && *provider != '\0';
    return NULL;
}

static bool has_sequence(value_list values) {
    bool found = false;
    for (size_t i = 0; i < values.count; i++) {
        const OrtTypeInfo *type;
        found |= kind_of(values.items[i], &type) == ONNX_TYPE_SEQUENCE;
    }
    return found;
}

/* A sequence cannot enter or leave an engine, so a node with one is judged only in its stage. */
static OrtStatus *judge(partitioner *self, node_list alone, bool *is_supported) {
    bool taken;
    RETURN_IF_ERROR(is_taken(alone.items[0], &taken));
    if (taken) {
        return NULL;
    }
    boundary ports;
    RETURN_IF_ERROR(find_boundary(&self->memory, alone, &ports));
    *is_supported = has_sequence(ports.inputs) || has_sequence(ports.outputs);
    return *is_supported ? NULL : accepts(self, alone, is_supported);
}

static OrtStatus *find_stage(partitioner *self, const OrtNode *node, verdict *result) {
    value_list values;
    RETURN_IF_ERROR(values_read_by(&self->memory, node, &values));
    for (size_t i = 0; i < values.count; i++) {
        const OrtNode *producer = NULL;
        RETURN_IF_ERROR(ort->ValueInfo_GetValueProducer(values.items[i], &producer, NULL));
        if (producer != NULL) {
            size_t id;
            RETURN_IF_ERROR(ort->Node_GetId(producer, &id));
            verdict before = self->verdicts[id];
            size_t stage = before.stage + (before.is_supported && !result->is_supported);
            result->stage = stage > result->stage ? stage : result->stage;
        }
    }
    return NULL;
}

static OrtStatus *judge_all(partitioner *self) {
    size_t id_count = 0;
    self->ids = arena_take(&self->memory, self->nodes.count, sizeof *self->ids);
    for (size_t i = 0; self->ids != NULL && i < self->nodes.count; i++) {
        RETURN_IF_ERROR(ort->Node_GetId(self->nodes.items[i], &self->ids[i]));
        id_count = self->ids[i] >= id_count ? self->ids[i] + 1 : id_count;
    }
    self->verdicts = arena_take(&self->memory, id_count, sizeof *self->verdicts);
    if (self->ids == NULL || self->verdicts == NULL) {
        return fail_host_memory();
    }
    for (size_t i = 0; i < self->nodes.count; i++) {
        verdict *result = &self->verdicts[self->ids[i]];
        RETURN_IF_ERROR(judge(self, part_of(self->nodes, i, 1), &result->is_supported));
        RETURN_IF_ERROR(find_stage(self, self->nodes.items[i], result));
        self->stage_count += result->stage == self->stage_count;
    }
    return NULL;
}

static OrtStatus *claim_stages(partitioner *self) {
    node_list members = {arena_take(&self->memory, self->nodes.count, sizeof(void *)), 0};
    if (members.items == NULL) {
        return fail_host_memory();
    }
    for (size_t stage = 0; stage < self->stage_count; stage++) {
        members.count = 0;
        for (size_t i = 0; i < self->nodes.count; i++) {
            verdict found = self->verdicts[self->ids[i]];
            if (found.is_supported && found.stage == stage) {
                members.items[members.count++] = self->nodes.items[i];
            }
        }
        RETURN_IF_ERROR(claim_in_pieces(self, members));
    }
    return NULL;
}

static OrtStatus *claim_graph(partitioner *self) {
    FETCH(&self->memory, Graph, Nodes, self->graph, &self->nodes);
    bool taken = false;
    for (size_t i = 0; i < self->nodes.count && !taken; i++) {
        RETURN_IF_ERROR(is_taken(self->nodes.items[i], &taken));
    }
    /* Bodies are offered before the If or Loop that holds them, which Snug can take only if
     * nothing in them has been fused. */
    bool nested;
    RETURN_IF_ERROR(is_nested(&self->memory, self->graph, &nested));
    if (nested || self->nodes.count == 0) {
        return NULL;
    }
    bool claimed = false;
    RETURN_IF_ERROR(taken ? NULL : try_to_claim(self, self->nodes, &claimed));
    if (claimed) {
        return NULL;
    }
    RETURN_IF_ERROR(judge_all(self));
    return claim_stages(self);
}

OrtStatus *partition(const target *where, const OrtGraph *graph, OrtEpGraphSupportInfo *support,
                     claim **claims) {
    partitioner self = {.where = where, .graph = graph, .support = support, .claims = claims};
    OrtStatus *status = claim_graph(&self);
    arena_release(&self.memory);
    return status;
}

void claims_release(claim **claims) {
    while (*claims != NULL) {
        claim *first = *claims;
        *claims = first->next;
        engine_release(first->engine);
        free(first);
    }
}
