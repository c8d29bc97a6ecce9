// The stand-in for libcuda, or with -DMUSA for libmusa. README.md says how to use it.
#include <algorithm>
#include <chrono>
#include <cstring>
#include <mutex>
#include <sstream>
#include <utility>

#include "backends/gpu/drivers/api.h"
#include "card.h"
#include "host_compiler.h"

#define EXPORT extern "C" __attribute__((visibility("default")))
#ifdef MUSA
#define API(name) EXPORT int mu##name
#else
#define API(name) EXPORT int cu##name
#endif

namespace {

struct Card {
    int architecture, warp_size, shared_bytes, raised_shared_bytes;
};

// CONVOLT_DOUBLE_ARCH lists one architecture for each card.
std::vector<Card> list_cards() {
#ifdef MUSA
    return {{21, 128, 28 << 10, 28 << 10}};
#else
    const char *setting = getenv("CONVOLT_DOUBLE_ARCH");
    std::istringstream list(setting ? setting : "90");
    std::vector<Card> cards;
    for (int architecture = 0; list >> architecture; list.ignore()) {
        int kibibytes = architecture == 90 || architecture == 100 ? 227
                        : architecture == 80                      ? 163
                                                                  : 99;
        cards.push_back({architecture, 32, 48 << 10, (architecture < 80 ? 64 : kibibytes) << 10});
    }
    return cards;
#endif
}

Card card_at(int device) {
    std::vector<Card> cards = list_cards();
    require(device >= 0 && device < static_cast<int>(cards.size()), "invalid device",
            INVALID_DEVICE);
    return cards[device];
}

struct Context {
    Card card;
    int retained;
};

std::mutex lock;
bool initialised;
std::map<int, Context> contexts;
long calls_until_failure, misuses, waits;
thread_local std::vector<Context *> context_stack;
thread_local std::string last_cause;

// A call that gives something back cannot be made to fail, and counts as a misuse if it does.
enum Kind { ANYWHERE = 0, IN_CONTEXT = 1, RELEASES = 2 };

template <class Body>
int call(int kind, Body body) {
    std::lock_guard<std::mutex> held(lock);
    try {
        require((kind & RELEASES) || calls_until_failure == 0 || --calls_until_failure > 0,
                "injected failure", UNKNOWN);
        require(!(kind & IN_CONTEXT) || !context_stack.empty(), "no current context",
                INVALID_CONTEXT);
        body();
        return SUCCESS;
    } catch (const Failure &failure) {
        last_cause = failure.cause;
        if (kind & RELEASES) {
            misuses++;
            fprintf(stderr, "GPU double: %s\n", last_cause.c_str());
        }
        return failure.result;
    }
}

const Card &current_card() {
    return context_stack.back()->card;
}

int attribute_of(const Card &card, int attribute) {
    switch (attribute) {
    case CV_ATTRIBUTE_SHARED_BYTES: return card.shared_bytes;
    case CV_ATTRIBUTE_RAISED_SHARED_BYTES: return card.raised_shared_bytes;
    case CV_ATTRIBUTE_WARP_SIZE: return card.warp_size;
    case CV_ATTRIBUTE_MULTIPROCESSORS:
        return static_cast<int>(number_setting("CONVOLT_DOUBLE_MULTIPROCESSORS", 4));
    case CV_ATTRIBUTE_L2_BYTES:
        return static_cast<int>(number_setting("CONVOLT_DOUBLE_L2", 50 << 20));
    case CV_ATTRIBUTE_MAJOR: return card.architecture / 10;
    case CV_ATTRIBUTE_MINOR: return card.architecture % 10;
    case CV_ATTRIBUTE_HAS_POOLS: return 1;
    default: throw Failure{INVALID_VALUE, "unknown attribute"};
    }
}

void require_device_memory(const void *address, size_t bytes) {
    require(allocation_of(address, bytes) != nullptr, "a copy outside device memory");
}

void queue_copy(void *target, const void *source, size_t bytes, void *stream) {
    find_stream(stream)->add([=] { memmove(target, source, bytes); });
}

void finish(void *handle) {
    waits++;
    auto stream = find_stream(handle);
    stream->run_until(stream->added);
    raise_fault();
}

void reach(const Event &event) {
    if (event.stream)
        event.stream->run_until(event.position);
    raise_fault();
}

Launch check_launch(const cv_driver_node &node) {
    auto module = find<Module>(node.function);
    const unsigned *grid = node.grid;
    require(grid[0] && grid[1] && grid[2], "an empty grid");
    require(grid[0] <= INT32_MAX && grid[1] <= 65535 && grid[2] <= 65535, "too large a grid");
    require(node.block[0] && node.block[0] <= 1024 && node.block[1] == 1 && node.block[2] == 1,
            "a block of the wrong size");
    Launch launch = {
        module->image, {grid[0], grid[1], grid[2]}, node.block[0], node.shared_bytes, {}, false};
    require(node.shared_bytes <= module->dynamic_shared_limit, "too much shared memory");
    if (const KernelImage *image = module->image) {
        require(static_cast<int>(launch.threads) <= image->max_threads,
                "more threads than the kernel's launch bounds");
        require(image->cluster_blocks <= 8 && grid[2] % image->cluster_blocks == 0,
                "an invalid cluster size");
        require(image->argument_bytes <= 4096, "too many bytes of arguments");
        const char *arguments = static_cast<char *>(node.parameters[0]);
        launch.arguments.assign(arguments, arguments + image->argument_bytes);
        if (image->map_bytes > 0) {
            const char *maps = static_cast<char *>(node.parameters[1]);
            launch.arguments.insert(launch.arguments.end(), maps, maps + image->map_bytes);
        }
    }
    return launch;
}

} // namespace

// For tests

// Makes the count-th call from now fail (0: none). Returns what was left of the previous count.
EXPORT long double_fail_call(long count) {
    std::lock_guard<std::mutex> held(lock);
    return std::exchange(calls_until_failure, count);
}

// All that has not been given back, and every bad attempt to give something back.
EXPORT long double_outstanding() {
    std::lock_guard<std::mutex> held(lock);
    finish_all_streams();
    long count = static_cast<long>(objects.size() + allocations.size()) + misuses;
    for (auto &[device, context] : contexts)
        count += context.retained;
    return count;
}

// How often the host has waited for a stream.
EXPORT long double_waits() {
    std::lock_guard<std::mutex> held(lock);
    return waits;
}

EXPORT long double_context_depth() {
    return static_cast<long>(context_stack.size());
}

// Devices and contexts

API(Init)(unsigned) {
    return call(ANYWHERE, [] {
        require(!list_cards().empty(), "no device is detected", NO_DEVICE);
        initialised = true;
    });
}

API(DriverGetVersion)(int *version) {
    return call(ANYWHERE, [=] {
        *version = static_cast<int>(number_setting("CONVOLT_DOUBLE_DRIVER_VERSION", 13000));
    });
}

API(GetErrorString)(int, const char **text) {
    *text = last_cause.c_str();
    return SUCCESS;
}

API(DeviceGetCount)(int *count) {
    return call(ANYWHERE, [=] {
        require(initialised, "not initialised", NOT_INITIALIZED);
        *count = static_cast<int>(list_cards().size());
    });
}

API(DeviceGet)(int *device, int ordinal) {
    return call(ANYWHERE, [=] { card_at(*device = ordinal); });
}

API(DeviceGetName)(char *name, int capacity, int device) {
    return call(ANYWHERE,
                [=] { snprintf(name, capacity, "Emulated GPU %d", card_at(device).architecture); });
}

API(DeviceGetAttribute)(int *value, int attribute, int device) {
    return call(ANYWHERE, [=] { *value = attribute_of(card_at(device), attribute); });
}

// Tests change the cards between sessions, so each architecture has a context of its own.
API(DevicePrimaryCtxRetain)(void **handle, int device) {
    return call(ANYWHERE, [=] {
        Card card = card_at(device);
        contexts[device].retained++;
        Context &context = contexts[-card.architecture];
        context.card = card;
        *handle = &context;
    });
}

#ifdef MUSA
API(DevicePrimaryCtxRelease)(int device) {
#else
API(DevicePrimaryCtxRelease_v2)(int device) {
#endif
    return call(RELEASES, [=] {
        require(contexts[device].retained > 0, "releasing a context too often", INVALID_CONTEXT);
        contexts[device].retained--;
    });
}

API(CtxPushCurrent_v2)(void *context) {
    return call(RELEASES, [=] { context_stack.push_back(static_cast<Context *>(context)); });
}

API(CtxPopCurrent_v2)(void **context) {
    return call(IN_CONTEXT | RELEASES, [=] {
        *context = context_stack.back();
        context_stack.pop_back();
    });
}

API(CtxSynchronize)() {
    return call(IN_CONTEXT, [] {
        finish_all_streams();
        raise_fault();
    });
}

// Memory

API(MemAlloc_v2)(void **address, size_t bytes) {
    return call(IN_CONTEXT, [=] { *address = allocate(bytes, false); });
}

API(MemFree_v2)(void *address) {
    return call(IN_CONTEXT | RELEASES, [=] {
        finish_all_streams();
        release(address, false);
    });
}

API(MemHostAlloc)(void **address, size_t bytes, unsigned) {
    return call(IN_CONTEXT, [=] { *address = allocate(bytes, true); });
}

API(MemFreeHost)(void *address) {
    return call(IN_CONTEXT | RELEASES, [=] {
        finish_all_streams();
        release(address, true);
    });
}

// Pageable memory is read, or written, before the call returns.
API(MemcpyHtoDAsync_v2)(void *target, const void *source, size_t bytes, void *stream) {
    return call(IN_CONTEXT, [=] {
        require_device_memory(target, bytes);
        if (allocation_of(source, bytes))
            return queue_copy(target, source, bytes, stream);
        std::string staged(static_cast<const char *>(source), bytes);
        find_stream(stream)->add(
            [=, staged = std::move(staged)] { memcpy(target, staged.data(), bytes); });
    });
}

API(MemcpyDtoHAsync_v2)(void *target, const void *source, size_t bytes, void *stream) {
    return call(IN_CONTEXT, [=] {
        require_device_memory(source, bytes);
        queue_copy(target, source, bytes, stream);
        if (!allocation_of(target, bytes))
            finish(stream);
    });
}

API(MemcpyDtoDAsync_v2)(void *target, const void *source, size_t bytes, void *stream) {
    return call(IN_CONTEXT, [=] {
        require_device_memory(source, bytes);
        require_device_memory(target, bytes);
        queue_copy(target, source, bytes, stream);
    });
}

API(MemsetD8Async)(void *address, unsigned char value, size_t bytes, void *stream) {
    return call(IN_CONTEXT, [=] {
        require_device_memory(address, bytes);
        find_stream(stream)->add([=] { memset(address, value, bytes); });
    });
}

// Streams and events

API(StreamCreate)(void **stream, unsigned) {
    return call(IN_CONTEXT, [=] { create<Stream>(stream); });
}

API(StreamDestroy_v2)(void *handle) {
    return call(IN_CONTEXT | RELEASES, [=] {
        auto stream = find<Stream>(handle);
        stream->run_until(stream->added);
        destroy<Stream>(handle);
    });
}

API(StreamQuery)(void *handle) {
    return call(IN_CONTEXT, [=] {
        auto stream = find_stream(handle);
        require(stream->done == stream->added, "not ready", NOT_READY);
    });
}

API(StreamSynchronize)(void *stream) {
    return call(IN_CONTEXT, [=] { finish(stream); });
}

API(StreamWaitEvent)(void *stream, void *handle, unsigned) {
    return call(IN_CONTEXT, [=] {
        auto event = find<Event>(handle);
        if (event->stream)
            find_stream(stream)->add([other = event->stream, position = event->position] {
                other->run_until(position);
            });
    });
}

API(EventCreate)(void **event, unsigned flags) {
    return call(IN_CONTEXT, [=] { create<Event>(event).timed = !(flags & CV_EVENT_UNTIMED); });
}

API(EventDestroy_v2)(void *event) {
    return call(IN_CONTEXT | RELEASES, [=] { destroy<Event>(event); });
}

API(EventRecord)(void *handle, void *stream) {
    return call(IN_CONTEXT, [=] {
        auto event = find<Event>(handle);
        event->stream = find_stream(stream);
        event->stream->add([event] {
            auto now = std::chrono::steady_clock::now().time_since_epoch();
            event->milliseconds = std::chrono::duration<double, std::milli>(now).count();
        });
        event->position = event->stream->added;
        event->queried = false;
    });
}

// Work that nobody has waited for is found unfinished once.
API(EventQuery)(void *handle) {
    return call(IN_CONTEXT, [=] {
        auto event = find<Event>(handle);
        require(!event->stream || event->stream->done >= event->position ||
                    std::exchange(event->queried, true),
                "not ready", NOT_READY);
        reach(*event);
    });
}

API(EventSynchronize)(void *event) {
    return call(IN_CONTEXT, [=] { reach(*find<Event>(event)); });
}

API(EventElapsedTime)(float *milliseconds, void *start, void *end) {
    return call(IN_CONTEXT, [=] {
        auto first = find<Event>(start), last = find<Event>(end);
        for (const Event *event : {first.get(), last.get()}) {
            require(event->timed && event->stream, "an untimed event", INVALID_HANDLE);
            require(event->stream->done >= event->position, "not ready", NOT_READY);
        }
        *milliseconds = static_cast<float>(last->milliseconds - first->milliseconds);
    });
}

// Kernels

API(ModuleLoadData)(void **handle, const void *binary) {
    return call(IN_CONTEXT, [=] {
        auto module = std::make_shared<Module>();
        module->load(binary);
        size_t limit = current_card().shared_bytes;
        require(module->static_shared_bytes() <= limit, "too much static shared memory",
                INVALID_IMAGE);
        module->dynamic_shared_limit = limit - module->static_shared_bytes();
        objects[ *handle = module.get()] = module;
    });
}

API(ModuleGetFunction)(void **function, void *module, const char *name) {
    return call(IN_CONTEXT, [=] {
        require(strcmp(name, "convolt_kernel") == 0, "no such kernel", NOT_FOUND);
        *function = find<Module>(module).get();
    });
}

API(ModuleUnload)(void *module) {
    return call(IN_CONTEXT | RELEASES, [=] {
        finish_all_streams();
        destroy<Module>(module);
    });
}

API(LaunchKernel)
(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
 unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream, void **parameters,
 void **extra) {
    return call(IN_CONTEXT, [=] {
        Launch launch = check_launch({function,
                                      {grid_x, grid_y, grid_z},
                                      {block_x, block_y, block_z},
                                      shared_bytes,
                                      parameters,
                                      extra,
                                      nullptr,
                                      nullptr});
        find_stream(stream)->add([launch] { run_launch(launch); });
    });
}

#ifdef MUSA
API(ModuleLoadFatBinary)(void **module, const char *binary) {
    if (strcmp(binary, FAT_BINARY_HEADER) != 0)
        return INVALID_IMAGE;
    return muModuleLoadData(module, binary + sizeof FAT_BINARY_HEADER);
}
#else
#include "extended_calls.h"
#include "tensor_map_calls.h"
#endif
