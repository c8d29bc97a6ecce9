// Where the rows that deep_gemm.cuh copies lie in the input.
#pragma once
#include "tensor/deep/rings.cuh"

// How far a step's first tap is from the corner of its window.
struct StepTap {
    unsigned short x, y, z;

    DEVICE explicit StepTap(unsigned step)
        : x(step % STEPS_ACROSS * CONV_DILATION_WIDTH),
          y(step / STEPS_ACROSS % STEPS_DOWN * CONV_DILATION_HEIGHT),
          z(step % RUN_STEPS / (STEPS_ACROSS * STEPS_DOWN) * CONV_DILATION_DEPTH) {}
};

// Where a row's window begins.
struct Corner {
    int x, y, z, image;

    DEVICE Corner(const Arguments &args, Index row) {
        x = take_coordinate(row, LINE_ROWS) * CONV_STRIDE_WIDTH - CONV_PAD_WIDTH;
        y = take_coordinate(row, PLANE_LINES) * CONV_STRIDE_HEIGHT - CONV_PAD_HEIGHT;
        z = take_coordinate(row, CONV_OUT_DEPTH) * CONV_STRIDE_DEPTH - CONV_PAD_DEPTH;
        image = row;
    }

    // False in the padding.
    DEVICE bool covers(const Arguments &args, StepTap tap) const {
        return is_within(x + tap.x, CONV_IN_WIDTH) & is_within(y + tap.y, CONV_IN_HEIGHT) &
               is_within(z + tap.z, CONV_IN_DEPTH);
    }
};
