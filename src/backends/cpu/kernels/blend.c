/* Weighted sums of pixels, or of the floats along a line. */
#include "backends/cpu/kernels/entries.h"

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

INLINE void stretch_lines(cv_stretching lines, int64_t taps) {
    for (int64_t i = 0; i * LANES < lines.result.columns; i++) {
        const float *from = lines.source + lines.starts[i],
                    *weights = lines.weights + i * taps * LANES;
        const float *lanes = (const float *)lines.lanes + i * taps * LANES;
        part readable = part_of(lines.source_columns - lines.starts[i]);
        float *to = lines.result.data + i * LANES;
        for (int64_t row = 0; row < lines.result.rows; row++) {
            vec x = load_part(from + row * lines.source_pitch, readable);
            vec sum = permute(x, load(lanes)) * (taps > 1 ? load(weights) : splat(1));
            for (int64_t tap = 1; tap < taps; tap++) {
                vec weight = load(weights + tap * LANES);
                sum = choose(weight != 0,
                             multiply_add(permute(x, load(lanes + tap * LANES)), weight, sum), sum);
            }
            store(to + row * lines.result.pitch, sum);
        }
    }
}

void KERNEL(stretch)(const cv_stretching *lines) {
    if (lines->taps == 1)
        stretch_lines(*lines, 1);
    else if (lines->taps == 2)
        stretch_lines(*lines, 2);
    else
        stretch_lines(*lines, lines->taps);
}
