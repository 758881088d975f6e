/* Builds, launches and destroys CUDA graphs. */
#include "backend/cuda/device/graphs.h"

#include "base/vector.h"

typedef struct graph_builder {
    CUgraph graph;               /* NULL while the thread builds none */
    SN_VECTOR(CUgraphNode) ends; /* the nodes that the next one follows */
} graph_builder;

static _Thread_local graph_builder builder;

bool sn_cuda_is_building_graph(void) {
    return builder.graph != NULL;
}

snug_status sn_cuda_begin_graph(sn_device *device, snug_stream stream) {
    (void)stream;
    CUgraph graph = NULL;
    SN_TRY(SN_DRIVER_ON(device, cuGraphCreate, &graph, 0));
    builder = (graph_builder){.graph = graph};
    return SNUG_OK;
}

static snug_status end_at(CUgraphNode node) {
    builder.ends.count = 0;
    return sn_vector_push(&builder.ends, node);
}

/* Only an edge between two kernels can let the second start early. */
static snug_status add_edge(CUgraphNode from, CUgraphNode to, bool overlaps) {
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
    SN_TRY(SN_DRIVER(cuGraphNodeGetType, from, &type));
    CUgraphEdgeData edge = {0};
    if (overlaps && type == CU_GRAPH_NODE_TYPE_KERNEL) {
        edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
        edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    }
    return SN_DRIVER(cuGraphAddDependencies, builder.graph, &from, &to, &edge, 1);
}

snug_status sn_cuda_add_kernel_node(const sn_cuda_launch_config *config) {
    const CUDA_KERNEL_NODE_PARAMS parameters = {
        .func = config->function,
        .gridDimX = config->blocks[0],
        .gridDimY = config->blocks[1],
        .gridDimZ = config->blocks[2],
        .blockDimX = config->threads[0],
        .blockDimY = config->threads[1],
        .blockDimZ = config->threads[2],
        .sharedMemBytes = config->shared_bytes,
        .kernelParams = config->arguments,
    };
    CUgraphNode node = NULL;
    SN_TRY(SN_DRIVER(cuGraphAddKernelNode, &node, builder.graph, NULL, 0, &parameters));
    if (config->is_clustered) {
        const CUkernelNodeAttrValue cluster = {.clusterDim = {1, config->blocks[1], 1}};
        SN_TRY(SN_DRIVER(cuGraphKernelNodeSetAttribute, node, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                         &cluster));
    }
    for (size_t i = 0; i < builder.ends.count; i++) {
        SN_TRY(add_edge(builder.ends.items[i], node, config->overlaps));
    }
    return end_at(node);
}

/* A point is a node. After a step that launched nothing there may be none or several, and an empty
 * node joins them. */
snug_status sn_cuda_graph_point(sn_device *device, snug_stream stream, sn_graph_point **point) {
    (void)stream;
    if (builder.ends.count != 1) {
        CUgraphNode node = NULL;
        SN_TRY(SN_DRIVER_ON(device, cuGraphAddEmptyNode, &node, builder.graph, builder.ends.items,
                            builder.ends.count));
        SN_TRY(end_at(node));
    }
    *point = (sn_graph_point *)builder.ends.items[0];
    return SNUG_OK;
}

snug_status sn_cuda_graph_after(sn_device *device, snug_stream stream, sn_graph_point **points,
                                size_t count) {
    (void)device;
    (void)stream;
    builder.ends.count = 0;
    for (size_t i = 0; i < count; i++) {
        /* Steps that launched nothing share the point of the one before. */
        bool is_new = true;
        for (size_t earlier = 0; earlier < i; earlier++) {
            is_new &= points[earlier] != points[i];
        }
        SN_TRY(is_new ? sn_vector_push(&builder.ends, (CUgraphNode)points[i]) : SNUG_OK);
    }
    return SNUG_OK;
}

snug_status sn_cuda_end_graph(sn_device *device, snug_stream stream, sn_graph_exec **graph) {
    (void)stream;
    CUgraphExec executable = NULL;
    snug_status status =
        SN_DRIVER_ON(device, cuGraphInstantiateWithFlags, &executable, builder.graph, 0);
    SN_DRIVER_QUIETLY(device, cuGraphDestroy, builder.graph);
    sn_vector_release(&builder.ends);
    builder.graph = NULL;
    *graph = status == SNUG_OK ? (sn_graph_exec *)executable : NULL;
    return status;
}

snug_status sn_cuda_launch_graph(sn_device *device, sn_graph_exec *graph, snug_stream stream) {
    return SN_DRIVER_ON(device, cuGraphLaunch, (CUgraphExec)graph, stream);
}

void sn_cuda_destroy_graph(sn_device *device, sn_graph_exec *graph) {
    if (graph != NULL) {
        SN_DRIVER_QUIETLY(device, cuGraphExecDestroy, (CUgraphExec)graph);
    }
}
