// Resizes and normalises images. A thread makes one pixel of the result, and a warp takes
// neighbours in a row, whose taps overlap in the L1 cache.
//
// The host defines Element, PIXEL_BYTES and CHROMA_STEP (0 unless the pixels are YUV). Sizes are
// arguments, so one kernel serves all images of a format.
#pragma once

// These mirror cv_chroma, cv_image_axis and cv_image_job.
struct Chroma {
    const unsigned char *u, *v;
    long long row_bytes;
    int step, y_gain, offset, v_red, u_green, v_green, u_blue;
};

struct Axis {
    int source_size, target_size;
    long long begin, end;
    double step, reach;
};

struct Job {
    const unsigned char *pixels;
    long long row_bytes;
    int pixel_bytes, pixel_step;
    Chroma chroma;
    Axis x, y;
    float mix[3][3], shift[3], fill[3];
    Element *target;
    int type, channels;
    long long channel_stride, pixel_stride;
};

static_assert(sizeof(Job) == JOB_BYTES, "the host's job has another layout");

struct Jobs {
    Job jobs[JOBS]; // by the grid's z
};

constexpr int COLOURS = PIXEL_BYTES == 1 && CHROMA_STEP == 0 ? 1 : 3;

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

// Gives the first bytes of a pixel, or the R, G and B that its Y, U and V stand for.
DEVICE void read_pixel(const Job &job, int x, int y, float (&bytes)[3]) {
    const unsigned char *pixel = job.pixels + y * job.row_bytes + (long long)x * job.pixel_step;
    if (CHROMA_STEP == 0) {
#pragma unroll
        for (int byte = 0; byte < COLOURS; byte++)
            bytes[byte] = (float)pixel[byte];
        return;
    }
    const Chroma &chroma = job.chroma;
    long long sample = (y >> 1) * chroma.row_bytes + (x >> 1) * CHROMA_STEP;
    int grey = *pixel * chroma.y_gain + chroma.offset;
    int blue = chroma.u[sample] - 128, red = chroma.v[sample] - 128;
    int fixed[] = {grey + red * chroma.v_red, grey + blue * chroma.u_green + red * chroma.v_green,
                   grey + blue * chroma.u_blue};
#pragma unroll
    for (int byte = 0; byte < 3; byte++)
        bytes[byte] = fminf(fmaxf((float)(fixed[byte] >> YUV_FRACTION_BITS), 0.0f), 255.0f);
}

// Sets the weighted sums of a row's bytes, and returns the sum of the weights.
DEVICE float sum_row(const Job &job, int y, const Taps &taps, float (&sums)[COLOURS]) {
    float total = 0, distance = taps.first_distance;
    for (int tap = 0; tap < taps.count; tap++, distance += 1) {
        float weight = taps.reach - fabsf(distance), pixel[3];
        total += weight;
        read_pixel(job, taps.first + tap, y, pixel);
#pragma unroll
        for (int byte = 0; byte < COLOURS; byte++)
            sums[byte] += weight * pixel[byte];
    }
    return total;
}

DEVICE void average(const Job &job, int x, int y, float (&bytes)[COLOURS]) {
    Taps columns(job.x, x), rows(job.y, y);
    float total = 0, distance = rows.first_distance;
    for (int tap = 0; tap < rows.count; tap++, distance += 1) {
        float sums[COLOURS] = {}, weight = rows.reach - fabsf(distance);
        total += weight * sum_row(job, rows.first + tap, columns, sums);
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

KERNEL(TILE_WIDTH *TILE_HEIGHT, 1)(const Jobs all) {
    const Job &job = all.jobs[JOBS == 1 ? 0 : blockIdx.z];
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
