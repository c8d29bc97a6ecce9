// The rows of a convolution's product: which output each one is, and where its window lies.
#pragma once
#include "tensor/product.cuh"

// A transposed convolution is an ordinary one for each phase of its output, with taps that walk
// backwards.
constexpr int TAP_DIRECTION = CONV_TRANSPOSED ? -1 : 1;

// What a block works on: channels, a phase if transposed, or a matrix of a batch.
struct Group {
    int first_channel, first_column, phase_y, phase_x, matrix;
    char *prologue_constants = nullptr; // in shared memory

    DEVICE explicit Group(int index) : matrix(CONV_IS_BATCHED ? index : 0) {
        index -= matrix;
        phase_x = index % CONV_PHASES_X;
        phase_y = index / CONV_PHASES_X % CONV_PHASES_Y;
        first_channel = index / (CONV_PHASES_X * CONV_PHASES_Y) * GROUP_CHANNELS;
        first_column = index / (CONV_PHASES_X * CONV_PHASES_Y) * GROUP_OUTPUTS;
    }
};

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

    static DEVICE int lane_offset() {
        return SHARED_TAP ? quad_lane() * VECTOR_LANES : 0;
    }

    DEVICE void point_at(const Arguments &args, const Group &group, Index in_row) {
        corner = INPUT + (in_row * IN_PITCH + group.first_channel + lane_offset());
    }

    DEVICE const Stored *address(const Arguments &args, const Tap &tap) const {
#if STAGED_DEPTH > 0
        return corner + (tap.y / CONV_DILATION_HEIGHT * STRIP_PIXELS + tap.x) * STAGED_PITCH;
#elif UPSAMPLING_Y * UPSAMPLING_X > 1
        return corner + ((y + tap.y) / UPSAMPLING_Y * (CONV_IN_WIDTH / UPSAMPLING_X) +
                         (x + tap.x) / UPSAMPLING_X) *
                            IN_PITCH;
#else
        return corner + ((tap.z * CONV_IN_HEIGHT + tap.y) * CONV_IN_WIDTH + tap.x) * IN_PITCH;
#endif
    }

    DEVICE void move_to(const Arguments &args, const Group &group, Index image, Index out_z,
                        Index out_y, Index out_x) {
        z = out_z * CONV_STRIDE_DEPTH - CONV_PAD_DEPTH;
        y = out_y * CONV_STRIDE_HEIGHT - CONV_PAD_HEIGHT;
        x = out_x * CONV_STRIDE_WIDTH - CONV_PAD_WIDTH;
        // The taps of an upsampled image are found from its first pixel.
        point_at(args, group,
                 UPSAMPLING_Y * UPSAMPLING_X > 1
                     ? image * (CONV_IN_HEIGHT / UPSAMPLING_Y) * (CONV_IN_WIDTH / UPSAMPLING_X)
                     : ((image * CONV_IN_DEPTH + z) * CONV_IN_HEIGHT + y) * CONV_IN_WIDTH + x);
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
        out_row = row < CONV_ROWS ? group.matrix * CONV_ROWS + row : -1;
        row = group.matrix * CONV_ROWS + (row < CONV_ROWS ? row : CONV_ROWS - 1);
        if (CONV_POINTWISE)
            return point_at(args, group, row);
        Index out_x = take_coordinate(row, CONV_OUT_WIDTH);
        Index out_y = take_coordinate(row, CONV_OUT_HEIGHT);
        Index out_z = take_coordinate(row, CONV_OUT_DEPTH);
        move_to(args, group, row, out_z, out_y, out_x);
    }
};
