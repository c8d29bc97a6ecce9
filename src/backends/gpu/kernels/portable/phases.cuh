// The outputs of a transposed convolution that are whole strides apart form a phase, and use the
// same few taps. A block keeps to one phase, and counts rows and taps within it.
#pragma once

struct Phase {
    int z, y, x;

    DEVICE void take(Index &block) {
        x = take_coordinate(block, PHASES_WIDTH);
        y = take_coordinate(block, PHASES_HEIGHT);
        z = take_coordinate(block, PHASES_DEPTH);
    }

    // The row in the whole output, or -1 where the phase runs past its edge.
    DEVICE Index output_row(const Arguments &args, Index row) const {
        Index out_x = take_coordinate(row, PHASE_WIDTH) * PHASES_WIDTH + x;
        Index out_y = take_coordinate(row, PHASE_HEIGHT) * PHASES_HEIGHT + y;
        Index out_z = take_coordinate(row, PHASE_DEPTH) * PHASES_DEPTH + z;
        if (out_x >= OUT_WIDTH || out_y >= OUT_HEIGHT || out_z >= OUT_DEPTH)
            return -1;
        return ((row * OUT_DEPTH + out_z) * OUT_HEIGHT + out_y) * OUT_WIDTH + out_x;
    }

    template <int Taps, int Phases>
    static DEVICE Index take_tap(Index &tap, Index origin) {
        Index first = (origin % Phases + Phases) % Phases;
        return first + take_coordinate(tap, (Taps + Phases - 1) / Phases) * Phases;
    }

    // The depth among all the taps, or FULL_DEPTH where there is no such tap.
    DEVICE Index full_depth(const Arguments &args, Index depth) const {
        Index tap = depth, channel = take_coordinate(tap, TAP_DEPTH);
        Index tap_x = take_tap<KERNEL_WIDTH, PHASES_WIDTH>(tap, x + PAD_WIDTH);
        Index tap_y = take_tap<KERNEL_HEIGHT, PHASES_HEIGHT>(tap, y + PAD_HEIGHT);
        Index tap_z = take_tap<KERNEL_DEPTH, PHASES_DEPTH>(tap, z + PAD_DEPTH);
        if (tap > 0 || tap_x >= KERNEL_WIDTH || tap_y >= KERNEL_HEIGHT || tap_z >= KERNEL_DEPTH)
            return FULL_DEPTH;
        return ((tap_z * KERNEL_HEIGHT + tap_y) * KERNEL_WIDTH + tap_x) * TAP_DEPTH + channel;
    }
};
