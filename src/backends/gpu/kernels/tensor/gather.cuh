// Loads a convolution's left operand straight from a channels-last image into registers. Only the
// warp that owns a row ever reads it, so shared memory would add nothing to the L1 cache.
#pragma once
#include "tensor/depth_order.cuh"
#include "tensor/pixel.cuh"
#include "tensor/results.cuh"
#if STAGED_DEPTH > 0
#include "tensor/staged_input.cuh"
#endif

#if HAS_PROLOGUE
typedef SharedConstants<Prologue, VECTOR_LANES> PrologueConstants;
#endif

// A line on its way from memory.
struct PendingLine {
    Line line;
    int channel[2];      // by slab
    unsigned kept[2][2]; // all ones for a part that was loaded, and zero for padding
#if HAS_PROLOGUE
    Prologue::Operands operands[2][2];
#endif

    // The line is `line_number` lines past the vector `first_vector` of tap 0.
    DEVICE void start_loading(const Arguments &args, const Group &group, const Pixel (&pixels)[2],
                              int first_vector, int line_number) {
#pragma unroll
        for (int slab = 0; slab < CONV_SLABS; slab++) {
            int depth = line_number * 8 + (SWAPS_SLABS ? 0 : slab * 4);
            DepthPosition at =
                locate_vector(depth + (SHARED_TAP ? 0 : quad_lane()),
                              FixedDivisor<CONV_RUN_VECTORS>(), FixedDivisor<CONV_TAPS>());
            at.vector += first_vector + (SWAPS_SLABS ? (slab ^ swaps_slabs()) * 4 : 0);
            channel[slab] = (at.vector + (SHARED_TAP ? quad_lane() : 0)) * VECTOR_LANES;
#pragma unroll
            for (int row = 0; row < 2; row++)
                load(args, group, pixels[row], at, slab, row);
            channel[slab] += group.first_channel;
        }
    }

    // Odd rows fetch their slabs in the other order, so that one load spans all the banks.
    static DEVICE bool swaps_slabs() {
        return SWAPS_SLABS && row_in_warp() % 2;
    }

    DEVICE void load(const Arguments &args, const Group &group, const Pixel &pixel,
                     DepthPosition at, int slab, int row) {
        bool exists = CONV_WHOLE_LINES || (channel[slab] < GROUP_CHANNELS &&
                                           group.first_channel + channel[slab] < CONV_CHANNELS);
        const Tap tap(group, CONV_POINTWISE ? 0 : at.tap);
        if (!CONV_POINTWISE)
            exists &= pixel.HAS_MASK ? pixel.mask >> at.tap & 1 : pixel.covers(args, tap);
        if (exists)
            line.parts[slab][row] = load_whole<VECTOR_LANES, VECTOR_LANES>(
                pixel.address(args, tap) + at.vector * VECTOR_LANES);

        // Made by arithmetic, since the assembler would turn a condition back into moves.
        unsigned bits =
            CONV_POINTWISE
                ? (STAGED_DEPTH > 0 ? ~0u : ~(unsigned)(pixel.out_row >> (8 * sizeof(Index) - 32)))
            : pixel.HAS_MASK ? pixel.mask << (31 - at.tap)
                             : ~0u;
        kept[slab][row] =
            exists || (CONV_WHOLE_LINES && pixel.HAS_MASK) ? (unsigned)((int)bits >> 31) : 0;
#if HAS_PROLOGUE
        if (exists)
            operands[slab][row].fetch(args, pixel.out_row < 0 ? 0 : pixel.out_row, channel[slab]);
#endif
    }

#if HAS_PROLOGUE
    DEVICE void apply_prologue(const Group &group, int slab) {
        if (!CONV_WHOLE_LINES && channel[slab] >= CONV_CHANNELS)
            return;
        auto constants = PrologueConstants(group.prologue_constants)[channel[slab]];
#pragma unroll
        for (int row = 0; row < 2; row++) {
            float values[VECTOR_LANES];
#pragma unroll
            for (int lane = 0; lane < VECTOR_LANES; lane++)
                values[lane] = line.parts[slab][row][lane];
            Prologue{constants, operands[slab][row]}.apply(values);
            line.parts[slab][row] = SlabPart::from(values);
        }
    }
#endif

    // The last vector of a pixel may end in lanes that belong to no channel.
    DEVICE unsigned word_mask(int slab, int word) const {
        constexpr int LANES_IN_LAST = CONV_CHANNELS % VECTOR_LANES, WORD_LANES = VECTOR_LANES / 4;
        int lanes = LANES_IN_LAST - word * WORD_LANES;
        if (LANES_IN_LAST == 0 || lanes >= WORD_LANES)
            return ~0u;
        return channel[slab] != CONV_CHANNELS - LANES_IN_LAST ? ~0u : lanes > 0 ? 0xffff : 0;
    }

    // Masking also moves the words to where the product wants them. As plain moves, the assembler
    // would put them straight after the loads, and wait for those there.
    DEVICE Fragments take(const Group &group) {
#if HAS_PROLOGUE
#pragma unroll
        for (int slab = 0; slab < CONV_SLABS; slab++)
            apply_prologue(group, slab);
#endif
        Fragments fragments = fragments_of(line);
#pragma unroll
        for (int i = 0; i < 8 * CONV_SLABS; i++)
            mask_word(fragments.words[i / 4][i % 4],
                      kept[i / 8][i % 2] & word_mask(i / 8, i % 8 / 2));
        Fragments ordered;
#pragma unroll
        for (int i = 0; i < 16; i++)
            ordered.words[i / 4][i % 4] =
                swaps_slabs() ? fragments.words[i / 4 ^ 2][i % 4] : fragments.words[i / 4][i % 4];
        return ordered;
    }
};

// Calls multiply(fragments, step, first, last) for Lines lines of the pixels' windows, from line
// Lines * share. `first` and `last` mark the ends of each unrolled stretch. Ahead lines are in
// flight.
template <int Lines, int Ahead, int LeastStretch = 1, int Tiles, class Multiply>
DEVICE void gather_lines(const Arguments &args, const Group &group, const Pixel (&pixels)[Tiles][2],
                         int share, Multiply multiply) {
    // The taps repeat every CONV_TAPS lines. Unrolled that far, they are constants.
    constexpr bool REPEATS = SHARED_TAP && CONV_TAPS <= 9 && Lines % CONV_TAPS == 0;
    constexpr int PERIOD = !REPEATS ? Ahead : CONV_TAPS % Ahead ? CONV_TAPS * Ahead : CONV_TAPS;
    constexpr int STRETCH = (LeastStretch + PERIOD - 1) / PERIOD * PERIOD;
    constexpr int UNROLLED = (Lines <= 12 && !REPEATS) || Lines < 2 * STRETCH ? Lines : STRETCH;

    PendingLine pending[Ahead][Tiles];
    auto start_loading = [&](int first_step, int step) {
        int skipped = Lines * share + first_step;
#pragma unroll
        for (int tile = 0; tile < Tiles; tile++)
            pending[step % Ahead][tile].start_loading(
                args, group, pixels[tile], REPEATS ? (unsigned)skipped / CONV_TAPS * 8 : 0,
                REPEATS ? step : skipped + step);
    };
#pragma unroll
    for (int step = 0; step < Ahead; step++)
        start_loading(0, step);
#pragma unroll 1
    for (int first_step = 0; first_step < Lines; first_step += UNROLLED) {
#pragma unroll
        for (int step = 0; step < UNROLLED; step++) {
            if (Lines % UNROLLED != 0 && step == Lines % UNROLLED && first_step + step == Lines)
                break;
            Fragments fragments[Tiles];
#pragma unroll
            for (int tile = 0; tile < Tiles; tile++)
                fragments[tile] = pending[step % Ahead][tile].take(group);
            if (first_step + step + Ahead < Lines)
                start_loading(first_step, step + Ahead);
            multiply(fragments, first_step + step, step == 0 || step == Lines % UNROLLED,
                     step + 1 == UNROLLED || step + 1 == Lines % UNROLLED);
        }
    }
}

// sums += the windows times `weights`, a stream whose first Lines steps are theirs. With Overlap a
// line's products run while the next one's operands are made ready, at the cost of their registers.
template <int Lines, int Ahead, bool Overlap, int Tiles, int Columns, class Weights,
          class BeforeLine>
DEVICE void convolve(const Arguments &args, const Group &group, const Pixel (&pixels)[Tiles][2],
                     int share, const Weights &weights, Sums<Columns> (&sums)[Tiles],
                     BeforeLine before_line) {
#pragma unroll
    for (int tile = 0; tile < Tiles; tile++)
        sums[tile].clear();
    auto multiply = [&](Fragments(&line)[Tiles], int step, bool first, bool last) {
        before_line(step);
#if HAS_WARPGROUP_MMA
        if constexpr (Overlap && !SPLITS_FLOATS) {
            const char *slot = weights.acquire(step);
            if (first)
                pin(sums);
            start_products<CONV_SLABS>(sums, line, slot);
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
            return;
        }
#endif
        multiply_line<CONV_SLABS>(sums, line, weights.acquire(step));
        weights.release(step);
    };
    gather_lines<Lines, Ahead, Overlap ? 4 : 1>(args, group, pixels, share, multiply);
}
