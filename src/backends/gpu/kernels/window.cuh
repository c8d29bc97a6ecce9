// Depthwise convolution and pooling, on channels-last images. A thread keeps the filters of a few
// channels in registers, and makes tiles of outputs for them. If the image IS_PLANAR it takes one
// channel, and neighbouring threads take neighbouring tiles.
#pragma once
#include "common/window.cuh"

// A dilated window's neighbours, with which it shares cells, are one dilation away.
constexpr int SPACING_Y = TILE_HEIGHT > 1 ? DILATION_HEIGHT : 1;
constexpr int SPACING_X = TILE_WIDTH > 1 ? DILATION_WIDTH : 1;

DEVICE Index first_output(Index tile, int tile_size, int spacing) {
    return tile / spacing * spacing * tile_size + tile % spacing;
}

#if WINDOW == AVERAGE
// The taps along one axis that fall in [low, high).
DEVICE int count_taps(Index start, int taps, int dilation, Index low, Index high) {
    Index skipped = start < low ? (low - start + dilation - 1) / dilation : 0;
    Index reached = start < high ? (high - start + dilation - 1) / dilation : 0;
    return (int)fn_max(fn_min(reached, (Index)taps) - skipped, (Index)0);
}
#define COUNT_TAPS(out, AXIS)                                                                      \
    (float)count_taps((out)*STRIDE_##AXIS - PAD_##AXIS, KERNEL_##AXIS, DILATION_##AXIS,            \
                      COUNTED_FROM_##AXIS, COUNTED_TO_##AXIS)
#endif

KERNEL(THREADS, BLOCKS_PER_SM)(const Arguments args) {
    start_dependents();
    Index outer = thread_in_grid();
    const Index inner =
        IS_PLANAR ? take_coordinate(outer, TILE_STRIDE) : take_coordinate(outer, VECTORS);
    const Index first_tile = IS_PLANAR ? inner : outer;
    const Index channel = IS_PLANAR ? fn_min(outer, VECTORS - 1) : inner * WIDTH;
    if (!CONSTANT_WEIGHTS)
        wait_for_inputs();
#if WINDOW == FILTER
    const Filters filters(args, channel);
#endif
    wait_for_inputs();
    if (IS_PLANAR ? outer >= VECTORS : outer >= TILE_STRIDE)
        return;

    const Index pitch = IS_PLANAR ? 1 : IN_PITCH;
    const auto padding = padding_vector<Stored, WIDTH>(WINDOW_ZERO);
    for (Index tile = first_tile; tile < TILES; tile += TILE_STRIDE) {
        Index image = in_turn(args, tile, TILES);
        Index out_x = first_output(take_coordinate(image, TILES_X), TILE_WIDTH, SPACING_X);
        Index out_y = first_output(take_coordinate(image, TILES_Y), TILE_HEIGHT, SPACING_Y);
        Index out_z = take_coordinate(image, OUT_DEPTH);
        Index top = out_y * STRIDE_HEIGHT - PAD_HEIGHT, left = out_x * STRIDE_WIDTH - PAD_WIDTH;

        Tile results;
        fill_tile(results, ON_BYTES ? 0 : WINDOW == MAXIMUM ? negative_infinity() : -0.0f);
        for (int tap_z = 0; tap_z < KERNEL_DEPTH; tap_z++) {
            Index z = out_z * STRIDE_DEPTH - PAD_DEPTH + tap_z * DILATION_DEPTH;
            // A plane of padding adds nothing, unless it is made of zero points.
            bool is_inside = is_within(z, IN_DEPTH);
            if (!is_inside && !ON_BYTES)
                continue;
            const Index volume = IS_PLANAR ? image * VECTORS + channel : image;
            Index corner = ((volume * IN_DEPTH + z) * IN_HEIGHT + top) * IN_WIDTH + left;
            const Stored *origin = INPUT + corner * pitch + (IS_PLANAR ? 0 : channel);
            auto load_cell = [&](int cell_y, int cell_x) {
                int y = cell_y * DILATION_HEIGHT, x = cell_x * DILATION_WIDTH;
                return is_inside && is_within(top + y, IN_HEIGHT) && is_within(left + x, IN_WIDTH)
                           ? load_whole<WIDTH, WIDTH>(origin + (y * IN_WIDTH + x) * pitch)
                           : padding;
            };
#if WINDOW == FILTER
            convolve_tile(results, load_cell,
                          [&](int tap) { return filters(tap_z * PLANE_WEIGHTS + tap); });
#else
            Tile plane;
#if WINDOW == MAXIMUM
            maximize_tile(plane, load_cell);
#else
            sum_tile(plane, load_cell);
#endif
#pragma unroll
            for (int i = 0; i < TILE_HEIGHT * TILE_WIDTH * WIDTH; i++) {
                int y = i / WIDTH / TILE_WIDTH, x = i / WIDTH % TILE_WIDTH;
                WindowResult &result = results[y][x][i % WIDTH], value = plane[y][x][i % WIDTH];
                result = KERNEL_DEPTH == 1   ? value
                         : WINDOW == MAXIMUM ? fn_max(result, value)
                                             : result + value;
            }
#endif
        }

        // Operands are all fetched before the first store, which they could not be moved past. A
        // result is stored at once: if all waited, the assembler would load the cells later.
        Index first_row = ((image * OUT_DEPTH + out_z) * OUT_HEIGHT + out_y) * OUT_WIDTH + out_x;
        auto for_each_output = [&](auto visit) {
#pragma unroll
            for (int out = 0; out < TILE_HEIGHT * TILE_WIDTH; out++) {
                int y = out / TILE_WIDTH * SPACING_Y, x = out % TILE_WIDTH * SPACING_X;
                if (out_y + y < OUT_HEIGHT && out_x + x < OUT_WIDTH)
                    visit(out, first_row + y * OUT_WIDTH + x, out_y + y, out_x + x);
            }
        };
        Epilogue::Constants constants;
        constants.fetch_constants(args, channel);
        Epilogue::Operands operands[TILE_HEIGHT * TILE_WIDTH];
        for_each_output(
            [&](int out, Index row, Index, Index) { operands[out].fetch(args, row, channel); });
        for_each_output([&](int out, Index row, Index y, Index x) {
            auto &values = results[out / TILE_WIDTH][out % TILE_WIDTH];
#if WINDOW == AVERAGE
            float cells = COUNT_TAPS(out_z, DEPTH) * COUNT_TAPS(y, HEIGHT) * COUNT_TAPS(x, WIDTH);
            float scale = cells > 0 ? 1 / cells : 0;
#pragma unroll
            for (int lane = 0; lane < WIDTH; lane++)
                values[lane] *= scale;
#endif
            Output::store(args, row, channel,
                          Epilogue{constants, operands[out]}.results(args, values));
        });
    }
}
