// Follows a kernel's source, and exports it to the emulated machine.
#pragma once

template <class Arguments>
static Arguments argument_of(void (*)(Arguments));
typedef decltype(argument_of(convolt_kernel)) KernelArguments;

static void run_thread(const void *arguments) {
    convolt_kernel(*(const KernelArguments *)arguments);
}

extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

extern "C" __attribute__((visibility("default"))) const KernelImage kernel_image = {
    &machine,    run_thread, sizeof(KernelArguments), KERNEL_MAX_THREADS, KERNEL_CLUSTER_BLOCKS,
    __bss_start, _end};
