// Pools boxes of an image to a fixed size. See ops/roi_align.h. A thread makes a vector of one bin.
#pragma once
#include "common/item.cuh"

struct Sample {
    Index offsets[2];
    Result weights[2];
    bool is_inside;
};

// One bin along one axis, in cells of the input.
struct Bin {
    double start, spacing;
    int samples;
    int first, end; // those that can touch the image, and two at each end for the zeros of the rest

    DEVICE Bin(double from, double to, Index bin, Index bins, Index size) {
        double extent = (to - from) * SCALE;
        extent = (HALF_PIXEL ? extent : fmax(extent, 1.0)) / bins;
        start = from * SCALE - (HALF_PIXEL ? 0.5 : 0) + extent * bin;
        samples = SAMPLES ? SAMPLES : (int)fmin(fmax(ceil(extent), 0.0), (double)MOST_SAMPLES);
        spacing = extent / samples;
        first = 0;
        end = samples;
        if (!SAMPLES && samples > 0) {
            first = (int)fmin(fmax(floor((-1 - start) / spacing) - 2, 0.0), samples - 1.0);
            end = (int)fmin(fmax(ceil((size - start) / spacing) + 2, first + 1.0), (double)samples);
        }
    }

    DEVICE Sample locate(int sample, Index size, Index step) const {
        double p = start + spacing * (sample + 0.5);
        bool is_inside = p >= -1 && p <= size;
        p = fmin(fmax(p, 0.0), size - 1.0);
        Index low = (Index)p;
        Result fraction = p - low;
        return {
            {low * step, fn_min(low + 1, size - 1) * step}, {1 - fraction, fraction}, is_inside};
    }
};

DEVICE void take_sample(const Arguments &args, Index image, Index channel, const Sample &down,
                        const Sample &across, Result (&values)[WIDTH]) {
    bool is_inside = down.is_inside && across.is_inside;
#pragma unroll
    for (int corner = 0; corner < 4; corner++) {
        Index offset = image * IMAGE_STEP + down.offsets[corner / 2] + across.offsets[corner % 2];
        Result weight = down.weights[corner / 2] * across.weights[corner % 2];
        auto cell = Input::load_at(args, offset, channel);
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++) {
            Result term = is_inside ? weight * cell[lane] : 0;
            values[lane] = !TAKES_MAXIMUM        ? values[lane] + term
                           : term > values[lane] ? term
                                                 : values[lane];
        }
    }
}

KERNEL(THREADS, 1)(const Arguments args) {
    Index row, channel;
    if (!begin_item(args, row, channel))
        return;
    Index box = row, x = take_coordinate(box, OUT_WIDTH), y = take_coordinate(box, OUT_HEIGHT);
    auto edge = [&](int i) { return load_element(BOXES + box * BOXES_STEP_0 + i * BOXES_STEP_1); };
    Bin down(edge(1), edge(3), y, OUT_HEIGHT, IN_HEIGHT);
    Bin across(edge(0), edge(2), x, OUT_WIDTH, IN_WIDTH);
    long long image = IMAGE_NUMBERS[box * IMAGE_NUMBERS_STEP_0];
    const bool has_image = image >= 0 && image < IMAGES;
    if (!has_image)
        REPORT_BAD_INDEX();
    int count = has_image ? down.samples * across.samples : 0;

    Result values[WIDTH];
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++)
        values[lane] = TAKES_MAXIMUM && count > 0 ? negative_infinity() : 0;
    for (int i = down.first; count > 0 && i < down.end; i++) {
        Sample along_y = down.locate(i, IN_HEIGHT, STEP_HEIGHT);
        for (int j = across.first; j < across.end; j++)
            take_sample(args, image, channel, along_y, across.locate(j, IN_WIDTH, STEP_WIDTH),
                        values);
    }
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++)
        values[lane] /= TAKES_MAXIMUM || count == 0 ? 1 : count;
    finish(args, row, channel, values);
}
