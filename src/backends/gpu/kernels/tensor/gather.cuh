// Loads a convolution's left operand straight from a channels-last image into registers. Only the
// warp that owns a row ever reads it, so shared memory would add nothing to the L1 cache.
#pragma once
#include "tensor/depth_order.cuh"
#include "tensor/pixel.cuh"
#include "tensor/results.cuh"
#include "tensor/strips.cuh"

typedef SharedConstants<Prologue, VECTOR_LANES> PrologueConstants;

// A warp that makes its own products takes a slab at a time, which leaves it more registers.
constexpr int SLABS_AT_ONCE = HAS_WARPGROUP_MMA || GATHER.swaps_slabs ? GATHER.slabs : 1;

// A K-tile on its way from memory. Its functions take Slabs of its slabs, from `first`.
template <int Slabs>
struct PendingKTile {
    KTile tile;
    int channel[2];      // by slab
    unsigned kept[2][2]; // all ones for a part that was loaded, and zero for padding
    Prologue::Operands operands[2][2];

    // It is `k_tile` K-tiles past the vector `first_vector` of tap 0.
    DEVICE void start_loading(const Arguments &args, const Group &group, const Pixel (&pixels)[2],
                              int first_vector, int k_tile, int first) {
#pragma unroll
        for (int slab = first; slab < first + Slabs; slab++) {
            int depth = k_tile * 8 + (GATHER.swaps_slabs ? 0 : slab * 4);
            DepthPosition at =
                locate_vector(depth + (SHARED_TAP ? 0 : quad_lane()),
                              FixedDivisor<GATHER.run_vectors>(), FixedDivisor<GATHER.taps>());
            at.vector += first_vector + (GATHER.swaps_slabs ? (slab ^ swaps_slabs()) * 4 : 0);
            channel[slab] = (at.vector + (SHARED_TAP ? quad_lane() : 0)) * VECTOR_LANES;
#pragma unroll
            for (int row = 0; row < 2; row++)
                load(args, group, pixels[row], at, slab, row);
            channel[slab] += group.first_channel;
        }
    }

    // Odd rows fetch their slabs in the other order, so that one load spans all the banks.
    static DEVICE bool swaps_slabs() {
        return GATHER.swaps_slabs && row_in_warp() % 2;
    }

    DEVICE void load(const Arguments &args, const Group &group, const Pixel &pixel,
                     DepthPosition at, int slab, int row) {
        bool exists =
            GATHER.has_whole_k_tiles || (channel[slab] < GATHER.group_channels &&
                                         group.first_channel + channel[slab] < GATHER.channels);
        const Tap tap(group, GATHER.is_pointwise ? 0 : at.tap);
        const unsigned mask =
            HAS_WARPGROUP_MMA || GATHER.is_pointwise ? pixel.mask : pixel.opaque_mask();
        if (!GATHER.is_pointwise)
            exists &= pixel.HAS_MASK ? mask >> at.tap & 1 : pixel.covers(args, tap);
        if (exists)
            tile.parts[slab][row] = load_whole<VECTOR_LANES, VECTOR_LANES>(
                pixel.address(args, tap) + at.vector * VECTOR_LANES);

        // Made by arithmetic, since the assembler would turn a condition back into moves.
        unsigned bits =
            GATHER.is_pointwise
                ? (GATHER.staged_tiles > 0 ? ~0u
                                           : ~(unsigned)(pixel.out_row >> (8 * sizeof(Index) - 32)))
            : pixel.HAS_MASK ? mask << (31 - at.tap)
                             : ~0u;
        kept[slab][row] = exists || (GATHER.has_whole_k_tiles && pixel.HAS_MASK)
                              ? (unsigned)((int)bits >> 31)
                              : 0;
        if (GATHER.has_prologue && exists)
            operands[slab][row].fetch(args, pixel.out_row < 0 ? 0 : pixel.out_row, channel[slab]);
    }

    DEVICE void apply_prologue(const Arguments &args, const Group &group, const Pixel (&pixels)[2],
                               int slab) {
        if (!GATHER.has_whole_k_tiles && channel[slab] >= GATHER.channels)
            return;
        auto constants = PrologueConstants(group.prologue_constants)[channel[slab]];
#pragma unroll
        for (int row = 0; row < 2; row++) {
            decltype(SlabPart()[0]) values[VECTOR_LANES];
#pragma unroll
            for (int lane = 0; lane < VECTOR_LANES; lane++)
                values[lane] = tile.parts[slab][row][lane];
            give_moments(&operands[slab][row], pixels[row].moments);
            tile.parts[slab][row] = Prologue{constants, operands[slab][row]}.results(args, values);
        }
    }

    // The last vector of a pixel may end in lanes that belong to no channel.
    DEVICE unsigned word_mask(int slab, int word) const {
        constexpr int LANES_IN_LAST = GATHER.channels % VECTOR_LANES;
        return LANES_IN_LAST > 0 && channel[slab] == GATHER.channels - LANES_IN_LAST
                   ? mask_of_word(word, LANES_IN_LAST)
                   : ~0u;
    }

    // Masking also moves the words to where the product wants them. As plain moves, the assembler
    // would put them straight after the loads, and wait for those there.
    DEVICE Fragments take(const Arguments &args, const Group &group, const Pixel (&pixels)[2],
                          unsigned padding, int first) {
#pragma unroll
        for (int slab = first; GATHER.has_prologue && slab < first + Slabs; slab++)
            apply_prologue(args, group, pixels, slab);
        const Fragments all = fragments_of(tile);
        Fragments fragments;
#pragma unroll
        for (int i = 0; i < 8 * Slabs; i++) {
            const int slab = first + i / 8;
            unsigned &word = fragments.words[i / 4][i % 4];
            word = all.words[2 * first + i / 4][i % 4];
            keep_or_pad(word, kept[slab][i % 2] & word_mask(slab, i % 8 / 2), padding);
        }
        Fragments ordered;
#pragma unroll
        for (int i = 0; i < 16; i++)
            ordered.words[i / 4][i % 4] =
                swaps_slabs() ? fragments.words[i / 4 ^ 2][i % 4] : fragments.words[i / 4][i % 4];
        return ordered;
    }
};

struct Idle {
    DEVICE void operator()() const {}
};

// Calls multiply(fragments, step, slab, first, last) for KTiles of the pixels' windows, from number
// KTiles * share, and Slabs slabs at a time. `first` and `last` mark the ends of each unrolled
// stretch. Ahead K-tiles are in flight, and `meanwhile` runs while the first of them are.
template <int KTiles, int Slabs, int Ahead, int LeastStretch = 1, int Tiles, class Multiply,
          class Meanwhile = Idle>
DEVICE void gather_k_tiles(const Arguments &args, const Group &group,
                           const Pixel (&pixels)[Tiles][2], int share, Multiply multiply,
                           Meanwhile meanwhile = {}) {
    // The taps repeat every GATHER.taps K-tiles. Unrolled that far, they are constants.
    constexpr bool REPEATS = SHARED_TAP && GATHER.taps <= 9 && KTiles % GATHER.taps == 0;
    constexpr int PERIOD = !REPEATS              ? Ahead
                           : GATHER.taps % Ahead ? GATHER.taps * Ahead
                                                 : GATHER.taps;
    constexpr int STRETCH = (LeastStretch + PERIOD - 1) / PERIOD * PERIOD;
    constexpr int UNROLLED = (KTiles <= 12 && !REPEATS) || KTiles < 2 * STRETCH ? KTiles : STRETCH;

    const unsigned padding = padding_word(args);
    PendingKTile<Slabs> pending[Ahead][Tiles];
    auto start_loading = [&](int first_step, int step, int slab) {
        int skipped = KTiles * share + first_step;
#pragma unroll
        for (int tile = 0; tile < Tiles; tile++)
            pending[step % Ahead][tile].start_loading(
                args, group, pixels[tile], REPEATS ? (unsigned)skipped / GATHER.taps * 8 : 0,
                REPEATS ? step : skipped + step, slab);
    };
#pragma unroll
    for (int i = 0; i < Ahead * GATHER.slabs; i += Slabs)
        start_loading(0, i / GATHER.slabs, i % GATHER.slabs);
    meanwhile();
#pragma unroll 1
    for (int first_step = 0; first_step < KTiles; first_step += UNROLLED) {
#pragma unroll
        for (int step = 0; step < UNROLLED; step++) {
            if (KTiles % UNROLLED != 0 && step == KTiles % UNROLLED && first_step + step == KTiles)
                break;
#pragma unroll
            for (int slab = 0; slab < GATHER.slabs; slab += Slabs) {
                Fragments fragments[Tiles];
#pragma unroll
                for (int tile = 0; tile < Tiles; tile++)
                    fragments[tile] =
                        pending[step % Ahead][tile].take(args, group, pixels[tile], padding, slab);
                if (first_step + step + Ahead < KTiles)
                    start_loading(first_step, step + Ahead, slab);
                multiply(fragments, first_step + step, slab, step == 0 || step == KTiles % UNROLLED,
                         step + 1 == UNROLLED || step + 1 == KTiles % UNROLLED);
            }
        }
    }
}

// What convolve's `before_step` gets before any prologue runs.
constexpr int BEFORE_OPERANDS = -1;

// sums += the windows times `weights`, a stream whose first KTiles steps are theirs. With Overlap a
// K-tile's products run while the next one's operands are made ready, at the cost of their
// registers.
template <int KTiles, int Ahead, bool Overlap, int Tiles, int Columns, class Weights,
          class BeforeStep>
DEVICE void convolve(const Arguments &args, const Group &group, const Pixel (&pixels)[Tiles][2],
                     int share, Weights &weights, Accumulators<Columns> (&sums)[Tiles],
                     BeforeStep before_step) {
    // Where the loop is all unrolled, a last slab of nothing but padding is left out.
    constexpr bool ENDS_EARLY = SUMS_INTEGERS && KTiles > 1 && KTiles <= 12 &&
                                KTiles % GATHER.taps != 0 && 2 * KTiles == GATHER.all_slabs + 1;
    const char *slot = nullptr;
    auto multiply = [&](Fragments(&a)[Tiles], int step, int slab, bool first, bool last) {
        if (slab == 0) {
            before_step(step);
            slot = weights.acquire(step);
        }
        if constexpr (Overlap) {
            if (first)
                pin(sums);
            if (ENDS_EARLY && step == KTiles - 1)
                start_products<1>(sums, a, slot);
            else
                start_products<GATHER.slabs>(sums, a, slot);
            end_product_group();
            if (!first) {
                wait_for_products<1>();
                weights.release(step - 1);
            }
            if (last) {
                wait_for_products<0>();
                pin(sums);
                weights.release(step);
            }
        } else {
            if (!ENDS_EARLY || step < KTiles - 1)
                multiply_k_tile<SLABS_AT_ONCE>(sums, a, slot, slab);
            else if (slab == 0)
                multiply_k_tile<1>(sums, a, slot);
            if (slab + SLABS_AT_ONCE == GATHER.slabs)
                weights.release(step);
        }
    };
    if constexpr (GATHER.has_strips)
        gather_strips<KTiles, SLABS_AT_ONCE>(args, group, pixels, share, multiply);
    else
        gather_k_tiles<KTiles, SLABS_AT_ONCE, Ahead, Overlap ? 4 : 1>(
            args, group, pixels, share, multiply, [&] { before_step(BEFORE_OPERANDS); });
}
