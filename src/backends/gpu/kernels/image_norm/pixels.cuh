// A thread's part of an image, which it standardises by its channels' MOMENTS and takes through
// NormEpilogue: one vector of ROWS_EACH pixels. An image has SHARES blocks. With IN_WINDOWS the
// pixels are a window's: it starts at window_row, and each is tap_row further on.
#pragma once

constexpr int VECTORS = CHANNELS / 8, ROWS_AT_ONCE = THREADS / VECTORS;
constexpr int ROW_STEP = IN_WINDOWS ? 1 : ROWS_AT_ONCE;

struct Pixels {
    Index image, first;
    int channel;
    NormEpilogue::Constants constants;
    NormEpilogue::Operands operands[ROWS_EACH];
    Input::Loaded inputs[ROWS_EACH];
    Vector<float, 16> moments;

    DEVICE explicit Pixels(const Arguments &args)
        : image(block_in_turn(args)), channel(threadIdx.x % VECTORS * 8) {
        first = take_coordinate(image, SHARES) * ROWS_EACH * ROWS_AT_ONCE +
                threadIdx.x / VECTORS * (IN_WINDOWS ? ROWS_EACH : 1);
        constants.fetch_constants(args, channel);
    }

    DEVICE bool exists(const Arguments &args, int i) const {
        return threadIdx.x < ROWS_AT_ONCE * VECTORS && first + i * ROW_STEP < PIXELS;
    }

    DEVICE Index number(const Arguments &args, int i) const {
        return image * PIXELS + fn_min(first + i * ROW_STEP, PIXELS - 1);
    }

    DEVICE Index row(const Arguments &args, int i) const {
#if IN_WINDOWS
        return window_row(args, number(args, 0) / ROWS_EACH) + tap_row(args, i);
#else
        return number(args, i);
#endif
    }

    DEVICE void load(const Arguments &args) {
#pragma unroll
        for (int i = 0; i < ROWS_EACH; i++) {
            inputs[i] = Input::load(args, row(args, i), channel);
            operands[i].fetch(args, row(args, i), channel);
        }
        moments = load_whole<16, 4>(MOMENTS + (image * CHANNELS + channel) * 2);
    }

    DEVICE void rescale(const Arguments &args, int i, float (&values)[8]) const {
#pragma unroll
        for (int lane = 0; lane < 8; lane++)
            values[lane] = (inputs[i][lane] - moments[2 * lane]) * moments[2 * lane + 1];
        NormEpilogue{constants, operands[i]}.apply(args, values);
    }
};
