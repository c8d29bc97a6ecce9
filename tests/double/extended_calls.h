// The end of driver.cpp for CUDA: raised limits, early launches, pools and graphs.
#pragma once

namespace {

struct Pool : Object {};

struct Node {
    Launch launch;
    std::vector<size_t> after;
};

// A node's handle is its position, counted from 1.
struct Graph : Object {
    size_t position_of(const void *node) const {
        size_t position = reinterpret_cast<uintptr_t>(node) - 1;
        require(position < nodes.size(), "invalid node");
        return position;
    }

    std::vector<Node> nodes;
    const void *definition = nullptr; // of an executable graph
};

// Later nodes go first wherever the edges allow, so that a missing edge shows.
void run_node(const std::vector<Node> &nodes, size_t position, std::vector<bool> &done) {
    if (done[position])
        return;
    done[position] = true;
    std::vector<size_t> after = nodes[position].after;
    std::sort(after.rbegin(), after.rend());
    for (size_t earlier : after)
        run_node(nodes, earlier, done);
    run_launch(nodes[position].launch);
}

} // namespace

API(FuncSetAttribute)(void *function, int attribute, int bytes) {
    return call(IN_CONTEXT, [=] {
        auto module = find<Module>(function);
        require(attribute == CV_FUNCTION_DYNAMIC_SHARED_LIMIT, "unknown attribute");
        require(static_cast<int>(module->static_shared_bytes()) + bytes <=
                    current_card().raised_shared_bytes,
                "too much shared memory");
        module->dynamic_shared_limit = bytes;
    });
}

API(LaunchKernelEx)
(const cv_driver_launch *asked, void *function, void **parameters, void **extra) {
    return call(IN_CONTEXT, [=] {
        require(asked->attribute_count == 1 && asked->attributes->id == CV_LAUNCH_PROGRAMMATIC,
                "only programmatic launches are emulated");
        require(current_card().architecture >= 90, "programmatic launches need sm_90");
        cv_driver_node node = {function, {}, {}, asked->shared_bytes, parameters, extra, {}, {}};
        std::copy_n(asked->grid, 3, node.grid);
        std::copy_n(asked->block, 3, node.block);
        Launch launch = check_launch(node);
        launch.starts_early = asked->attributes->value;
        find_stream(asked->stream)->add([launch] { run_launch(launch); });
    });
}

API(MemPoolCreate)(void **pool, const cv_driver_pool *) {
    return call(ANYWHERE, [=] { create<Pool>(pool); });
}

API(MemPoolSetAttribute)(void *pool, int, void *) {
    return call(ANYWHERE, [=] { find<Pool>(pool); });
}

API(MemPoolDestroy)(void *pool) {
    return call(RELEASES, [=] { destroy<Pool>(pool); });
}

API(MemAllocFromPoolAsync)(void **address, size_t bytes, void *pool, void *stream) {
    return call(IN_CONTEXT, [=] {
        find<Pool>(pool);
        find_stream(stream);
        *address = allocate(bytes, false);
    });
}

API(MemFreeAsync)(void *address, void *stream) {
    return call(IN_CONTEXT | RELEASES, [=] {
        require(allocations.count(static_cast<char *>(address)), "freeing what was not allocated");
        find_stream(stream)->add([address] { release(address, false); });
    });
}

API(GraphCreate)(void **graph, unsigned) {
    return call(ANYWHERE, [=] { create<Graph>(graph); });
}

API(GraphDestroy)(void *graph) {
    return call(RELEASES, [=] { destroy<Graph>(graph); });
}

API(GraphAddKernelNode_v2)
(void **node, void *graph, void *const *, size_t dependencies, const cv_driver_node *parameters) {
    return call(IN_CONTEXT, [=] {
        require(dependencies == 0, "edges are emulated only when added by themselves");
        std::vector<Node> &nodes = find<Graph>(graph)->nodes;
        nodes.push_back({check_launch(*parameters), {}});
        *node = reinterpret_cast<void *>(nodes.size()); // NOLINT(performance-no-int-to-ptr)
    });
}

API(GraphAddDependencies_v2)
(void *handle, void *const *from, void *const *to, const cv_driver_edge *edges, size_t count) {
    return call(IN_CONTEXT, [=] {
        auto graph = find<Graph>(handle);
        for (size_t i = 0; i < count; i++) {
            size_t earlier = graph->position_of(from[i]), later = graph->position_of(to[i]);
            Node &node = graph->nodes[later];
            require(earlier < later, "an edge that runs backwards");
            require(!std::count(node.after.begin(), node.after.end(), earlier), "a repeated edge");
            node.after.push_back(earlier);
            bool is_programmatic = edges && edges[i].type == CV_EDGE_PROGRAMMATIC;
            require(!is_programmatic || current_card().architecture >= 90,
                    "programmatic edges need sm_90");
            node.launch.starts_early |= is_programmatic;
        }
    });
}

API(GraphInstantiateWithFlags)(void **executable, void *graph, unsigned long long) {
    return call(IN_CONTEXT, [=] {
        auto definition = find<Graph>(graph);
        Graph &copy = create<Graph>(executable);
        copy.nodes = definition->nodes;
        copy.definition = graph;
    });
}

API(GraphExecKernelNodeSetParams_v2)(void *handle, void *node, const cv_driver_node *parameters) {
    return call(IN_CONTEXT, [=] {
        auto graph = find<Graph>(handle);
        Launch &launch = graph->nodes[find<Graph>(graph->definition)->position_of(node)].launch;
        bool starts_early = launch.starts_early;
        launch = check_launch(*parameters);
        launch.starts_early = starts_early;
    });
}

API(GraphLaunch)(void *graph, void *stream) {
    return call(IN_CONTEXT, [=] {
        find_stream(stream)->add([nodes = find<Graph>(graph)->nodes] {
            std::vector<bool> done(nodes.size());
            for (size_t position = nodes.size(); position-- > 0;)
                run_node(nodes, position, done);
        });
    });
}

API(GraphExecDestroy)(void *graph) {
    return call(RELEASES, [=] { destroy<Graph>(graph); });
}
