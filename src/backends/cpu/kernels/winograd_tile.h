/* What the input transforms of both sizes of Winograd tile share. */
#pragma once

#include "backends/cpu/kernels/entries.h"

/* Row `y` of a tile, which starts at `from`, with zeros outside the image. */
INLINE void load_tile_row(const cv_winograd_input *tile, const float *from, int y, int side,
                          part lanes, vec *line) {
    unsigned inside = tile->rows >> y & 1 ? tile->columns : 0;
    int64_t step = tile->pixel_stride;
    ADVANCE(inside, 0);
    UNROLL
    for (int x = 0; x < side; x++) {
        line[x] = __builtin_expect(inside >> x & 1, 1) ? load_part(from, lanes) : splat(0);
        if (x >= 2 && y >= 2) /* what no earlier tile reads, some tiles ahead */
            __builtin_prefetch(from + 8 * step);
        ADVANCE(from, step);
    }
}
