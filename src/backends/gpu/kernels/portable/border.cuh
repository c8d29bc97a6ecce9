// What lies outside an axis. See ops/pad.h.
#pragma once

enum class PadMode { CONSTANT, REFLECT, EDGE, WRAP, SYMMETRIC };

DEVICE Index wrap(Index position, Index period) {
    Index remainder = position % period;
    return remainder < 0 ? remainder + period : remainder;
}

// The cell that `position` reads, or -1 for the fill.
DEVICE Index source_cell(Index position, Index size) {
    if (is_within(position, size))
        return position;
    if (MODE == PadMode::CONSTANT || size == 0)
        return -1;
    if (MODE == PadMode::EDGE)
        return position < 0 ? 0 : size - 1;
    if (MODE == PadMode::WRAP)
        return wrap(position, size);
    Index mirror = 2 * (size - 1) + (MODE == PadMode::SYMMETRIC);
    position = wrap(position, MODE == PadMode::SYMMETRIC ? mirror + 1 : fn_max(mirror, Index(1)));
    return position < size ? position : mirror - position;
}
