// Follows a kernel's source, and exports it to the emulated machine.
#pragma once

// The arguments may be followed by tensor maps.
template <class Kernel>
struct Parameters;

template <class Arguments, class... Maps>
struct Parameters<void(Arguments, Maps...)> {
    static constexpr unsigned long ARGUMENT_BYTES = sizeof(Arguments),
                                   MAP_BYTES = (0 + ... + sizeof(Maps));

    template <class Value>
    static Value read(const char *bytes) {
        Value value;
        __builtin_memcpy(&value, bytes, sizeof value);
        return value;
    }

    template <void (*Kernel)(Arguments, Maps...)>
    static void run(const void *bytes) {
        Kernel(*(const Arguments *)bytes, read<Maps>((const char *)bytes + ARGUMENT_BYTES)...);
    }
};
typedef Parameters<decltype(convolt_kernel)> KernelParameters;

extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

extern "C" __attribute__((visibility("default")))
const KernelImage kernel_image = {&machine,
                                  KernelParameters::run<convolt_kernel>,
                                  KernelParameters::ARGUMENT_BYTES,
                                  KernelParameters::MAP_BYTES,
                                  KERNEL_MAX_THREADS,
                                  KERNEL_CLUSTER_BLOCKS,
                                  __bss_start,
                                  _end};
