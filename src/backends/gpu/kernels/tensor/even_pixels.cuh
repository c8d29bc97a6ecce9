// Stores only those pixels of WholeImage that a 1x1 layer with a stride of 2 reads.
#pragma once

struct EvenPixels {
    template <class Results>
    static DEVICE void store(const Arguments &args, Index row, Index channel,
                             const Results &vector) {
        Index rest = row;
        const Index x = take_coordinate(rest, SAMPLED_WIDTH);
        if ((x | take_coordinate(rest, SAMPLED_HEIGHT)) % 2 == 0)
            WholeImage::store(args, row, channel, vector);
    }
};
