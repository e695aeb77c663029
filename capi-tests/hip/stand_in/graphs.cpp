// Graphs of kernels. Where dependencies leave a choice, the node added last runs first, so a missing one shows.
#include <algorithm>

#include "runtime.h"

namespace stand_in {

struct Node {
    Work work;
    size_t position;
    std::vector<size_t> after;
};

// The last graph to refer to it calls the function.
struct UserObject {
    void (*destructor)(void*);
    void* data;

    ~UserObject() { destructor(data); }
};

// The device memory in which an executable graph keeps its kernels' arguments. AMD's runtime takes a new slot for each
// update, and frees them only with the executable.
struct ArgumentSlots {
    static constexpr ptrdiff_t SLOT_BYTES = 512;
    const int device = current_device();
    ptrdiff_t bytes = 0;

    void take(size_t slots) { bytes += slots * SLOT_BYTES, reserve(device, slots * SLOT_BYTES); }
    ~ArgumentSlots() { reserve(device, -bytes); }
};

// An executable graph is a copy, and so is a launch that is queued.
struct Graph {
    std::vector<std::shared_ptr<const Node>> nodes;
    std::vector<std::shared_ptr<UserObject>> user_objects;
    std::shared_ptr<ArgumentSlots> slots;
};

namespace {

constexpr unsigned WITHOUT_DESTRUCTOR_SYNC = 1, MOVE_REFERENCE = 1;

struct KernelNode {
    Index3 threads;
    void** extra;
    Function* function;
    Index3 grid;
    void** parameters;
    unsigned shared_bytes;

    Status prepare(Work& work) const {
        return extra ? refuse(INVALID_VALUE) : prepare_launch(function, grid, threads, shared_bytes, parameters, work);
    }
};

void replay(const Graph& graph) {
    std::vector<bool> done(graph.nodes.size());
    const std::function<void(size_t)> run = [&](size_t position) {
        if (done[position]) return;
        done[position] = true;
        std::for_each(graph.nodes[position]->after.rbegin(), graph.nodes[position]->after.rend(), run);
        graph.nodes[position]->work();
    };
    for (size_t position = graph.nodes.size(); position-- > 0;) run(position);
}

}  // namespace

Graph* new_graph() { return new Graph; }

void destroy(Graph* graph) { delete graph; }

void append(Graph& graph, Work work) {
    Node node{std::move(work), graph.nodes.size(), {}};
    if (node.position > 0) node.after.push_back(node.position - 1);
    graph.nodes.push_back(std::make_shared<Node>(std::move(node)));
}

extern "C" {

Status hipGraphCreate(Graph** graph, unsigned flags) {
    return flags ? refuse(INVALID_VALUE) : (*graph = new Graph, SUCCESS);
}

Status hipGraphDestroy(Graph* graph) {
    const auto held = lock();
    return destroy(graph), SUCCESS;
}

Status hipGraphExecDestroy(Graph* executable) { return hipGraphDestroy(executable); }

Status hipUserObjectCreate(UserObject** object, void* data, void (*destructor)(void*), unsigned references, unsigned flags) {
    if (!destructor || flags != WITHOUT_DESTRUCTOR_SYNC) return refuse(INVALID_VALUE);
    if (references != 1) fail("only user objects with one reference are modelled");
    return *object = new UserObject{destructor, data}, SUCCESS;
}

Status hipUserObjectRelease(UserObject* object, unsigned) { return delete object, SUCCESS; }

Status hipGraphRetainUserObject(Graph* graph, UserObject* object, unsigned references, unsigned flags) {
    if (!graph || !object) return refuse(INVALID_VALUE);
    if (references != 1 || flags != MOVE_REFERENCE) fail("only moving a user object's one reference is modelled");
    return graph->user_objects.emplace_back(object), SUCCESS;
}

Status hipGraphAddKernelNode(const Node** handle, Graph* graph, const Node* const* after, size_t count,
                             const KernelNode* kernel) {
    Node node{{}, graph->nodes.size(), {}};
    if (const Status status = kernel->prepare(node.work)) return status;
    for (size_t i = 0; i < count; i++) {
        if (std::count(after, after + count, after[i]) > 1) return refuse(INVALID_VALUE);
        node.after.push_back(after[i]->position);
    }
    return *handle = graph->nodes.emplace_back(std::make_shared<Node>(std::move(node))).get(), SUCCESS;
}

Status hipGraphInstantiate(Graph** executable, Graph* graph, const Node**, char*, size_t) {
    const auto held = lock();
    *executable = new Graph{graph->nodes, graph->user_objects, std::make_shared<ArgumentSlots>()};
    return (*executable)->slots->take(graph->nodes.size()), SUCCESS;
}

Status hipGraphExecKernelNodeSetParams(Graph* executable, const Node* original, const KernelNode* kernel) {
    Node node = *original;
    if (const Status status = kernel->prepare(node.work)) return status;
    const auto held = lock();
    executable->slots->take(1);
    return executable->nodes.at(original->position) = std::make_shared<Node>(std::move(node)), SUCCESS;
}

Status hipGraphLaunch(Graph* executable, Stream* stream) {
    const auto held = lock();
    if (const Status status = check_stream_device(stream, executable->slots->device)) return status;
    return enqueue(stream, [graph = *executable] { replay(graph); });
}
}

}  // namespace stand_in
