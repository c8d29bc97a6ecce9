// Asynchronous copies and the barriers that count them. A copy's target is NaN from when the copy
// is issued until it is waited for.
#include <algorithm>
#include <cstdint>
#include <cstring>

#include "emulator.h"

namespace {

void check_global(const void *address, size_t alignment, const char *instruction) {
    if (reinterpret_cast<uintptr_t>(address) % alignment)
        fault("misaligned global address in %s", instruction);
}

void copy_async(void *shared, const void *global, int bytes, int bytes_read) {
    check_shared(shared, bytes, bytes, "cp.async");
    check_global(global, bytes, "cp.async");
    AsyncCopy copy = {shared, bytes, running->copy_groups, {}};
    memcpy(copy.data, global, bytes_read);
    memset(shared, NAN_BYTE, bytes);
    running->copies.push_back(copy);
}

void wait_for_copies(int pending) {
    std::vector<AsyncCopy> &copies = running->copies;
    auto next = copies.begin();
    for (; next != copies.end() && next->group < running->copy_groups - pending; ++next)
        memcpy(next->target, next->data, next->bytes);
    copies.erase(copies.begin(), next);
}

// The phase comes first, so that the barrier's address is the signal to watch.
struct Barrier {
    Signal parity;
    int64_t arrivals : 14, awaited_arrivals : 14, awaited_bytes : 28;
};
static_assert(sizeof(Barrier) == 8);

constexpr int MAX_AWAITED_BYTES = (1 << 20) - 1;

Barrier &barrier_at(void *address) {
    Barrier &barrier = *static_cast<Barrier *>(address);
    if (barrier.parity > 1)
        fault("a barrier was used before init_barrier, or was overwritten");
    return barrier;
}

void count_on(Barrier &barrier, int arrivals, int bytes) {
    barrier.awaited_arrivals -= arrivals;
    barrier.awaited_bytes -= bytes;
    if (barrier.awaited_arrivals < 0 || barrier.awaited_bytes > MAX_AWAITED_BYTES)
        fault("too many arrivals or bytes in one phase of a barrier");
    if (barrier.awaited_arrivals > 0 || barrier.awaited_bytes != 0)
        return;
    barrier.awaited_arrivals = barrier.arrivals;
    barrier.parity ^= 1;
}

void init_barrier(void *barrier, int arrivals) {
    check_shared(barrier, sizeof(Barrier), sizeof(Barrier), "init_barrier");
    *static_cast<Barrier *>(barrier) = {0, arrivals, arrivals, 0};
}

void arrive(void *barrier, int expected_bytes) {
    count_on(barrier_at(barrier), 1, -expected_bytes);
}

void wait_for_phase(void *address, int parity) {
    if (parity != 0 && parity != 1)
        fault("wait_for_phase with a parity of %d", parity);
    Barrier &barrier = barrier_at(address);
    while (barrier.parity == parity)
        wait_for_change(&barrier.parity, "wait_for_phase");
}

void post(Block &block, void *shared, const void *source, int bytes, void *barrier) {
    barrier_at(stored_address(block, barrier));
    memset(stored_address(block, shared), NAN_BYTE, bytes);
    const char *data = static_cast<const char *>(source);
    block.deliveries.push_back(
        {running_address(block, shared), running_address(block, barrier), {data, data + bytes}});
}

void copy_bulk(void *shared, const void *global, int bytes, void *barrier) {
    if (bytes <= 0 || bytes % 16)
        fault("a bulk copy of %d bytes", bytes);
    check_shared(shared, bytes, 16, "copy_bulk");
    check_global(global, 16, "copy_bulk");
    post(*running->block, shared, global, bytes, barrier);
}

Block &living_block(int rank) {
    Block &block = block_of_rank(rank);
    if (block.barrier.expected == 0)
        fault("a write to the shared memory of a block that has exited");
    return block;
}

void send_to_block(int rank, void *shared, const void *values, int bytes, void *barrier) {
    check_shared(shared, bytes, 16, "send_to_block");
    post(living_block(rank), shared, values, bytes, barrier);
}

void arrive_in_block(int rank, void *barrier) {
    count_on(barrier_at(stored_address(living_block(rank), barrier)), 1, 0);
}

} // namespace

bool deliver_awaited(Block &block) {
    std::vector<Delivery> &all = block.deliveries;
    auto is_awaited = [&block](const Delivery &delivery) {
        return std::any_of(block.threads.begin(), block.threads.end(), [&](const Thread &thread) {
            return thread.watched == delivery.barrier;
        });
    };
    auto oldest = std::find_if(all.begin(), all.end(), is_awaited);
    if (oldest == all.end())
        return false;
    void *barrier = oldest->barrier;
    auto is_due = [barrier](const Delivery &delivery) { return delivery.barrier == barrier; };
    for (const Delivery &delivery : all) {
        if (!is_due(delivery))
            continue;
        memcpy(delivery.target, delivery.data.data(), delivery.data.size());
        count_on(barrier_at(barrier), 0, static_cast<int>(delivery.data.size()));
    }
    all.erase(std::remove_if(all.begin(), all.end(), is_due), all.end());
    return true;
}

void install_async_instructions() {
    machine.copy_async = copy_async;
    machine.end_copy_group = [] { running->copy_groups++; };
    machine.wait_for_copies = wait_for_copies;
    machine.init_barrier = init_barrier;
    machine.arrive = arrive;
    machine.wait_for_phase = wait_for_phase;
    machine.copy_bulk = copy_bulk;
    machine.send_to_block = send_to_block;
    machine.arrive_in_block = arrive_in_block;
}
