// Scheduling is as unfair as a GPU may be: one warp runs for as long as it can, and copies arrive
// as late as they can, so that a missing barrier or wait gives a wrong answer.
#include "emulator.h"

#include <algorithm>
#include <cfenv>
#include <csetjmp>
#include <csignal>
#include <cstdarg>
#include <cstdint>
#include <cstring>

Machine machine;
Thread *running;

namespace {

constexpr size_t STACK_BYTES = 128 << 10;

const Launch *launch;
std::vector<Block> cluster;
Block *resident; // whose static shared memory is in place
Rendezvous cluster_barrier;
bool waited_for_inputs;

Fibre scheduler;
sigjmp_buf escape;
char failure[512];

size_t static_bytes() {
    return launch->image->static_shared_end - launch->image->static_shared;
}

void release_if_complete(Rendezvous &meeting) {
    if (meeting.arrived == 0 || meeting.arrived < meeting.expected)
        return;
    meeting.arrived = 0;
    meeting.phase++;
}

void sync_threads() {
    Rendezvous &barrier = running->block->barrier;
    Signal phase = barrier.phase;
    barrier.arrived++;
    release_if_complete(barrier);
    if (barrier.phase == phase)
        wait_for_change(&barrier.phase, "__syncthreads");
}

void cluster_arrive() {
    running->cluster_phase = cluster_barrier.phase;
    cluster_barrier.arrived++;
    release_if_complete(cluster_barrier);
}

void cluster_wait() {
    if (cluster_barrier.phase == running->cluster_phase)
        wait_for_change(&cluster_barrier.phase, "cluster_wait");
}

// Barriers do not wait for threads that have exited.
void run_thread() {
    launch->image->run(launch->arguments.data());
    running->finished = true;
    running->block->barrier.expected--;
    release_if_complete(running->block->barrier);
    cluster_barrier.expected--;
    cluster_barrier.arrived -= running->cluster_phase == cluster_barrier.phase;
    release_if_complete(cluster_barrier);
    running->fibre.switch_to(scheduler);
}

void start_thread(Block &block, unsigned index, size_t stack_number) {
    static std::vector<std::unique_ptr<GuardedMemory>> stacks;
    while (stacks.size() <= stack_number)
        stacks.push_back(std::make_unique<GuardedMemory>(STACK_BYTES, 16, false));
    Thread &thread = block.threads[index];
    thread.block = &block;
    thread.index = index;
    thread.finished = false;
    thread.watched = nullptr;
    thread.cluster_phase = cluster_barrier.phase - 1;
    thread.copies.clear();
    thread.copy_groups = 0;
    size_t stagger = stack_number % 64 * 64; // keeps the stacks' tops in different cache sets
    thread.fibre.start(run_thread, stacks[stack_number]->data, STACK_BYTES - stagger);
}

void start_block(Block &block, Index3 index, size_t rank) {
    block.index = index;
    block.barrier = {0, 0, launch->threads};
    block.deliveries.clear();
    block.static_shared.assign(static_bytes(), static_cast<char>(NAN_BYTE));
    memset(block.dynamic_shared->data, NAN_BYTE, launch->shared_bytes);
    for (Warp &warp : block.warps) {
        warp.arrived = 0;
        warp.products.clear();
    }
    for (unsigned i = 0; i < launch->threads; i++)
        start_thread(block, i, rank * launch->threads + i);
}

void make_resident(Block &block) {
    if (resident == &block)
        return;
    char *place = launch->image->static_shared;
    if (resident)
        std::copy_n(place, static_bytes(), resident->static_shared.begin());
    std::copy_n(block.static_shared.begin(), static_bytes(), place);
    resident = &block;
    machine.block = block.index;
    machine.dynamic_shared = block.dynamic_shared->data;
}

bool resume(Thread &thread) {
    if (thread.finished || (thread.watched && *thread.watched == thread.watched_value))
        return false;
    thread.watched = nullptr;
    running = &thread;
    machine.thread = {thread.index, 0, 0};
    scheduler.switch_to(thread.fibre);
    running = nullptr;
    return true;
}

// Every other block runs its threads from last to first.
bool advance_warps(Block &block) {
    bool backwards = (block.index.x + block.index.y + block.index.z) % 2, moved = false;
    size_t slots = block.warps.size() * WARP;
    for (size_t first = 0; first < slots; first += WARP) {
        for (bool again = true; again; moved |= again) {
            again = false;
            for (size_t i = first; i < first + WARP; i++) {
                size_t index = backwards ? slots - 1 - i : i;
                again |= index < block.threads.size() && resume(block.threads[index]);
            }
        }
    }
    return moved;
}

bool advance(Block &block) {
    make_resident(block);
    bool moved = false;
    while (block.barrier.expected > 0 && (advance_warps(block) || deliver_awaited(block)))
        moved = true;
    return moved;
}

void check_ending(Block &block) {
    for (Thread &thread : block.threads) {
        if (thread.finished)
            continue;
        running = &thread;
        fault("deadlock in %s", thread.waits_in);
    }
    if (!block.deliveries.empty())
        fault("a block exited with a copy to its shared memory in flight");
    if (!block.dynamic_shared->slack_is_clean())
        fault("a write past the end of dynamic shared memory");
}

void run_cluster(Index3 first) {
    resident = nullptr;
    cluster_barrier = {0, 0, static_cast<unsigned>(cluster.size()) * launch->threads};
    for (unsigned rank = 0; rank < cluster.size(); rank++)
        start_block(cluster[rank], {first.x, first.y, first.z + rank}, rank);
    for (bool moved = true; moved && cluster_barrier.expected > 0;) {
        moved = false;
        for (Block &block : cluster)
            moved |= advance(block);
    }
    for (Block &block : cluster)
        check_ending(block);
}

void run_grid() {
    for (unsigned z = 0; z < launch->grid.z; z += cluster.size())
        for (unsigned y = 0; y < launch->grid.y; y++)
            for (unsigned x = 0; x < launch->grid.x; x++)
                run_cluster({x, y, z});
    if (launch->starts_early && !waited_for_inputs)
        fault("a kernel with a programmatic dependency never called wait_for_inputs");
}

void prepare_machine() {
    machine.fault = [](const char *what, const char *file, int line) {
        fault("%s at %s:%d", what, file, line);
    };
    machine.sync_threads = sync_threads;
    machine.cluster_arrive = cluster_arrive;
    machine.cluster_wait = cluster_wait;
    machine.wait_for_inputs = [] { waited_for_inputs = true; };
    install_warp_instructions();
    install_async_instructions();
    machine.block_size = {launch->threads, 1, 1};
    machine.grid_size = launch->grid;
    *launch->image->machine = &machine;
    waited_for_inputs = false;
    running = nullptr;

    cluster.resize(launch->image->cluster_blocks);
    for (Block &block : cluster) {
        block.threads.resize(launch->threads);
        block.warps.resize((launch->threads + WARP - 1) / WARP);
        if (!block.dynamic_shared || block.dynamic_shared->size != launch->shared_bytes)
            block.dynamic_shared = std::make_unique<GuardedMemory>(launch->shared_bytes, 1024);
    }
}

// While it lives, a bad address or an integer division by zero ends the launch, not the process.
class FaultCatcher {
  public:
    FaultCatcher() {
        struct sigaction action = {};
        action.sa_flags = SA_SIGINFO;
        action.sa_sigaction = [](int number, siginfo_t *info, void *) {
            if (number == SIGFPE)
                fault("integer division by zero");
            fault("illegal address %p", info->si_addr);
        };
        sigaction(SIGSEGV, &action, &on_address);
        sigaction(SIGFPE, &action, &on_arithmetic);
    }
    ~FaultCatcher() {
        sigaction(SIGSEGV, &on_address, nullptr);
        sigaction(SIGFPE, &on_arithmetic, nullptr);
    }

  private:
    struct sigaction on_address, on_arithmetic;
};

bool is_static(const void *address, size_t bytes) {
    const char *start = static_cast<const char *>(address);
    return start >= launch->image->static_shared &&
           start + bytes <= launch->image->static_shared_end;
}

} // namespace

std::string emulate(const Launch &next) {
    launch = &next;
    prepare_machine();
    failure[0] = '\0';
    std::fenv_t callers;
    std::fegetenv(&callers);
    std::fesetenv(FE_DFL_ENV);
    FaultCatcher catcher;
    if (sigsetjmp(escape, 1) == 0)
        run_grid();
    else
        cluster.clear();
    std::fesetenv(&callers);
    return failure;
}

void fault(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(failure, sizeof failure - 100, format, arguments);
    va_end(arguments);
    if (running && length < static_cast<int>(sizeof failure) - 100) {
        Index3 block = running->block->index;
        snprintf(failure + length, 100, ", in thread %u of %u, block (%u, %u, %u)", running->index,
                 launch->threads, block.x, block.y, block.z);
    }
    siglongjmp(escape, 1);
}

void wait_for_change(const Signal *signal, const char *instruction) {
    running->watched = signal;
    running->watched_value = *signal;
    running->waits_in = instruction;
    running->fibre.switch_to(scheduler);
}

void check_shared(const void *address, size_t bytes, size_t alignment, const char *instruction) {
    if (!is_static(address, bytes) && !resident->dynamic_shared->holds(address, bytes))
        fault("%s outside shared memory, at offset %td", instruction,
              static_cast<const char *>(address) - resident->dynamic_shared->data);
    if (reinterpret_cast<uintptr_t>(address) % alignment)
        fault("misaligned shared address in %s", instruction);
}

Block &block_of_rank(int rank) {
    if (rank < 0 || rank >= static_cast<int>(cluster.size()))
        fault("the cluster has no block %d", rank);
    return cluster[rank];
}

void *running_address(Block &block, void *address) {
    if (is_static(address, 1))
        return address;
    return block.dynamic_shared->data +
           (static_cast<char *>(address) - resident->dynamic_shared->data);
}

void *stored_address(Block &block, void *address) {
    if (&block == resident || !is_static(address, 1))
        return running_address(block, address);
    return &block.static_shared[static_cast<char *>(address) - launch->image->static_shared];
}
