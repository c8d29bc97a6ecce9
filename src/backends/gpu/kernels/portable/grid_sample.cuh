// Samples an image at the points of a grid. See ops/grid_sample.h. Coordinates are doubles, since a
// float cannot place a point finely enough in a large image.
#pragma once
#include "common/item.cuh"
#include "portable/border.cuh"

DEVICE Result tap_weight(Result distance) {
    if (TAPS < 4)
        return 1 - distance;
    const Result a = -0.75;
    if (distance <= 1)
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return distance < 2 ? ((distance - 5) * distance + 8) * distance * a - 4 * a : 0;
}

DEVICE double reflect(double p, double low, double high) {
    double span = high - low, folded = span > 0 ? fmod(fabs(p - low), 2 * span) : 0;
    return low + (folded > span ? 2 * span - folded : folded);
}

// The cells that a point reads along its coordinate number AXIS. One with no weight is not read.
template <int AXIS>
struct AxisTaps {
    static constexpr int COUNT = AXIS < AXES ? TAPS : 1;
    Index offsets[COUNT] = {};
    Result weights[COUNT] = {1};

    DEVICE AxisTaps(const Arguments &args, Index point, Index size, Index step) {
        if (AXIS >= AXES)
            return;
        double g = load_element(GRID + GRID_line(args, point) + AXIS * GRID_STEP);
        double p = ALIGNS_CORNERS ? (g + 1) / 2 * (size - 1) : ((g + 1) * size - 1) / 2;
        double margin = ALIGNS_CORNERS ? 0 : 0.5;
        if (MODE == PadMode::REFLECT || MODE == PadMode::SYMMETRIC)
            p = reflect(p, -margin, size - 1 + margin);
        p = fmin(fmax(p, -4.0), size + 4.0);
        if (TAPS == 1)
            p = rint(p);
        Index below = (Index)floor(p);
        Result fraction = p - below;
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            int distance = TAPS == 4 ? i - 1 : i;
            Index cell = source_cell(below + distance, size);
            offsets[i] = cell * step;
            weights[i] = cell >= 0 && g - g == 0 ? tap_weight(fn_abs(distance - fraction)) : 0;
        }
    }
};

KERNEL(THREADS, 1)(const Arguments args) {
    Index row, channel;
    if (!begin_item(args, row, channel))
        return;
    AxisTaps<0> across(args, row, IN_WIDTH, STEP_WIDTH);
    AxisTaps<1> down(args, row, IN_HEIGHT, STEP_HEIGHT);
    AxisTaps<2> deep(args, row, IN_DEPTH, STEP_DEPTH);
    Index image = row / POINTS * IMAGE_STEP;
    Result values[WIDTH] = {};
#pragma unroll
    for (int tap = 0; tap < across.COUNT * down.COUNT * deep.COUNT; tap++) {
        int x = tap % across.COUNT, y = tap / across.COUNT % down.COUNT;
        int z = tap / across.COUNT / down.COUNT;
        Result weight = across.weights[x] * down.weights[y] * deep.weights[z];
        Input::Loaded cell = {};
        if (weight != 0)
            cell = Input::load_at(
                args, image + across.offsets[x] + down.offsets[y] + deep.offsets[z], channel);
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++)
            values[lane] += weight * cell[lane];
    }
    finish(args, row, channel, values);
}
