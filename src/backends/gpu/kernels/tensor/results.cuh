// Takes a thread's sums through an epilogue, a vector of channels at a time.
#pragma once
#include "tensor/mma.cuh"
#include "tensor/tile_output.cuh"

struct EveryVector {
    DEVICE bool operator()(int, int) const {
        return true;
    }
};

// An epilogue's constants for a block's channels, in shared memory. Loaded from device memory only
// when they were needed, each would cost a miss; held in registers, they would crowd out the sums.
// With Starts, integer sums start from the epilogue's offsets, which saves clearing and adding.
template <class Steps, int Width = 8, bool Starts = false>
struct SharedConstants {
    struct alignas(16) Entry {
        typename Steps::Constants constants;
    };
    static constexpr int BYTES = sizeof(Entry) + Starts * 2 * Width * sizeof(int);
    // A quad reads four entries at once, which must start in different banks.
    static constexpr int PITCH = BYTES + ((Width > 8 || Starts) && BYTES % 64 == 0 ? 16 : 0);
    char *entries;
    int first_channel;

    DEVICE explicit SharedConstants(char *shared, int first = 0)
        : entries(shared), first_channel(first) {}

    // A barrier must come before the first use. Sets that start at different warps load together.
    DEVICE void fill(const Arguments &args, int end, int warp = 1) const {
#pragma unroll 1
        for (int i = (threadIdx.x + THREADS - warp * 32) % THREADS; first_channel + i * Width < end;
             i += THREADS) {
            Entry entry;
            entry.constants.fetch_constants(args, first_channel + i * Width);
#pragma unroll
            for (int lane = 0; Starts && lane < Width; lane += 2) {
                const int even = entry.constants.take_offset(lane),
                          odd = entry.constants.take_offset(lane + 1);
                store_run<4>(Vector<int, 4>{{even, odd, even, odd}}, 0,
                             starts(entries + i * PITCH) + 2 * lane);
            }
            *(Entry *)(entries + i * PITCH) = entry;
        }
    }

    DEVICE typename Steps::Constants operator[](int channel) const {
        Entry entry = *(const Entry *)entry_for(channel);
#pragma unroll
        for (int lane = 0; Starts && lane < Width; lane++)
            entry.constants.take_offset(lane);
        return entry.constants;
    }

    // For the tile whose first column is `first`.
    template <int Columns>
    DEVICE void start(Accumulators<Columns> &sums, int first) const {
        if constexpr (!Starts)
            return sums.clear();
        char *entry = entry_for(first + quad_lane() * Width);
#pragma unroll
        for (int i = 0; Starts && i < Columns / 2; i += 4) {
            const auto four =
                load_whole<4, 4>(starts(entry + i / (2 * Width) * 4 * PITCH) + i % (2 * Width));
#pragma unroll
            for (int lane = 0; lane < 4; lane++)
                sums.values[i + lane] = four[lane];
        }
    }

    DEVICE char *entry_for(int channel) const {
        return entries + (unsigned)(channel - first_channel) / Width * PITCH;
    }

    // In the order of the accumulators.
    static DEVICE int *starts(char *entry) {
        return (int *)(entry + sizeof(Entry));
    }
};

// The operands of all the vectors that a thread holds, so that their loads are in flight together.
template <class Steps, int Tiles, int Columns, int Lanes = 8>
struct TileEpilogue {
    static constexpr int GROUPS = Columns / (4 * Lanes);
    typename Steps::Constants constants[GROUPS];
    typename Steps::Operands operands[Tiles][GROUPS][2];
    int first_channel, end_channel;
    template <class Target>
    using OutputTo = TileOutput<Target, typename Steps::Results, Tiles, GROUPS>;

    DEVICE TileEpilogue(int first, int end)
        : first_channel(first + quad_lane() * Lanes), end_channel(end) {}

    DEVICE int channel(int group) const {
        return first_channel + group * 4 * Lanes;
    }

    template <bool Starts>
    DEVICE void take_constants(const SharedConstants<Steps, Lanes, Starts> &shared, int group) {
        constants[group] = shared[channel(group)];
    }

    // wanted(group, row) says which vectors are this thread's to finish.
    template <class Pixels, class Wanted, class Visit>
    DEVICE void for_each_vector(const Pixels &pixels, Wanted wanted, int group, Visit visit) {
#pragma unroll
        for (int i = 0; i < 2 * Tiles; i++)
            if (wanted(group, i % 2) && channel(group) < end_channel &&
                pixels[i / 2][i % 2].out_row >= 0)
                visit(i / 2, i % 2, pixels[i / 2][i % 2].out_row);
    }

    // Straight from device memory, for tiles so narrow that registers are to spare.
    DEVICE void fetch_constants(const Arguments &args) {
#pragma unroll
        for (int group = 0; group < GROUPS; group++)
            if (channel(group) < end_channel)
                constants[group].fetch_constants(args, channel(group));
    }

    // On wgmma, an operand that was loaded only for some rows and columns would hold its registers
    // from tile to tile. So in large tiles, those that do not exist load another's.
    template <class Pixels, class Wanted>
    DEVICE void fetch(const Arguments &args, const Pixels &pixels, Wanted wanted, int first = 0,
                      int end = GROUPS) {
#pragma unroll
        for (int group = first; group < end && group < GROUPS; group++) {
            if constexpr (HAS_WARPGROUP_MMA && Tiles * Columns > 64) {
#pragma unroll
                for (int i = 0; i < 2 * Tiles; i++)
                    if (wanted(group, i % 2))
                        operands[i / 2][group][i % 2].fetch(
                            args, fn_max(pixels[i / 2][i % 2].out_row, Index(0)),
                            channel(group) < end_channel ? channel(group) : 0);
            } else {
                for_each_vector(pixels, wanted, group, [&](int tile, int row, Index out_row) {
                    operands[tile][group][row].fetch(args, out_row, channel(group));
                });
            }
        }
    }

    // As they are stored.
    DEVICE auto results(const Arguments &args, int tile, int group, int row,
                        const Sum (&sums)[Lanes]) const {
        return Steps{constants[group], operands[tile][group][row]}.results(args, sums);
    }

    DEVICE auto results(const Arguments &args, int tile, int group, int row,
                        const Accumulators<Columns> &sums) const {
        Sum values[Lanes];
        sums.read(group, row, values);
        return results(args, tile, group, row, values);
    }

    // For sums whose operands have been fetched.
    template <class Target, class Pixels, bool Starts>
    DEVICE void store(const Arguments &args, const Pixels &pixels,
                      const SharedConstants<Steps, Lanes, Starts> &shared,
                      const Accumulators<Columns> (&sums)[Tiles]) {
        OutputTo<Target> output;
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            take_constants(shared, group);
            for_each_vector(pixels, EveryVector(), group, [&](int tile, int row, Index out_row) {
                output.store(args, tile, group, row, out_row, channel(group),
                             results(args, tile, group, row, sums[tile]));
            });
        }
        output.finish(args, pixels);
    }
};

// Starts bringing the operands of Columns channels into the L2 cache.
template <class Steps, int Columns, class Pixel, int Tiles>
DEVICE void prefetch_operands(const Arguments &args, const Pixel (&pixels)[Tiles][2], int first) {
#pragma unroll
    for (int i = 0; i < 2 * Tiles; i++)
        if (Index row = pixels[i / 2][i % 2].out_row; row >= 0)
            Steps::Operands::template prefetch<Columns>(args, row, first);
}
