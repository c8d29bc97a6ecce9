// Runs a launch on the host: one cluster of blocks at a time, each thread a fibre.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "device/machine.h"
#include "fibre.h"

struct Launch {
    const KernelImage *image;
    Index3 grid;
    unsigned threads, shared_bytes;
    std::vector<char> arguments;
    bool starts_early; // so it must call wait_for_inputs()
};

// Returns what went wrong, or "". One launch runs at a time.
std::string emulate(const Launch &launch);

// The rest is for the emulated instructions.

constexpr int WARP = 32;

// Threads wait for a byte to change.
using Signal = unsigned char;

struct AsyncCopy {
    void *target;
    int bytes, group;
    char data[16];
};

struct Block;

struct Thread {
    Fibre fibre;
    Block *block;
    unsigned index;
    bool finished;
    const Signal *watched;
    Signal watched_value;
    const char *waits_in;
    Signal cluster_phase; // when it last arrived
    std::vector<AsyncCopy> copies;
    int copy_groups;
};

// What one lane brings to an instruction of the whole warp.
struct Operands {
    void *result;
    const void *address;
    unsigned words[6];
};

struct Product {
    Operand type;
    float *sums[WARP];
    std::vector<double> values; // 16 rows of `columns`
    std::vector<char> b;        // as it was when the product began
    const void *b_address;
    int columns, group;
};

struct Warp {
    Signal phase;
    int arrived;
    const char *instruction;
    Operands lanes[WARP];
    std::vector<Product> products;
    int product_groups;
};

// Bytes on their way to a block's shared memory, to be counted on a barrier there.
struct Delivery {
    void *target, *barrier;
    std::vector<char> data;
};

struct Rendezvous {
    Signal phase;
    unsigned arrived, expected;
};

struct Block {
    Index3 index;
    std::vector<Thread> threads;
    std::vector<Warp> warps;
    Rendezvous barrier;
    std::unique_ptr<GuardedMemory> dynamic_shared;
    std::vector<char> static_shared; // while another block of the cluster runs
    std::vector<Delivery> deliveries;
};

extern Machine machine;
extern Thread *running;

// Ends the launch.
[[noreturn]] __attribute__((format(printf, 1, 2))) void fault(const char *format, ...);
void wait_for_change(const Signal *signal, const char *instruction);
// Faults unless the bytes are in the running block's shared memory, and aligned.
void check_shared(const void *address, size_t bytes, size_t alignment, const char *instruction);
Block &block_of_rank(int rank);
// Where another block's copy of a shared address of the running block is, now and when it runs.
void *stored_address(Block &block, void *address);
void *running_address(Block &block, void *address);

void install_warp_instructions();
void install_async_instructions();
// Completes the deliveries that some thread of the block is waiting for.
bool deliver_awaited(Block &block);
