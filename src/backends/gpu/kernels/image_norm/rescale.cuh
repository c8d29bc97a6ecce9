// Standardises an image by its channels' MOMENTS, in SHARES blocks.
#pragma once

constexpr int VECTORS = CHANNELS / 8, ROWS_AT_ONCE = THREADS / VECTORS;

KERNEL(THREADS, 3)(const Arguments args) {
    start_dependents();
    Index image = block_in_turn(args);
    const int channel = threadIdx.x % VECTORS * 8, own_row = threadIdx.x / VECTORS;
    const Index first = take_coordinate(image, SHARES) * ROWS_EACH * ROWS_AT_ONCE + own_row;
    Epilogue::Constants constants;
    constants.fetch_constants(args, channel);
    wait_for_inputs();
    if (own_row >= ROWS_AT_ONCE)
        return;
    Input::Loaded pixels[ROWS_EACH];
    Epilogue::Operands operands[ROWS_EACH];
#pragma unroll
    for (int i = 0; i < ROWS_EACH; i++) {
        const Index row = image * PIXELS + fn_min(first + i * ROWS_AT_ONCE, PIXELS - 1);
        pixels[i] = Input::load(args, row, channel);
        operands[i].fetch(args, row, channel);
    }
    const auto moments = load_whole<16, 4>(MOMENTS + (image * CHANNELS + channel) * 2);
#pragma unroll
    for (int i = 0; i < ROWS_EACH; i++) {
        Result values[8];
#pragma unroll
        for (int lane = 0; lane < 8; lane++)
            values[lane] = (pixels[i][lane] - moments[2 * lane]) * moments[2 * lane + 1];
        Epilogue{constants, operands[i]}.apply(args, values);
        if (Index pixel = first + i * ROWS_AT_ONCE; pixel < PIXELS)
            Output::store(args, image * PIXELS + pixel, channel, values);
    }
}
