/* Weighted sums of pixels, or of the floats along a line. */
#include "backends/cpu/kernels/entries.h"

enum { FETCHED_AHEAD = 512 };

INLINE vec blend_vector(const float *from, const cv_blend_tap *taps, int64_t count, part lanes) {
    vec sum = count > 0 ? taps[0].weight * load_part(from + taps[0].offset, lanes) : splat(0);
    for (int64_t i = 1; i < count; i++)
        sum = multiply_add(splat(taps[i].weight), load_part(from + taps[i].offset, lanes), sum);
    return sum;
}

INLINE void blend_row(const float *from, const cv_blend_tap *taps, int64_t count, float *to,
                      int64_t columns) {
    int64_t i = 0;
    for (; i + LANES <= columns; i += LANES)
        store(to + i, blend_vector(from + i, taps, count, part_of(LANES)));
    if (i < columns)
        store_part(to + i, blend_vector(from + i, taps, count, part_of(columns - i)),
                   part_of(columns - i));
}

static void blend_floats(const cv_blend *blend) {
    cv_area to = blend->result;
    const cv_blend_tap *tap = blend->taps + blend->first_taps[0];
    for (int64_t row = 0; row < to.rows; row++) {
        const cv_blend_tap *end = blend->taps + blend->first_taps[row + 1];
        float sum = tap < end ? -0.0F : 0;
        for (; tap < end; tap++)
            sum += tap->weight * blend->source[tap->offset];
        to.data[row * to.pitch] = sum;
    }
}

void KERNEL(blend)(const cv_blend *blend) {
    cv_area to = blend->result;
    if (to.columns == 1) {
        blend_floats(blend);
        return;
    }
    for (int64_t row = 0; row < to.rows; row++, to.data += to.pitch) {
        const cv_blend_tap *taps = blend->taps + blend->first_taps[row];
        int64_t count = blend->first_taps[row + 1] - blend->first_taps[row];
        if (count == 1)
            blend_row(blend->source, (cv_blend_tap[]){taps[0]}, 1, to.data, to.columns);
        else if (count == 2)
            blend_row(blend->source, (cv_blend_tap[]){taps[0], taps[1]}, 2, to.data, to.columns);
        else
            blend_row(blend->source, taps, count, to.data, to.columns);
    }
}

INLINE vec stretch_vector(const cv_stretching *lines, int64_t taps, const float *line,
                          int64_t index, part readable) {
    const float *lanes = (const float *)lines->lanes + index * taps * LANES,
                *weights = lines->weights + index * taps * LANES;
    vec x = load_part(line + lines->starts[index], readable);
    vec sum = taps > 1 ? permute(x, load(lanes)) * load(weights) : permute(x, load(lanes));
    for (int64_t tap = 1; tap < taps; tap++) {
        vec weight = load(weights + tap * LANES), other = permute(x, load(lanes + tap * LANES));
        sum = choose(weight != 0, multiply_add(other, weight, sum), sum);
    }
    return sum;
}

INLINE void stretch_line(const cv_stretching *lines, int64_t taps, const float *line, part readable,
                         int copies, float *to) {
    int64_t last = (lines->result.columns - 1) / LANES, pitch = lines->result.pitch;
    for (int64_t i = 0; i < last; i++) {
        __builtin_prefetch(line + lines->starts[i] + FETCHED_AHEAD);
        vec x = stretch_vector(lines, taps, line, i, readable);
        UNROLL
        for (int copy = 0; copy < copies; copy++)
            store(to + copy * pitch + i * LANES, x);
    }
    vec x = stretch_vector(lines, taps, line, last, readable);
    UNROLL
    for (int copy = 0; copy < copies; copy++)
        store_part(to + copy * pitch + last * LANES, x,
                   part_of(lines->result.columns - last * LANES));
}

INLINE void stretch_lines(cv_stretching lines, int64_t taps, part readable) {
    const cv_blend_tap *picks = taps == 1 ? lines.picks : NULL;
    for (int64_t row = 0; row < lines.result.rows; row++) {
        const float *line = lines.source + (picks ? picks[row].offset : row) * lines.source_pitch;
        float *to = lines.result.data + row * lines.result.pitch;
        bool repeats =
            picks && row + 1 < lines.result.rows && picks[row + 1].offset == picks[row].offset;
        if (repeats)
            stretch_line(&lines, taps, line, readable, 2, to);
        else
            stretch_line(&lines, taps, line, readable, 1, to);
        row += repeats;
    }
}

void KERNEL(stretch)(const cv_stretching *lines) {
    part readable = part_of(lines->source_columns);
    if (lines->taps == 1 && lines->source_columns >= LANES)
        stretch_lines(*lines, 1, part_of(LANES));
    else if (lines->taps == 1)
        stretch_lines(*lines, 1, readable);
    else if (lines->taps == 2)
        stretch_lines(*lines, 2, readable);
    else
        stretch_lines(*lines, lines->taps, readable);
}
