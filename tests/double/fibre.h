// A stack of its own, entered and left by hand.
#pragma once

#include <ucontext.h>

#include <cstddef>

// Memory that ends at an unmapped page and starts after one. Fresh bytes are all NaN.
class GuardedMemory {
  public:
    GuardedMemory(size_t bytes, size_t alignment, bool filled = true);
    GuardedMemory(const GuardedMemory &) = delete;
    ~GuardedMemory();

    bool holds(const void *address, size_t bytes) const;
    // Whether the few bytes that alignment leaves before the guard are untouched.
    bool slack_is_clean() const;

    char *data = nullptr; // null if the host has no room
    size_t size;

  private:
    char *mapping = nullptr, *guard = nullptr;
    size_t mapped_bytes = 0;
};

constexpr int NAN_BYTE = 0xff;

struct Fibre {
    // Makes the next switch to this fibre call `body`, which must not return.
    void start(void (*body)(), char *stack, size_t stack_bytes);
    // Saves the running code in this fibre, and resumes `other`.
    void switch_to(Fibre &other);

#ifdef __x86_64__
    void *stack_pointer;
#else
    ucontext_t context;
#endif
};
