// Loads a convolution's left operand straight from a channels-last image into registers. Only the
// warp that owns a row ever reads it, so shared memory would add nothing to the L1 cache.
#pragma once
#include "tensor/depth_order.cuh"
#include "tensor/product.cuh"

// A transposed convolution is an ordinary one for each phase of its output, with taps that walk
// backwards.
constexpr int TAP_DIRECTION = CONV_TRANSPOSED ? -1 : 1;

// The channels and, if transposed, the phase that a block works on.
struct Group {
    int first_channel, first_column, phase_y, phase_x;

    DEVICE explicit Group(int index) {
        phase_x = index % CONV_PHASES_X;
        phase_y = index / CONV_PHASES_X % CONV_PHASES_Y;
        first_channel = index / (CONV_PHASES_X * CONV_PHASES_Y) * GROUP_CHANNELS;
        first_column = index / (CONV_PHASES_X * CONV_PHASES_Y) * GROUP_OUTPUTS;
    }
};

constexpr int PREFETCH_LINES = 4;

// Where runs are whole slabs, the four threads of a row are on one tap.
constexpr bool SHARED_TAP = CONV_RUN_VECTORS % 4 == 0;

// How far a tap is from the corner of its window.
struct Tap {
    int z, y, x;
    bool exists = true;

    DEVICE Tap(const Group &group, unsigned number) {
        int tap_x = number % CONV_KERNEL_WIDTH, tap_y = number / CONV_KERNEL_WIDTH;
        z = CONV_KERNEL_DEPTH > 1 ? tap_y / CONV_KERNEL_HEIGHT * CONV_DILATION_DEPTH : 0;
        tap_y = CONV_KERNEL_DEPTH > 1 ? tap_y % CONV_KERNEL_HEIGHT : tap_y;
        y = tap_y * CONV_DILATION_HEIGHT * TAP_DIRECTION;
        x = tap_x * CONV_DILATION_WIDTH * TAP_DIRECTION;
#if CONV_TRANSPOSED
        exists = tap_y * CONV_PHASES_Y + group.phase_y < FULL_KERNEL_HEIGHT &&
                 tap_x * CONV_PHASES_X + group.phase_x < FULL_KERNEL_WIDTH;
#endif
    }
};

// One row of the product: an output pixel, and the window that it reads.
struct Pixel {
    static constexpr bool HAS_MASK = CONV_TAPS <= 32;
    Index out_row; // negative if there is no such output
    const Stored *corner;
    Index z, y, x;
    unsigned mask; // a bit for each tap that is within the image

    DEVICE bool covers(const Arguments &args, const Tap &tap) const {
        return tap.exists & (CONV_IS_FLAT || is_within(z + tap.z, CONV_IN_DEPTH)) &
               is_within(y + tap.y, CONV_IN_HEIGHT) & is_within(x + tap.x, CONV_IN_WIDTH);
    }

    DEVICE void point_at(const Arguments &args, const Group &group, Index in_row) {
        corner = INPUT + (in_row * IN_PITCH + group.first_channel +
                          (SHARED_TAP ? quad_lane() * VECTOR_LANES : 0));
    }

    DEVICE void move_to(const Arguments &args, const Group &group, Index image, Index out_z,
                        Index out_y, Index out_x) {
        z = out_z * CONV_STRIDE_DEPTH - CONV_PAD_DEPTH;
        y = out_y * CONV_STRIDE_HEIGHT - CONV_PAD_HEIGHT;
        x = out_x * CONV_STRIDE_WIDTH - CONV_PAD_WIDTH;
        point_at(args, group,
                 ((image * CONV_IN_DEPTH + z) * CONV_IN_HEIGHT + y) * CONV_IN_WIDTH + x);
        mask = 0;
#pragma unroll
        for (int tap = 0; HAS_MASK && tap < CONV_TAPS; tap++)
            mask |= (unsigned)covers(args, Tap(group, tap)) << tap;
        // Left to itself, the compiler would take the mask apart again, into many registers.
        asm volatile("" : "+r"(mask));
#if CONV_TRANSPOSED
        out_y = out_y * CONV_PHASES_Y + group.phase_y - CROP_TOP;
        out_x = out_x * CONV_PHASES_X + group.phase_x - CROP_LEFT;
        if (out_row >= 0)
            out_row = is_within(out_y, FULL_HEIGHT) && is_within(out_x, FULL_WIDTH)
                          ? (image * FULL_HEIGHT + out_y) * FULL_WIDTH + out_x
                          : -1;
#endif
    }

    // Rows past the end read the last one, which saves a test in every load.
    DEVICE void move_to(const Arguments &args, const Group &group, Index row) {
        out_row = row < CONV_ROWS ? row : -1;
        row = row < CONV_ROWS ? row : CONV_ROWS - 1;
        if (CONV_POINTWISE)
            return point_at(args, group, row);
        Index out_x = take_coordinate(row, CONV_OUT_WIDTH);
        Index out_y = take_coordinate(row, CONV_OUT_HEIGHT);
        Index out_z = take_coordinate(row, CONV_OUT_DEPTH);
        move_to(args, group, row, out_z, out_y, out_x);
    }
};

// A line on its way from memory.
struct PendingLine {
    Line line;
    int channel[2];     // by slab
    bool loaded[2][2]; // the other parts hold nothing yet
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

    // Odd rows fetch their slabs in the other order, so that one load spans all of L1's banks.
    static DEVICE bool swaps_slabs() {
        return SWAPS_SLABS && row_in_warp() % 2;
    }

    DEVICE void load(const Arguments &args, const Group &group, const Pixel &pixel,
                     DepthPosition at, int slab, int row) {
        bool exists = CONV_WHOLE_LINES || (channel[slab] < GROUP_CHANNELS &&
                                           group.first_channel + channel[slab] < CONV_CHANNELS);
        const Stored *address = pixel.corner + at.vector * VECTOR_LANES;
        if (!CONV_POINTWISE) {
            const Tap tap(group, at.tap);
            exists &= pixel.HAS_MASK ? pixel.mask >> at.tap & 1 : pixel.covers(args, tap);
            address += ((tap.z * CONV_IN_HEIGHT + tap.y) * CONV_IN_WIDTH + tap.x) * IN_PITCH;
        }
        if (CONV_POINTWISE && PREFETCHES && slab == 0 && CONV_LINES > PREFETCH_LINES &&
            channel[slab] + PREFETCH_LINES * 8 * VECTOR_LANES < GROUP_CHANNELS)
            prefetch_to_l2(address + PREFETCH_LINES * 8 * VECTOR_LANES);
        loaded[slab][row] = exists && (!CONV_POINTWISE || pixel.out_row >= 0);
        if (exists)
            line.parts[slab][row] = load_whole<VECTOR_LANES, VECTOR_LANES>(address);
#if HAS_PROLOGUE
        if (exists)
            operands[slab][row].fetch(args, pixel.out_row < 0 ? 0 : pixel.out_row, channel[slab]);
#endif
    }

#if HAS_PROLOGUE
    DEVICE void apply_prologue(const Arguments &args, int slab) {
        if (!CONV_WHOLE_LINES && channel[slab] >= CONV_CHANNELS)
            return;
        Prologue::Constants constants;
        constants.fetch_constants(args, channel[slab]);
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
    DEVICE Fragments take(const Arguments &args) {
#if HAS_PROLOGUE
#pragma unroll
        for (int slab = 0; slab < CONV_SLABS; slab++)
            apply_prologue(args, slab);
#endif
        Fragments fragments = fragments_of(line);
#pragma unroll
        for (int i = 0; i < 8 * CONV_SLABS; i++)
            mask_word(fragments.words[i / 4][i % 4],
                      (loaded[i / 8][i % 2] ? ~0u : 0) & word_mask(i / 8, i % 8 / 2));
        Fragments ordered;
#pragma unroll
        for (int i = 0; i < 16; i++)
            ordered.words[i / 4][i % 4] = swaps_slabs() ? fragments.words[i / 4 ^ 2][i % 4] : fragments.words[i / 4][i % 4];
        return ordered;
    }
};

// Starts bringing the input pixels of a later tile, `ahead` rows on, into the L2 cache.
template <int Tiles>
DEVICE void prefetch_pixels(const Arguments &args, const Pixel (&pixels)[Tiles][2], Index ahead) {
    constexpr int LINE_LANES = 8 * VECTOR_LANES;
#pragma unroll
    for (int i = 0; CONV_KEEPS_SIZE && i < 2 * Tiles; i++) {
        Index row = pixels[i / 2][i % 2].out_row;
        if (row >= 0 && row + ahead < CONV_ROWS && quad_lane() * LINE_LANES < CONV_CHANNELS)
            prefetch_to_l2(INPUT + ((row + ahead) * IN_PITCH + quad_lane() * LINE_LANES));
    }
}

// Calls multiply(fragments, step, first, last) for Lines lines of the pixels' windows, from line
// Lines * share. `first` and `last` mark the ends of each unrolled stretch. Ahead lines are in
// flight.
template <int Lines, int Ahead, int Tiles, class Multiply>
DEVICE void gather_lines(const Arguments &args, const Group &group, const Pixel (&pixels)[Tiles][2],
                         int share, Multiply multiply) {
    // The taps repeat every CONV_TAPS lines. Unrolled that far, they are constants.
    constexpr bool REPEATS = SHARED_TAP && CONV_TAPS <= 9 && Lines % CONV_TAPS == 0;
    constexpr int PERIOD = !REPEATS ? Ahead : CONV_TAPS % Ahead ? CONV_TAPS * Ahead : CONV_TAPS;
    constexpr int STRETCH = (8 + PERIOD - 1) / PERIOD * PERIOD;
    constexpr int UNROLLED = Lines <= 12 || Lines < STRETCH ? Lines : STRETCH;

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
                fragments[tile] = pending[step % Ahead][tile].take(args);
            if (first_step + step + Ahead < Lines)
                start_loading(first_step, step + Ahead);
            multiply(fragments, first_step + step, step == 0 || step == Lines % UNROLLED,
                     step + 1 == UNROLLED || step + 1 == Lines % UNROLLED);
        }
    }
}

// sums += the windows times `weights`, a stream whose first Lines steps are theirs. With Overlap a
// line's products run while the next one's operands are made ready, at the cost of their registers.
template <int Lines, int Ahead, bool Overlap, int Tiles, int Columns, class Weights>
DEVICE void convolve(const Arguments &args, const Group &group, const Pixel (&pixels)[Tiles][2],
                     int share, const Weights &weights, Sums<Columns> (&sums)[Tiles]) {
#pragma unroll
    for (int tile = 0; tile < Tiles; tile++)
        sums[tile].clear();
    auto multiply = [&](Fragments(&line)[Tiles], int step, bool first, bool last) {
#if TIER >= 90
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
    gather_lines<Lines, Ahead>(args, group, pixels, share, multiply);
}
