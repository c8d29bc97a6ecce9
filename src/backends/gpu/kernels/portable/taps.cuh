// Where the taps of a convolution's window fall in its input.
#pragma once

constexpr int WINDOW_TAPS = KERNEL_DEPTH * KERNEL_HEIGHT * KERNEL_WIDTH;

// How far one tap lies from the first.
struct Tap {
    Index z, y, x;

    DEVICE Tap(unsigned tap)
        : z(KERNEL_DEPTH > 1 ? Index(tap / (KERNEL_WIDTH * KERNEL_HEIGHT)) * DILATION_DEPTH : 0),
          y(Index(tap / KERNEL_WIDTH % KERNEL_HEIGHT) * DILATION_HEIGHT),
          x(Index(tap % KERNEL_WIDTH) * DILATION_WIDTH) {}
};

// The window of one output pixel.
struct Window {
    Index offset, z, y, x;

    DEVICE void place(const Arguments &args, Index row) {
        x = take_coordinate(row, OUT_WIDTH);
        y = take_coordinate(row, OUT_HEIGHT);
        z = take_coordinate(row, OUT_DEPTH);
        offset = row * IMAGE_STEP;
#if TRANSPOSED
        z += PAD_DEPTH, y += PAD_HEIGHT, x += PAD_WIDTH;
#else
        z = z * STRIDE_DEPTH - PAD_DEPTH;
        y = y * STRIDE_HEIGHT - PAD_HEIGHT;
        x = x * STRIDE_WIDTH - PAD_WIDTH;
#endif
    }

    // The cell that a tap reads along one axis; negative or past the end if there is none.
    static DEVICE Index cell(Index origin, Index tap, int stride) {
        if (!TRANSPOSED)
            return origin + tap;
        return (origin - tap) % stride == 0 ? (origin - tap) / stride : -1;
    }

    // False if the tap reads nothing.
    DEVICE bool find(const Arguments &args, const Tap &tap, Index &found) const {
        Index in_z = cell(z, tap.z, STRIDE_DEPTH), in_y = cell(y, tap.y, STRIDE_HEIGHT);
        Index in_x = cell(x, tap.x, STRIDE_WIDTH);
        found = offset + in_z * STEP_DEPTH + in_y * STEP_HEIGHT + in_x * STEP_WIDTH;
        return is_within(in_z, IN_DEPTH) & is_within(in_y, IN_HEIGHT) & is_within(in_x, IN_WIDTH);
    }
};
