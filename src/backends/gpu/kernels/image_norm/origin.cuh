#pragma once

// The first element of a channel's group. Sums of distances from it do not cancel, however large
// the mean.
DEVICE float origin_of(const Arguments &args, Index image, int channel) {
    return load_element(Input::data(args) + Input::row_offset(args, image * PIXELS) +
                        channel / GROUP_CHANNELS * GROUP_CHANNELS);
}
