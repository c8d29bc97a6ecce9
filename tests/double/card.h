// The state behind the stand-in driver: memory, streams, events and modules.
//
// Queued work runs only when something waits for it, so a host that forgets to wait sees stale
// data.
#pragma once

#include <deque>
#include <functional>
#include <map>

#include "emulator.h"

enum Result {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600,
    LAUNCH_FAILED = 719,
    UNKNOWN = 999,
};

struct Failure {
    Result result;
    std::string cause;
};

inline void require(bool condition, const char *cause, Result result = INVALID_VALUE) {
    if (!condition)
        throw Failure{result, cause};
}

long number_setting(const char *name, long otherwise);

// Whatever the driver hands out. Each handle is checked when it comes back.
struct Object {
    virtual ~Object() = default;
};

extern std::map<const void *, std::shared_ptr<Object>> objects;

template <class T>
T &create(void **handle) {
    auto object = std::make_shared<T>();
    objects[ *handle = object.get()] = object;
    return *object;
}

template <class T>
std::shared_ptr<T> find(const void *handle) {
    auto entry = objects.find(handle);
    auto object = entry == objects.end() ? nullptr : std::dynamic_pointer_cast<T>(entry->second);
    require(object != nullptr, "invalid handle", INVALID_HANDLE);
    return object;
}

template <class T>
void destroy(const void *handle) {
    find<T>(handle);
    objects.erase(handle);
}

struct Stream : Object {
    void add(std::function<void()> work);
    void run_until(long count);

    std::deque<std::function<void()>> queue;
    long added = 0, done = 0;
};

struct Event : Object {
    std::shared_ptr<Stream> stream; // null until recorded
    long position = 0;
    bool timed = false, queried = false;
    double milliseconds = 0;
};

std::shared_ptr<Stream> find_stream(const void *handle);
void finish_all_streams();
// Reports a kernel's fault, once.
void raise_fault();

struct Allocation {
    std::unique_ptr<GuardedMemory> memory;
    bool pinned;
};

extern std::map<const char *, Allocation> allocations;

void *allocate(size_t bytes, bool pinned);
void release(void *address, bool pinned);
// Null if the bytes are not all within one allocation.
const Allocation *allocation_of(const void *address, size_t bytes);

struct Module : Object {
    ~Module() override;
    void load(const void *binary);
    size_t static_shared_bytes() const;

    void *library = nullptr;
    const KernelImage *image = nullptr; // null for a real GPU's binary, which does nothing here
    size_t dynamic_shared_limit = 0;
};

void run_launch(const Launch &launch);
