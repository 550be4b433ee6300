/* libcuda: graphs, each a list of the work that a stream captured. */
#include <string.h>

#include "driver.h"

struct CUgraphNode_st {
    Work *work;
    void *data;
    CUgraphNode next;
};

/* An executable graph is its graph, with one more reference. */
struct CUgraph_st {
    CUgraphNode first, *end;
    int references;
};

CUgraph new_graph(void) {
    CUgraph graph = malloc(sizeof *graph);
    *graph = (struct CUgraph_st){.end = &graph->first, .references = 1};
    return graph;
}

void add_node(CUgraph graph, Work *work, const void *data, size_t size) {
    CUgraphNode node = malloc(sizeof *node);
    *node = (struct CUgraphNode_st){work, memcpy(malloc(size), data, size)};
    *graph->end = node;
    graph->end = &node->next;
}

static CUresult release(CUgraph graph) {
    if (!graph) return CUDA_ERROR_INVALID_VALUE;
    if (--graph->references) return CUDA_SUCCESS;
    for (CUgraphNode node = graph->first, next; node; node = next) {
        next = node->next;
        free(node->data);
        free(node);
    }
    free(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    NEED_INIT();
    if (nodes) return CUDA_ERROR_NOT_SUPPORTED;
    *count = 0;
    for (CUgraphNode node = graph->first; node; node = node->next) ++*count;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    NEED_CONTEXT();
    if (!graph) return CUDA_ERROR_INVALID_VALUE;
    graph->references++;
    *executable = (CUgraphExec)graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    CUstreamCaptureStatus status;
    NEED_CONTEXT();
    TRY(use_stream(stream));
    TRY(cuStreamIsCapturing(stream, &status));
    if (status) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    for (CUgraphNode node = ((CUgraph)executable)->first; node; node = node->next)
        node->work(node->data);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    NEED_INIT();
    return release(graph);
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    NEED_INIT();
    return release((CUgraph)executable);
}
