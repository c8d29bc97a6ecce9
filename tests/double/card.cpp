#include "card.h"

#include <dlfcn.h>
#include <elf.h>
#include <unistd.h>

#include <cstring>

std::map<const void *, std::shared_ptr<Object>> objects;
std::map<const char *, Allocation> allocations;

static const auto default_stream = std::make_shared<Stream>();
static std::string unreported_fault;

long number_setting(const char *name, long otherwise) {
    const char *value = getenv(name);
    return value && *value ? strtol(value, nullptr, 10) : otherwise;
}

void Stream::add(std::function<void()> work) {
    constexpr long MAX_QUEUED = 256;
    queue.push_back(std::move(work));
    run_until(++added - MAX_QUEUED);
}

void Stream::run_until(long count) {
    while (done < count) {
        std::function<void()> work = std::move(queue.front());
        queue.pop_front();
        done++;
        work();
    }
}

// 1 and 2 are the driver's names for the legacy and the per-thread default stream.
std::shared_ptr<Stream> find_stream(const void *handle) {
    return reinterpret_cast<uintptr_t>(handle) <= 2 ? default_stream : find<Stream>(handle);
}

void finish_all_streams() {
    default_stream->run_until(default_stream->added);
    for (auto &[handle, object] : objects)
        if (auto *stream = dynamic_cast<Stream *>(object.get()))
            stream->run_until(stream->added);
}

void raise_fault() {
    std::string cause;
    cause.swap(unreported_fault);
    require(cause.empty(), cause.c_str(), LAUNCH_FAILED);
}

// Only 16-byte aligned, where a driver gives 256, so that a small overrun meets the guard.
void *allocate(size_t bytes, bool pinned) {
    require(bytes > 0, "an allocation of no bytes");
    size_t room = number_setting("CONVOLT_DOUBLE_MEMORY", 4L << 30);
    for (auto &[address, allocation] : allocations)
        room -= std::min(room, allocation.memory->size);
    require(bytes <= room, "out of memory", OUT_OF_MEMORY);
    auto memory = std::make_unique<GuardedMemory>(bytes, 16);
    char *address = memory->data;
    require(address != nullptr, "out of memory", OUT_OF_MEMORY);
    allocations[address] = {std::move(memory), pinned};
    return address;
}

void release(void *address, bool pinned) {
    auto entry = allocations.find(static_cast<char *>(address));
    require(entry != allocations.end() && entry->second.pinned == pinned,
            "freeing what was not allocated");
    allocations.erase(entry);
}

const Allocation *allocation_of(const void *address, size_t bytes) {
    auto entry = allocations.upper_bound(static_cast<const char *>(address));
    if (entry == allocations.begin() || !(--entry)->second.memory->holds(address, bytes))
        return nullptr;
    return &entry->second;
}

Module::~Module() {
    if (library)
        dlclose(library);
}

void Module::load(const void *binary) {
    Elf64_Ehdr header;
    memcpy(&header, binary, sizeof header);
    require(memcmp(header.e_ident, ELFMAG, SELFMAG) == 0, "not a kernel binary", INVALID_IMAGE);
    if (header.e_machine == EM_CUDA)
        return;
    ssize_t size =
        static_cast<ssize_t>(header.e_shoff) + ssize_t{header.e_shnum} * header.e_shentsize;
    char path[] = P_tmpdir "/convolt-double-XXXXXX";
    int file = mkstemp(path);
    if (write(file, binary, size) == size)
        library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    close(file);
    unlink(path);
    if (library)
        image = static_cast<const KernelImage *>(dlsym(library, "kernel_image"));
    const char *cause = dlerror();
    require(image != nullptr, cause ? cause : "cannot write a temporary file", INVALID_IMAGE);
}

size_t Module::static_shared_bytes() const {
    // The linker's padding is not the kernel's.
    return image ? (image->static_shared_end - image->static_shared) / 64 * 64 : 0;
}

void run_launch(const Launch &launch) {
    if (!launch.image || number_setting("CONVOLT_DOUBLE_IDLE", 0) || !unreported_fault.empty())
        return;
    unreported_fault = emulate(launch);
    for (auto &[address, allocation] : allocations) {
        if (allocation.memory->slack_is_clean())
            continue;
        unreported_fault = "a write just past the end of an allocation of " +
                           std::to_string(allocation.memory->size) + " bytes";
        memset(allocation.memory->data + allocation.memory->size, NAN_BYTE,
               -allocation.memory->size % 16);
    }
    if (!unreported_fault.empty())
        fprintf(stderr, "GPU double: %s\n", unreported_fault.c_str());
}
