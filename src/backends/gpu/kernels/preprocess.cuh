// Resizes and normalises an image. A thread makes one pixel of the result, and a warp takes
// neighbours in a row, whose taps overlap in the L1 cache.
//
// The host defines Element and PIXEL_BYTES. Sizes are arguments, so one kernel serves all images.
#pragma once

// These two mirror cv_image_axis and cv_image_job.
struct Axis {
    int source_size, target_size;
    long long begin, end;
    double step, reach;
};

struct Job {
    const unsigned char *pixels;
    long long row_bytes;
    int pixel_bytes;
    Axis x, y;
    float mix[3][3], shift[3], fill[3];
    Element *target;
    int type, channels;
    long long channel_stride, pixel_stride;
};

static_assert(sizeof(Job) == JOB_BYTES, "the host's job has another layout");

constexpr int COLOURS = PIXEL_BYTES < 3 ? PIXEL_BYTES : 3;

struct Taps {
    int first, count;
    float reach, first_distance;

    // Positions are found in double: far along a row, a float would shift them visibly.
    DEVICE Taps(const Axis &axis, int position) {
        double centre = ((double)(position - axis.begin) + 0.5) * axis.step;
        double low = centre - axis.reach + 0.5, high = centre + axis.reach + 0.5;
        first = low > 0 ? (int)low : 0;
        count = (high < axis.source_size ? (int)high : axis.source_size) - first;
        reach = (float)axis.reach;
        first_distance = (float)(first + 0.5 - centre);
    }
};

DEVICE bool covers(const Axis &axis, int position) {
    return position >= axis.begin && position < axis.end;
}

// Sets the weighted sums of a row's bytes, and returns the sum of the weights.
DEVICE float sum_row(const unsigned char *pixel, const Taps &taps, float (&sums)[COLOURS]) {
    float total = 0, distance = taps.first_distance;
    for (int tap = 0; tap < taps.count; tap++, distance += 1, pixel += PIXEL_BYTES) {
        float weight = taps.reach - fabsf(distance);
        total += weight;
#pragma unroll
        for (int byte = 0; byte < COLOURS; byte++)
            sums[byte] += weight * (float)pixel[byte];
    }
    return total;
}

DEVICE void average(const Job &job, int x, int y, float (&bytes)[COLOURS]) {
    Taps columns(job.x, x), rows(job.y, y);
    const unsigned char *row =
        job.pixels + rows.first * job.row_bytes + columns.first * PIXEL_BYTES;
    float total = 0, distance = rows.first_distance;
    for (int tap = 0; tap < rows.count; tap++, distance += 1, row += job.row_bytes) {
        float sums[COLOURS] = {}, weight = rows.reach - fabsf(distance);
        total += weight * sum_row(row, columns, sums);
#pragma unroll
        for (int byte = 0; byte < COLOURS; byte++)
            bytes[byte] += weight * sums[byte];
    }
    float share = 1 / total;
#pragma unroll
    for (int byte = 0; byte < COLOURS; byte++)
        bytes[byte] *= share;
}

DEVICE void store(float *target, float value) {
    *target = value;
}

DEVICE void store(half *target, float value) {
    *target = float_to_half(value);
}

DEVICE void store(unsigned char *target, float value) {
    *target = (unsigned char)fminf(fmaxf(value + 0.5f, 0.0f), 255.0f);
}

KERNEL(TILE_WIDTH *TILE_HEIGHT, 1)(const Job job) {
    wait_for_inputs();
    int x = blockIdx.x * TILE_WIDTH + threadIdx.x % TILE_WIDTH;
    int y = blockIdx.y * TILE_HEIGHT + threadIdx.x / TILE_WIDTH;
    if (x >= job.x.target_size || y >= job.y.target_size)
        return;
    bool inside = covers(job.x, x) && covers(job.y, y);
    float bytes[COLOURS] = {};
    if (inside)
        average(job, x, y, bytes);

    Element *target = job.target + ((long long)y * job.x.target_size + x) * job.pixel_stride;
#pragma unroll
    for (int channel = 0; channel < 3; channel++) {
        float value = job.shift[channel];
#pragma unroll
        for (int byte = 0; byte < COLOURS; byte++)
            value += job.mix[channel][byte] * bytes[byte];
        if (channel < job.channels)
            store(target + channel * job.channel_stride, inside ? value : job.fill[channel]);
    }
}
