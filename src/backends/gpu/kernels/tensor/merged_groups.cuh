// Narrow groups run merged, with zero weights between them. Zero times an infinity or a NaN is NaN,
// so such an input would spoil its neighbours' outputs: any sum that is NaN is taken again,
// plainly, over its own group alone. That reads the model's own WEIGHTS, as pack.cuh does.
#pragma once
#include "tensor/pixel.cuh"

// `column` counts within the merged group.
DEVICE float sum_within_group(const Arguments &args, const Group &group, Index row, int column) {
    constexpr int CHANNELS = GATHER.group_channels / GATHER.merged_groups,
                  OUTPUTS = GATHER.group_outputs / GATHER.merged_groups;
    if (column >= GATHER.group_outputs || group.first_column + column >= GATHER.outputs)
        return 0;
    // Found again, and opaquely, so that the main loop need not keep it in registers.
    unsigned hidden = ~0u;
    asm volatile("" : "+r"(hidden));
    Pixel pixel;
    pixel.move_to(args, group, hidden ? row : 0);
    float sum = 0;
#pragma unroll 1
    for (int i = 0; i < GATHER.taps * CHANNELS && sum == sum; i++) {
        Index number = i / CHANNELS, channel = i % CHANNELS;
        const Tap tap(group, number);
        if (!GATHER.is_pointwise && !pixel.covers(args, tap))
            continue;
        Index weight = (group.first_column + column) * COLUMN_STRIDE + channel * CHANNEL_STRIDE;
        weight += take_coordinate(number, CONV_KERNEL_WIDTH) * STRIDE_X;
        weight += take_coordinate(number, CONV_KERNEL_HEIGHT) * STRIDE_Y;
        sum += load_element(WEIGHTS + weight + number * STRIDE_Z) *
               load_element(pixel.address(args, tap) - Pixel::lane_offset() +
                            column / OUTPUTS * CHANNELS + channel);
    }
    return sum;
}

template <int Columns>
DEVICE void keep_groups_apart(const Arguments &args, const Group &group, const Pixel (&pixels)[2],
                              int first_column, Accumulators<Columns> &sums) {
    float total = 0;
#pragma unroll
    for (int i = 0; i < Columns / 2; i++)
        total += sums.values[i];
    if (total == total)
        return;
#pragma unroll 1
    for (int i = 0; i < Columns / 2; i++) {
        int column =
            first_column + i / 16 * GROUP_COLUMNS + quad_lane() * 8 + i % 16 / 4 * 2 + i % 2;
        Index row = i / 2 % 2 ? pixels[1].out_row : pixels[0].out_row;
        float sum = row < 0 ? 0 : sum_within_group(args, group, row, column);
#pragma unroll
        for (int j = 0; j < Columns / 2; j++)
            if (j == i && sums.values[j] != sums.values[j])
                sums.values[j] = sum;
    }
}
