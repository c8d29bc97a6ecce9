/* Depthwise convolution and pooling. A tile is one vector of channels at eight pixels of a line.
 * Each input is loaded once for all the taps of a kernel row that use it, and cells outside the
 * image are skipped, so borders need no code of their own. */
#include "backends/cpu/kernels/entries.h"

enum { MAX_TILE = 8, MAX_TAPS = 13, RUN_TAPS = 4, LINES_TOGETHER = 16, CACHE_LINE_FLOATS = 16 };

/* Each pass takes `taps` of a kernel row, and neighbours in the tile start `stride` loads apart. */
typedef struct {
    cv_slide_kind kind;
    int taps, stride;
    int tile;     /* pixels */
    bool marches; /* see `march` */
    bool repeats; /* takes a kernel row of any length, in as many passes as that needs */
} pattern;

typedef struct {
    int64_t first, end;
} tap_range;

/* What one output line reads: `rows` kernel rows, whose offsets are of the first. */
typedef struct {
    int64_t rows, input_offset, weight_offset;
} line_source;

/* A column of tiles, for every vector of channels. Steps and offsets count floats. */
typedef struct {
    const cv_slide *slide;
    int64_t first_line, lines;
    line_source sources[LINES_TOGETHER];
    int64_t x, pixels, spacing; /* the first output, their number, and their distance */
    int64_t left, cell_step;    /* the first input cell, and the cells between loads */
    int64_t load_step, row_step, store_step;
    tap_range loads; /* those of a kernel row that lie within the image */
    unsigned inside; /* a bit for each of those in the first pass */
    tap_range taps;  /* those that reach the image */
} strip;

/* The taps that reach the image from some window that starts from cell `first` to `last`. */
static tap_range taps_inside(const cv_slide_axis *axis, int64_t first, int64_t last) {
    tap_range taps = {0, axis->kernel};
    if (last < 0)
        taps.first = cv_ceil_div(-last, axis->dilation);
    if (first + (axis->kernel - 1) * axis->dilation >= axis->size)
        taps.end = first < axis->size ? cv_ceil_div(axis->size - first, axis->dilation) : 0;
    return taps;
}

static line_source find_source(const cv_slide *slide, int64_t line) {
    const cv_slide_axis *y = &slide->y;
    int64_t top = (slide->first_line + line) * y->stride - y->pad;
    tap_range rows = taps_inside(y, top, top);
    return (line_source){rows.end - rows.first, (top + rows.first * y->dilation) * y->input_stride,
                         rows.first * slide->x.kernel * LANES};
}

INLINE unsigned loads_inside(const strip *at, pattern shape, int64_t left) {
    int64_t first = 0, end = (at->pixels - 1) * shape.stride + shape.taps;
    while (first < end && left + first * at->cell_step < 0)
        first++;
    while (first < end && left + (end - 1) * at->cell_step >= at->slide->x.size)
        end--;
    return (1U << end) - (1U << first);
}

/* The loads of the pass that starts at `tap`, for a pattern that repeats. */
INLINE unsigned pass_inside(const strip *at, int64_t tap) {
    int64_t most = MAX_TILE + RUN_TAPS;
    return (1U << cv_max(0, cv_min(at->loads.end - tap, most))) -
           (1U << cv_max(0, cv_min(at->loads.first - tap, most)));
}

INLINE vec combine(cv_slide_kind kind, vec sum, vec x, vec weight) {
    if (kind == CV_SLIDE_WEIGHTED)
        return multiply_add(x, weight, sum);
    return kind == CV_SLIDE_MAX ? larger(sum, x) : sum + x;
}

INLINE vec first_sum(const cv_slide *slide, pattern shape, int64_t channel, part lanes) {
    return shape.kind == CV_SLIDE_MAX ? splat(-INFINITY)
                                      : load_bias(&slide->finish, channel, lanes);
}

INLINE void add_pass(pattern shape, const float *from, int64_t step, unsigned inside, part lanes,
                     const float *taps, vec *sums) {
    vec weights[MAX_TAPS];
    UNROLL
    for (int t = 0; t < shape.taps; t++)
        weights[t] = shape.kind == CV_SLIDE_WEIGHTED ? load(taps + t * LANES) : splat(0);
    ADVANCE(inside, 0);
    UNROLL
    for (int j = 0; j < (shape.tile - 1) * shape.stride + shape.taps; j++) {
        if (__builtin_expect(inside >> j & 1, 1)) {
            vec input = load_part(from, lanes);
            UNROLL
            for (int t = 0; t < shape.taps; t++) {
                int i = (j - t) / shape.stride;
                if (j >= t && (j - t) % shape.stride == 0 && i < shape.tile)
                    sums[i] = combine(shape.kind, sums[i], input, weights[t]);
            }
        }
        ADVANCE(from, step);
    }
}

INLINE void add_row(const strip *at, pattern shape, const float *input, const float *weights,
                    part lanes, vec *sums) {
    if (shape.taps > 1 && !shape.repeats) {
        add_pass(shape, input, at->load_step, at->inside, lanes, weights, sums);
        return;
    }
    const cv_slide_axis *x = &at->slide->x;
    int64_t tap = at->taps.first, tap_step = x->dilation * x->input_stride;
    for (; shape.repeats && tap + shape.taps <= at->taps.end; tap += shape.taps)
        add_pass(shape, input + tap * tap_step, at->load_step, pass_inside(at, tap), lanes,
                 weights + tap * LANES, sums);
    shape.taps = 1;
    for (; tap < at->taps.end; tap++) {
        unsigned inside = shape.repeats ? pass_inside(at, tap)
                                        : loads_inside(at, shape, at->left + tap * x->dilation);
        add_pass(shape, input + tap * tap_step, at->load_step, inside, lanes, weights + tap * LANES,
                 sums);
    }
}

INLINE void add_rows(const strip *at, pattern shape, const line_source *source, const float *input,
                     const float *weights, part lanes, vec *sums) {
    int64_t row_taps = shape.taps > 1 && !shape.repeats ? shape.taps : at->slide->x.kernel;
    input += source->input_offset;
    weights += source->weight_offset;
    for (int64_t rows = source->rows; rows > 0; rows--) {
        add_row(at, shape, input, weights, lanes, sums);
        input += at->row_step, weights += row_taps * LANES;
    }
}

/* Tiles jump about too much for the processor to foresee them. While one is finished, its share of
 * what the next strip will newly read and write on that line is fetched, in order of address. */
INLINE void fetch_next_strip(const strip *at, pattern shape, int64_t line, int64_t channel) {
    const cv_slide *slide = at->slide;
    const cv_slide_axis *x = &slide->x, *y = &slide->y;
    int64_t next = at->x + shape.tile, share = channel * shape.tile;
    int64_t top = (slide->first_line + line) * y->stride - y->pad;
    int64_t bottom = top + (y->kernel - 1) * y->dilation;
    int64_t unread = (next - 1) * x->stride - x->pad + x->kernel;
    const float *from = slide->input + (slide->planes - 1) * slide->plane_stride +
                        bottom * y->input_stride + unread * x->input_stride + share * shape.stride;
    const float *to =
        slide->result.data + (line * slide->width + next) * slide->result.pitch + share;
    UNROLL
    for (int i = 0; i < shape.tile * LANES; i += CACHE_LINE_FLOATS) {
        __builtin_prefetch(to + i, 1);
        UNROLL
        for (int j = 0; j < shape.stride * shape.stride; j++)
            __builtin_prefetch(from - j / shape.stride * y->input_stride + i * shape.stride +
                                   j % shape.stride * CACHE_LINE_FLOATS,
                               0, 2);
    }
}

INLINE void finish_tile(const strip *at, pattern shape, int64_t line, int64_t channel, part lanes,
                        vec *sums) {
    const cv_slide *slide = at->slide;
    const cv_finish *finish = &slide->finish;
    int64_t row = line * slide->width + at->x, pixels = at->pixels;
    if (slide->fetches)
        fetch_next_strip(at, shape, line, channel);
    if (shape.kind == CV_SLIDE_MEAN) {
        float scale = slide->plane_scale * slide->y.scales[slide->first_line + line];
        UNROLL
        for (int i = 0; i < shape.tile; i++)
            if (i < pixels)
                sums[i] *= scale * slide->x.scales[at->x + i * at->spacing];
    }
    if (finish->residual) {
        const float *from = finish->residual + row * finish->residual_pitch + channel;
        UNROLL
        for (int i = 0; i < shape.tile; i++) {
            if (i < pixels)
                sums[i] += load_part(from, lanes);
            ADVANCE(from, at->spacing * finish->residual_pitch);
        }
    }
    activate(finish, sums, shape.tile);
    float *to = slide->result.data + row * slide->result.pitch + channel;
    int64_t step = at->store_step;
    UNROLL
    for (int i = 0; i < shape.tile; i++) {
        if (__builtin_expect(i >= pixels, 0))
            break;
        store_part(to, sums[i], lanes);
        ADVANCE(to, step);
    }
}

/* The sums of the lines that are under way. Kernel row r adds to `lines[r]`. */
typedef struct {
    vec weights[3][3], lines[3][MAX_TILE];
    const float *input;
    int64_t y; /* of the next input line */
    part lanes;
} marcher;

/* Adds the next input line, for each kernel row in the set `rows`. */
INLINE void add_line(const strip *at, pattern shape, unsigned rows, marcher *m) {
    unsigned inside = (uint64_t)m->y++ < (uint64_t)at->slide->y.size ? at->inside : 0;
    const float *from = m->input;
    int64_t step = at->load_step;
    ADVANCE(m->input, at->row_step);
    ADVANCE(inside, 0);
    UNROLL
    for (int j = 0; j < (shape.tile - 1) * shape.stride + 3; j++) {
        if (__builtin_expect(inside >> j & 1, 1)) {
            vec input = load_part(from, m->lanes);
            UNROLL
            for (int tap = 0; tap < 9; tap++) {
                int row = tap / 3, t = tap % 3, i = (j - t) / shape.stride;
                if (rows >> row & 1 && j >= t && (j - t) % shape.stride == 0 && i < shape.tile)
                    m->lines[row][i] =
                        combine(shape.kind, m->lines[row][i], input, m->weights[row][t]);
            }
        }
        ADVANCE(from, step);
    }
}

/* Each line moves on to the next kernel row, and a new one starts. */
INLINE void pass_on(pattern shape, vec start, marcher *m) {
    UNROLL
    for (int i = 0; i < shape.tile; i++) {
        m->lines[2][i] = m->lines[1][i];
        m->lines[1][i] = m->lines[0][i];
        m->lines[0][i] = start;
    }
}

/* With registers enough, a 3x3 kernel goes down the strip loading each input only once. */
INLINE void march(const strip *at, pattern shape, int64_t channel, marcher *m, vec start) {
    add_line(at, shape, 1, m);
    if (shape.stride == 1) {
        pass_on(shape, start, m);
        add_line(at, shape, 1 | 2, m);
    }
    for (int64_t i = 0; i < at->lines; i++) {
        if (shape.stride == 2) {
            pass_on(shape, start, m);
            add_line(at, shape, 2, m);
        }
        pass_on(shape, start, m);
        if (i + 1 == at->lines)
            add_line(at, shape, 4, m);
        else if (shape.stride == 1 && i + 2 == at->lines)
            add_line(at, shape, 2 | 4, m);
        else
            add_line(at, shape, shape.stride == 1 ? 1 | 2 | 4 : 1 | 4, m);
        finish_tile(at, shape, at->first_line + i, channel, m->lanes, m->lines[2]);
    }
}

INLINE __attribute__((unused)) void march_strip(const strip *at, pattern shape) {
    const cv_slide *slide = at->slide;
    int64_t top = (slide->first_line + at->first_line) * shape.stride - slide->y.pad;
    const float *corner =
        slide->input + top * slide->y.input_stride + at->left * slide->x.input_stride;
    for (int64_t channel = 0; channel < slide->result.columns; channel += LANES) {
        marcher m;
        m.input = corner + channel;
        m.y = top;
        m.lanes = part_of(slide->result.columns - channel);
        vec start = first_sum(slide, shape, channel, m.lanes);
        UNROLL
        for (int tap = 0; tap < 9; tap++)
            m.weights[tap / 3][tap % 3] = shape.kind == CV_SLIDE_WEIGHTED
                                              ? load(slide->weights + channel * 9 + tap * LANES)
                                              : splat(0);
        UNROLL
        for (int x = 0; x < shape.tile; x++)
            m.lines[0][x] = m.lines[1][x] = start;
        march(at, shape, channel, &m, start);
    }
}

INLINE void slide_strip(const strip *at, pattern shape) {
    static const float no_weights[1];
    const cv_slide *slide = at->slide;
    int64_t plane_taps = slide->y.kernel * slide->x.kernel;
    for (int64_t channel = 0; channel < slide->result.columns; channel += LANES) {
        part lanes = part_of(slide->result.columns - channel);
        const float *input = slide->input + at->left * slide->x.input_stride + channel;
        const float *weights = shape.kind == CV_SLIDE_WEIGHTED
                                   ? slide->weights + channel * slide->depth * plane_taps
                                   : no_weights;
        vec start = first_sum(slide, shape, channel, lanes);
        for (int64_t i = 0; i < at->lines; i++) {
            vec sums[MAX_TILE];
            UNROLL
            for (int j = 0; j < shape.tile; j++)
                sums[j] = start;
            for (int64_t z = 0; z < slide->planes; z++)
                add_rows(at, shape, &at->sources[i], input + z * slide->plane_stride,
                         weights + z * plane_taps * LANES, lanes, sums);
            finish_tile(at, shape, at->first_line + i, channel, lanes, sums);
        }
    }
}

typedef struct {
    pattern shape;
    void (*slide_strip)(const strip *at);
} variant;

static void find_taps(strip *at) {
    cv_slide_axis x = at->slide->x;
    at->taps = taps_inside(&x, at->left, at->left + (at->pixels - 1) * at->cell_step);
    x.kernel += at->pixels - 1;
    at->loads = taps_inside(&x, at->left, at->left);
    at->loads.first = cv_min(at->loads.first, at->loads.end);
}

/* A few lines at a time, so that the inputs which they share are still in the L1 cache. */
static void slide_lines(strip *at, const variant *chosen) {
    const cv_slide *slide = at->slide;
    int tile = chosen->shape.tile;
    for (int64_t i = 0; i < at->lines && !chosen->shape.marches; i++)
        at->sources[i] = find_source(slide, at->first_line + i);
    for (int64_t start = 0; start < slide->width; start += tile * at->spacing) {
        for (at->x = start; at->x < cv_min(start + at->spacing, slide->width); at->x++) {
            at->pixels = tile;
            while (at->x + (at->pixels - 1) * at->spacing >= slide->width)
                at->pixels--;
            at->left = at->x * slide->x.stride - slide->x.pad;
            at->inside = loads_inside(at, chosen->shape, at->left);
            if (chosen->shape.taps == 1 || chosen->shape.repeats)
                find_taps(at);
            chosen->slide_strip(at);
        }
    }
}

/* The pattern of RUN_TAPS repeats, and those of one tap fit any window, so they come last. */
// clang-format off
#define EACH_PATTERN(X)                                                                            \
    X(WEIGHTED, 3, 1) X(WEIGHTED, 3, 2) X(WEIGHTED, 5, 1) X(WEIGHTED, 5, 2) X(WEIGHTED, 7, 1)      \
    X(WEIGHTED, 9, 1) X(WEIGHTED, 11, 1) X(WEIGHTED, 13, 1)                                        \
    X(MAX, 2, 2) X(MAX, 3, 1) X(MAX, 3, 2) X(MEAN, 3, 1) X(WEIGHTED, RUN_TAPS, 1)                  \
    X(WEIGHTED, 1, 1) X(MAX, 1, 1) X(MEAN, 1, 1)
// clang-format on
#define SLIDING(kind, taps, stride)                                                                \
    { CV_SLIDE_##kind, taps, stride, MAX_TILE, false, (taps) == RUN_TAPS }
#define MARCHING(kind, stride)                                                                     \
    { CV_SLIDE_##kind, 3, stride, 7, true, false }
#define DEFINE_PATTERN(kind, taps, stride)                                                         \
    static void slide_##kind##_##taps##_##stride(const strip *at) {                                \
        slide_strip(at, (pattern)SLIDING(kind, taps, stride));                                     \
    }
#define LIST_PATTERN(kind, taps, stride)                                                           \
    {SLIDING(kind, taps, stride), slide_##kind##_##taps##_##stride},

EACH_PATTERN(DEFINE_PATTERN)

#if REGISTERS >= 32
#define EACH_MARCH(X) X(WEIGHTED, 1) X(WEIGHTED, 2) X(MAX, 1) X(MAX, 2) X(MEAN, 1) X(MEAN, 2)
#else
#define EACH_MARCH(X)
#endif
#define DEFINE_MARCH(kind, stride)                                                                 \
    static void march_##kind##_##stride(const strip *at) {                                         \
        march_strip(at, (pattern)MARCHING(kind, stride));                                          \
    }
#define LIST_MARCH(kind, stride) {MARCHING(kind, stride), march_##kind##_##stride},

EACH_MARCH(DEFINE_MARCH)

static bool fits(pattern shape, const cv_slide *slide) {
    const cv_slide_axis *x = &slide->x;
    bool exact = (shape.repeats ? shape.taps <= x->kernel : shape.taps == x->kernel) &&
                 shape.stride == x->stride && (x->dilation == 1 || x->stride == 1);
    const cv_slide_axis *y = &slide->y;
    if (shape.marches && (y->kernel != 3 || y->stride != shape.stride || y->dilation != 1 ||
                          slide->depth != 1 || slide->planes != 1))
        return false;
    return shape.kind == slide->kind && (exact || shape.taps == 1);
}

void KERNEL(slide)(const cv_slide *slide) {
    static const variant variants[] = {EACH_MARCH(LIST_MARCH) EACH_PATTERN(LIST_PATTERN)};
    const variant *chosen = variants;
    while (!fits(chosen->shape, slide))
        chosen++;

    /* Pixels that lie one dilation apart share inputs as neighbours do without dilation. */
    const cv_slide_axis *x = &slide->x;
    strip at;
    at.slide = slide;
    at.spacing = chosen->shape.taps > 1 ? x->dilation : 1;
    at.cell_step = chosen->shape.taps > 1 ? x->dilation : x->stride;
    at.load_step = at.cell_step * x->input_stride;
    at.row_step = slide->y.dilation * slide->y.input_stride;
    at.store_step = at.spacing * slide->result.pitch;
    for (at.first_line = 0; at.first_line < slide->lines; at.first_line += at.lines) {
        at.lines = cv_min(LINES_TOGETHER, slide->lines - at.first_line);
        slide_lines(&at, chosen);
    }
}
