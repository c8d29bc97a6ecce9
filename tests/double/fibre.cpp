#include "fibre.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

static size_t round_up(size_t bytes, size_t multiple) {
    return (bytes + multiple - 1) / multiple * multiple;
}

GuardedMemory::GuardedMemory(size_t bytes, size_t alignment, bool filled) : size(bytes) {
    constexpr size_t GUARD_BYTES = 1 << 20;
    size_t usable = round_up(round_up(bytes, alignment), getpagesize());
    mapped_bytes = usable + 2 * GUARD_BYTES;
    void *mapped =
        mmap(nullptr, mapped_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED)
        return;
    mapping = static_cast<char *>(mapped);
    if (mprotect(mapping + GUARD_BYTES, usable, PROT_READ | PROT_WRITE) != 0)
        return;
    guard = mapping + GUARD_BYTES + usable;
    data = guard - round_up(bytes, alignment);
    if (filled)
        memset(mapping + GUARD_BYTES, NAN_BYTE, usable);
}

GuardedMemory::~GuardedMemory() {
    if (mapping)
        munmap(mapping, mapped_bytes);
}

bool GuardedMemory::holds(const void *address, size_t bytes) const {
    const char *start = static_cast<const char *>(address);
    return start >= data && start + bytes <= data + size;
}

bool GuardedMemory::slack_is_clean() const {
    for (const char *byte = data + size; byte < guard; byte++)
        if (static_cast<unsigned char>(*byte) != NAN_BYTE)
            return false;
    return true;
}

#ifdef __x86_64__

// swapcontext makes a system call, which would be most of the emulator's time.
extern "C" __attribute__((visibility("hidden"))) void switch_stacks(void **saved, void *next);
asm(".text\n"
    "switch_stacks:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov %rsi, %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
    "pop %rax; jmp *%rax\n");

void Fibre::start(void (*body)(), char *stack, size_t stack_bytes) {
    constexpr int SAVED_REGISTERS = 6;
    void **top = reinterpret_cast<void **>(stack + stack_bytes);
    top[-1] = nullptr;
    top[-2] = reinterpret_cast<void *>(body);
    stack_pointer = static_cast<void *>(top - 2 - SAVED_REGISTERS);
}

void Fibre::switch_to(Fibre &other) {
    switch_stacks(&stack_pointer, other.stack_pointer);
}

#else

void Fibre::start(void (*body)(), char *stack, size_t stack_bytes) {
    getcontext(&context);
    context.uc_stack = {stack, 0, stack_bytes};
    makecontext(&context, body, 0);
}

void Fibre::switch_to(Fibre &other) {
    swapcontext(&context, &other.context);
}

#endif
