// Pooling of any type, and with the positions of the maxima. A thread walks one window.
#pragma once
#include "common/item.cuh"
#include "portable/ordering.cuh"

// The cells of the input that a window covers along one axis.
struct Span {
    Index first, end, count, padded_count;

    DEVICE Span(Index start, int taps, int dilation, Index size, Index end_pad) {
        auto taps_before = [=](Index limit) {
            return fn_min((fn_max(limit - start, Index(0)) + dilation - 1) / dilation, Index(taps));
        };
        count = taps_before(size) - taps_before(0);
        padded_count = taps_before(size + end_pad);
        first = start + taps_before(0) * dilation;
        end = first + count * dilation;
    }
    DEVICE double counted() const {
        return COUNTS_PADDING ? padded_count : count;
    }
};

#define TAKE_SPAN(row, AXIS)                                                                       \
    Span(take_coordinate(row, OUT_##AXIS) * STRIDE_##AXIS - PAD_##AXIS, KERNEL_##AXIS,             \
         DILATION_##AXIS, IN_##AXIS, END_PAD_##AXIS)

KERNEL(THREADS, 1)(const Arguments args) {
    Index row, channel;
    if (!begin_item(args, row, channel))
        return;
    Index image = row;
    Span across = TAKE_SPAN(image, WIDTH), down = TAKE_SPAN(image, HEIGHT);
    Span deep = TAKE_SPAN(image, DEPTH);

    Result results[WIDTH];
    long long positions[WIDTH];
    for (int lane = 0; lane < WIDTH; lane++) {
        results[lane] = IS_AVERAGE ? 0 : extreme<Result>(false);
        positions[lane] = -1;
    }
    for (Index z = deep.first; z < deep.end; z += DILATION_DEPTH)
        for (Index y = down.first; y < down.end; y += DILATION_HEIGHT)
            for (Index x = across.first; x < across.end; x += DILATION_WIDTH) {
                Index offset =
                    image * IMAGE_STEP + z * STEP_DEPTH + y * STEP_HEIGHT + x * STEP_WIDTH;
                auto cell = Input::load_at(args, offset, channel);
                Index position = COLUMN_MAJOR ? (x * IN_HEIGHT + y) * IN_DEPTH + z
                                              : (z * IN_HEIGHT + y) * IN_WIDTH + x;
#pragma unroll
                for (int lane = 0; lane < WIDTH; lane++) {
                    if (IS_AVERAGE) {
                        results[lane] += cell[lane];
                    } else if (positions[lane] < 0 || is_larger(cell[lane], results[lane])) {
                        results[lane] = cell[lane];
                        long long plane = image * CHANNELS + channel + lane;
                        positions[lane] = plane * IN_DEPTH * IN_HEIGHT * IN_WIDTH + position;
                    }
                }
            }
#if IS_AVERAGE
    double cells = deep.counted() * down.counted() * across.counted();
    for (int lane = 0; lane < WIDTH; lane++)
        results[lane] = cells > 0 ? results[lane] / cells : 0;
#elif FINDS_POSITIONS
    Positions::store(args, row, channel, positions);
#endif
    finish(args, row, channel, results);
}
