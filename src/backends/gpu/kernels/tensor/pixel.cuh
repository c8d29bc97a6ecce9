// The rows of a convolution's GEMM: which output each one is, and where its window lies.
//
// Beside GATHER it needs INPUT, IN_PITCH and INPUT_ZERO, CONV_ROWS, and the window with the prefix
// CONV_. For a transposed one, that is the window of a phase; FULL_ is the layer's own, and CROP_
// its padding.
#pragma once
#include "tensor/mma.cuh"

// A transposed convolution is an ordinary one for each phase of its output, with taps that walk
// backwards.
constexpr int TAP_DIRECTION = GATHER.is_transposed ? -1 : 1;
constexpr bool IS_UPSAMPLED = GATHER.upsampling_y * GATHER.upsampling_x > 1;

// What a block works on: channels, a phase if transposed, or a matrix of a batch.
struct Group {
    int first_channel, first_column, phase_z, phase_y, phase_x, matrix;
    char *prologue_constants = nullptr; // in shared memory

    DEVICE explicit Group(int index) : matrix(GATHER.is_batched ? index : 0) {
        index -= matrix;
        phase_x = index % GATHER.phases_x;
        phase_y = index / GATHER.phases_x % GATHER.phases_y;
        index /= GATHER.phases_x * GATHER.phases_y;
        phase_z = index % GATHER.phases_z;
        first_channel = index / GATHER.phases_z * GATHER.group_channels;
        first_column = index / GATHER.phases_z * GATHER.group_outputs;
    }
};

// A word of what lies outside the image: zeros, or for integers their zero point.
DEVICE unsigned padding_word(const Arguments &args) {
    return GATHER.is_pointwise ? 0 : INPUT_ZERO * 0x01010101u;
}

// Keeps the word if `mask` is all ones.
DEVICE void keep_or_pad(unsigned &word, unsigned mask, unsigned padding) {
    if constexpr (SUMS_INTEGERS)
        mask_word(word, mask, padding);
    else
        mask_word(word, mask);
}

// Where runs are whole slabs, the four threads of a row are on one tap.
constexpr bool SHARED_TAP = GATHER.run_vectors % 4 == 0;

// How far a tap is from the corner of its window.
struct Tap {
    int z, y, x;
    bool exists = true;

    DEVICE Tap(const Group &group, unsigned number) {
        int tap_x = number % CONV_KERNEL_WIDTH, tap_y = number / CONV_KERNEL_WIDTH;
        int tap_z = CONV_KERNEL_DEPTH > 1 ? tap_y / CONV_KERNEL_HEIGHT : 0;
        tap_y = CONV_KERNEL_DEPTH > 1 ? tap_y % CONV_KERNEL_HEIGHT : tap_y;
        z = tap_z * CONV_DILATION_DEPTH * TAP_DIRECTION;
        y = tap_y * CONV_DILATION_HEIGHT * TAP_DIRECTION;
        x = tap_x * CONV_DILATION_WIDTH * TAP_DIRECTION;
        if constexpr (GATHER.is_transposed)
            exists =
                (GATHER.is_flat || tap_z * GATHER.phases_z + group.phase_z < FULL_KERNEL_DEPTH) &&
                tap_y * GATHER.phases_y + group.phase_y < FULL_KERNEL_HEIGHT &&
                tap_x * GATHER.phases_x + group.phase_x < FULL_KERNEL_WIDTH;
    }
};

// One row of the GEMM: an output pixel, and the window that it reads.
struct Pixel {
    static constexpr bool HAS_MASK = GATHER.taps <= 32;
    Index out_row; // negative if there is no such output
    const Stored *corner;
    Index z, y, x;
    unsigned mask;      // a bit for each tap that is within the image
    RowMoments moments; // if the prologue needs them

    DEVICE bool covers(const Arguments &args, const Tap &tap) const {
        return tap.exists & (GATHER.is_flat || is_within(z + tap.z, CONV_IN_DEPTH)) &
               is_within(y + tap.y, CONV_IN_HEIGHT) & is_within(x + tap.x, CONV_IN_WIDTH);
    }

    // Read plainly in a loop, it would be taken apart beforehand, into a register for each bit.
    DEVICE unsigned opaque_mask() const {
        unsigned copy = mask;
        asm volatile("" : "+r"(copy));
        return copy;
    }

    static DEVICE int lane_offset() {
        return SHARED_TAP ? quad_lane() * VECTOR_LANES : 0;
    }

    DEVICE void point_at(const Arguments &args, const Group &group, Index in_row) {
        corner = INPUT + (in_row * IN_PITCH + group.first_channel + lane_offset());
    }

    DEVICE const Stored *address(const Arguments &args, const Tap &tap) const {
        if constexpr (GATHER.staged_tiles > 0)
            return corner + (tap.y / CONV_DILATION_HEIGHT * GATHER.strip_pixels + tap.x) *
                                GATHER.staged_pitch;
        else if constexpr (IS_UPSAMPLED)
            return corner +
                   ((y + tap.y) / GATHER.upsampling_y * (CONV_IN_WIDTH / GATHER.upsampling_x) +
                    (x + tap.x) / GATHER.upsampling_x) *
                       IN_PITCH;
        else
            return corner + ((tap.z * CONV_IN_HEIGHT + tap.y) * CONV_IN_WIDTH + tap.x) * IN_PITCH;
    }

    DEVICE void move_to(const Arguments &args, const Group &group, Index image, Index out_z,
                        Index out_y, Index out_x) {
        z = out_z * CONV_STRIDE_DEPTH - CONV_PAD_DEPTH;
        y = out_y * CONV_STRIDE_HEIGHT - CONV_PAD_HEIGHT;
        x = out_x * CONV_STRIDE_WIDTH - CONV_PAD_WIDTH;
        // The taps of an upsampled image are found from its first pixel.
        point_at(args, group,
                 IS_UPSAMPLED
                     ? image * (CONV_IN_HEIGHT / GATHER.upsampling_y) *
                           (CONV_IN_WIDTH / GATHER.upsampling_x)
                     : ((image * CONV_IN_DEPTH + z) * CONV_IN_HEIGHT + y) * CONV_IN_WIDTH + x);
        mask = 0;
#pragma unroll
        for (int tap = 0; HAS_MASK && tap < GATHER.taps; tap++)
            mask |= (unsigned)covers(args, Tap(group, tap)) << tap;
        // Left to itself, the compiler would take the mask apart again, into many registers.
        asm volatile("" : "+r"(mask));
        if constexpr (GATHER.is_transposed) {
            out_z = out_z * GATHER.phases_z + group.phase_z - CROP_FRONT;
            if (!GATHER.is_flat) {
                out_row = is_within(out_z, FULL_DEPTH) ? out_row : -1;
                image = image * FULL_DEPTH + out_z;
            }
            out_y = out_y * GATHER.phases_y + group.phase_y - CROP_TOP;
            out_x = out_x * GATHER.phases_x + group.phase_x - CROP_LEFT;
            if (out_row >= 0)
                out_row = is_within(out_y, FULL_HEIGHT) && is_within(out_x, FULL_WIDTH)
                              ? (image * FULL_HEIGHT + out_y) * FULL_WIDTH + out_x
                              : -1;
        }
    }

    // Rows past the end read the last one, which saves a test in every load.
    DEVICE void move_to(const Arguments &args, const Group &group, Index row) {
        out_row = row < CONV_ROWS ? group.matrix * CONV_ROWS + row : -1;
        row = group.matrix * CONV_ROWS + (row < CONV_ROWS ? row : CONV_ROWS - 1);
        if (GATHER.is_pointwise)
            return point_at(args, group, row);
        Index out_x = take_coordinate(row, CONV_OUT_WIDTH);
        Index out_y = take_coordinate(row, CONV_OUT_HEIGHT);
        Index out_z = take_coordinate(row, CONV_OUT_DEPTH);
        move_to(args, group, row, out_z, out_y, out_x);
    }
};
