/* Depthwise convolution and pooling. A tile is one vector of channels at eight pixels of a line.
 * Each input is loaded once for all the taps of a kernel row that use it, and cells outside the
 * image are skipped, so borders need no code of their own. */
#include "backends/cpu/kernels/entries.h"

enum { TILE = 8, MAX_TAPS = 7, LINES_TOGETHER = 4 };

/* Each pass takes `taps` of a kernel row, and neighbours in the tile start `stride` loads apart. */
typedef struct {
    cv_slide_kind kind;
    int taps, stride;
} pattern;

typedef struct {
    int64_t x, pixels, spacing; /* the tile's first output, their number, and their distance */
    int64_t step;               /* the input cells between loads */
    int64_t end;                /* of the input cells that the tile needs */
    int64_t channel;
    part lanes;
} tile;

typedef struct {
    int64_t first, end;
} tap_range;

static tap_range taps_inside(const cv_slide_axis *axis, int64_t cell) {
    int64_t start = cell * axis->stride - axis->pad;
    tap_range taps = {0, axis->kernel};
    if (start < 0)
        taps.first = cv_ceil_div(-start, axis->dilation);
    if (start + (axis->kernel - 1) * axis->dilation >= axis->size)
        taps.end = start < axis->size ? cv_ceil_div(axis->size - start, axis->dilation) : 0;
    return taps;
}

INLINE vec combine(cv_slide_kind kind, vec sum, vec x, vec weight) {
    if (kind == CV_SLIDE_WEIGHTED)
        return multiply_add(x, weight, sum);
    return kind == CV_SLIDE_MAX ? larger(sum, x) : sum + x;
}

INLINE void add_pass(const cv_slide *slide, const tile *tile, pattern shape, const float *line,
                     int64_t x, const float *taps, vec *sums) {
    vec weights[MAX_TAPS];
    UNROLL
    for (int t = 0; t < shape.taps; t++)
        weights[t] = shape.kind == CV_SLIDE_WEIGHTED ? load(taps + t * LANES) : splat(0);
    int64_t offset = x * slide->x.input_stride, advance = tile->step * slide->x.input_stride;
    UNROLL
    for (int j = 0; j < (TILE - 1) * shape.stride + shape.taps; j++) {
        if (__builtin_expect((uint64_t)x < (uint64_t)tile->end, 1)) {
            vec input = load_part(line + offset, tile->lanes);
            UNROLL
            for (int t = 0; t < shape.taps; t++) {
                int i = (j - t) / shape.stride;
                if (j >= t && (j - t) % shape.stride == 0 && i < TILE)
                    sums[i] = combine(shape.kind, sums[i], input, weights[t]);
            }
        }
        x += tile->step;
        offset += advance;
    }
}

INLINE void finish_tile(const cv_slide *slide, const tile *tile, pattern shape, int64_t line,
                        vec *sums) {
    const cv_finish *finish = &slide->finish;
    int64_t row = line * slide->width + tile->x;
    if (shape.kind == CV_SLIDE_MEAN) {
        float scale = slide->y.scales[slide->first_line + line];
        UNROLL
        for (int i = 0; i < TILE; i++)
            if (i < tile->pixels)
                sums[i] *= scale * slide->x.scales[tile->x + i * tile->spacing];
    }
    if (finish->residual) {
        const float *from = finish->residual + row * finish->residual_pitch + tile->channel;
        UNROLL
        for (int i = 0; i < TILE; i++)
            if (i < tile->pixels)
                sums[i] +=
                    load_part(from + i * tile->spacing * finish->residual_pitch, tile->lanes);
    }
    activate(finish, sums, TILE);
    float *to = slide->result.data + row * slide->result.pitch + tile->channel;
    int64_t advance = tile->spacing * slide->result.pitch;
    UNROLL
    for (int i = 0; i < TILE; i++, to += advance)
        if (__builtin_expect(i < tile->pixels, 1))
            store_part(to, sums[i], tile->lanes);
}

INLINE void slide_tile(const cv_slide *slide, const tile *tile, pattern shape, int64_t line,
                       tap_range rows) {
    const cv_slide_axis *y = &slide->y, *x = &slide->x;
    int64_t width = shape.taps > 1 ? shape.taps : x->kernel;
    vec sums[TILE];
    vec start = shape.kind == CV_SLIDE_MAX ? splat(-INFINITY)
                                           : load_bias(&slide->finish, tile->channel, tile->lanes);
    UNROLL
    for (int i = 0; i < TILE; i++)
        sums[i] = start;

    int64_t top = (slide->first_line + line) * y->stride - y->pad;
    int64_t left = tile->x * x->stride - x->pad;
    for (int64_t row = rows.first; row < rows.end; row++) {
        const float *input =
            slide->input + (top + row * y->dilation) * y->input_stride + tile->channel;
        for (int64_t tap = 0; tap < width; tap += shape.taps) {
            const float *taps = NULL;
            if (shape.kind == CV_SLIDE_WEIGHTED)
                taps = slide->weights + (tile->channel * y->kernel + row * LANES) * width +
                       tap * LANES;
            add_pass(slide, tile, shape, input, left + tap * x->dilation, taps, sums);
        }
    }
    finish_tile(slide, tile, shape, line, sums);
}

/* A few lines at a time, so that the inputs which they share are still in the first cache. */
INLINE void slide_lines(const cv_slide *slide, pattern shape, int64_t first, int64_t count) {
    const cv_slide_axis *x = &slide->x;
    tap_range rows[LINES_TOGETHER];
    for (int64_t i = 0; i < count; i++)
        rows[i] = taps_inside(&slide->y, slide->first_line + first + i);

    /* Pixels that lie one dilation apart share inputs as neighbours do without dilation. */
    tile tile = {.spacing = shape.taps > 1 ? x->dilation : 1};
    tile.step = shape.taps > 1 ? x->dilation : x->stride;
    for (int64_t start = 0; start < slide->width; start += TILE * tile.spacing) {
        for (tile.x = start; tile.x < cv_min(start + tile.spacing, slide->width); tile.x++) {
            tile.pixels = cv_min(TILE, cv_ceil_div(slide->width - tile.x, tile.spacing));
            int64_t last = (tile.x + (tile.pixels - 1) * tile.spacing) * x->stride - x->pad;
            tile.end = cv_max(0, cv_min(x->size, last + (x->kernel - 1) * x->dilation + 1));
            for (tile.channel = 0; tile.channel < slide->result.columns; tile.channel += LANES) {
                tile.lanes = part_of(slide->result.columns - tile.channel);
                for (int64_t i = 0; i < count; i++)
                    slide_tile(slide, &tile, shape, first + i, rows[i]);
            }
        }
    }
}

INLINE void slide_all(const cv_slide *slide, pattern shape) {
    for (int64_t line = 0; line < slide->lines; line += LINES_TOGETHER)
        slide_lines(slide, shape, line, cv_min(LINES_TOGETHER, slide->lines - line));
}

/* Patterns of one tap fit any window, and so come last. */
// clang-format off
#define EACH_PATTERN(X)                                                                            \
    X(WEIGHTED, 3, 1) X(WEIGHTED, 3, 2) X(WEIGHTED, 5, 1) X(WEIGHTED, 5, 2) X(WEIGHTED, 7, 1)      \
    X(MAX, 3, 1) X(MAX, 3, 2) X(MEAN, 3, 1) X(WEIGHTED, 1, 1) X(MAX, 1, 1) X(MEAN, 1, 1)
// clang-format on
#define DEFINE_PATTERN(kind, taps, stride)                                                         \
    static void slide_##kind##_##taps##_##stride(const cv_slide *slide) {                          \
        cv_slide copy = *slide; /* which no store can alias */                                     \
        slide_all(&copy, (pattern){CV_SLIDE_##kind, taps, stride});                                \
    }
#define LIST_PATTERN(kind, taps, stride)                                                           \
    {{CV_SLIDE_##kind, taps, stride}, slide_##kind##_##taps##_##stride},

EACH_PATTERN(DEFINE_PATTERN)

static bool fits(pattern shape, const cv_slide *slide) {
    const cv_slide_axis *x = &slide->x;
    bool exact = shape.taps == x->kernel && shape.stride == x->stride &&
                 (x->dilation == 1 || x->stride == 1);
    return shape.kind == slide->kind && (exact || shape.taps == 1);
}

void KERNEL(slide)(const cv_slide *slide) {
    static const struct {
        pattern shape;
        void (*run)(const cv_slide *slide);
    } patterns[] = {EACH_PATTERN(LIST_PATTERN)};
    int i = 0;
    while (!fits(patterns[i].shape, slide))
        i++;
    patterns[i].run(slide);
}
