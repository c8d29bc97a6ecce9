/* The inner loops of the CPU back end. Each is compiled once for each instruction set, runs on one
 * thread, and computes an element in the same way wherever in a call it falls. Strides count
 * elements. */
#pragma once

#include "graph/expression.h"
#include "image/yuv.h"
#include "ops/quantized.h"

#define CV_MAX_PANEL_VECTORS 4
#define CV_MAX_PANEL_COLUMNS 64

#define CV_MAX_NARROW 64
#define CV_MAX_PICKED_FROM 512
#define CV_PERMUTED_VECTORS 3 /* picks from rows this short are quick however few they are */

/* Whether rows of this length, if they have no gaps between them, are quicker several at a time. */
static inline bool cv_is_narrow(int64_t columns, int64_t lanes) {
    return columns <= CV_MAX_NARROW && columns % lanes != 0;
}

/* A matrix to read. */
typedef struct {
    const void *data;
    int64_t row_stride, column_stride;
    cv_type storage;
} cv_block;

/* A matrix to write, whose columns are adjacent. */
typedef struct {
    float *data;
    int64_t pitch;
    int64_t rows, columns;
} cv_area;

typedef enum { CV_NO_ACTIVATION, CV_CLAMP, CV_HARD_SWISH } cv_activation;

/* What is done to sums while they are in registers: activation(sum + bias + residual). */
typedef struct {
    const float *bias;     /* for each column; may be NULL */
    const float *residual; /* may be NULL */
    int64_t residual_pitch;
    cv_activation activation;
    float low, high;
} cv_finish;

/* Memory that a later call needs, to be fetched during this one. */
typedef struct {
    const void *data;
    int64_t bytes;
} cv_upcoming;

/* One of `count` equal shares. */
static inline cv_upcoming cv_upcoming_share(cv_upcoming whole, int64_t count, int64_t index) {
    int64_t share = whole.bytes / count;
    return (cv_upcoming){(const char *)whole.data + index * share, share};
}

/* What 32 bits of a product's factors hold. Words of every kind are addressed as floats. Integers
 * are summed in int32, and bytes are unsigned but for the weights'. */
typedef enum { CV_FLOAT_WORD, CV_BF16_WORD, CV_SHORT_WORD, CV_BYTE_WORD } cv_word;

static inline int64_t cv_word_channels(cv_word word) {
    return word == CV_FLOAT_WORD ? 1 : word == CV_BYTE_WORD ? 4 : 2;
}

static inline bool cv_holds_integers(cv_word word) {
    return word == CV_SHORT_WORD || word == CV_BYTE_WORD;
}

/* Rows of `a` times one panel of weights. A row is `run_count` runs of `run_length` words. The
 * panel has a line of whole vectors for each word. Integer sums are written as whole vectors, and
 * of the finish they take only the bias, which is int32. */
typedef struct {
    cv_word word;
    const float *a;
    int64_t a_pitch;
    const int64_t *row_offsets; /* if set, replaces `a_pitch` */
    const int64_t *run_offsets;
    int64_t run_count, run_length;
    bool is_pointwise;  /* the kernel may then sum in an order that depends on the pitches */
    bool is_only_panel; /* likewise, in one that depends on its width */
    bool has_dot;       /* the CPU does */
    const float *panel;
    cv_area result;
    cv_finish finish;
    cv_upcoming upcoming;
} cv_product;

/* The `run_offsets` of rows that are one run. */
static const int64_t cv_one_run[] = {0};

typedef enum { CV_SLIDE_WEIGHTED, CV_SLIDE_MAX, CV_SLIDE_MEAN } cv_slide_kind;

typedef struct {
    int64_t size, kernel, stride, dilation, pad;
    int64_t input_stride;
    const float *scales; /* CV_SLIDE_MEAN: for each output cell, 1 / the cells that it counts */
} cv_slide_axis;

/* A window over each channel by itself. The result has a row for each pixel of some whole lines. */
typedef struct {
    cv_slide_kind kind;
    cv_slide_axis y, x;
    const float *input;   /* the image's first pixel */
    const float *weights; /* [channel vector][tap][lane] */
    int64_t first_line, lines, width;
    int64_t planes, plane_stride; /* of a 3D window: those within the image, from `input` */
    int64_t depth;                /* and all of them; `weights` starts at the first within */
    float plane_scale;
    bool fetches; /* the images are too large to be in cache */
    cv_area result;
    cv_finish finish;
} cv_slide;

/* Pooling along one axis. Each row of the result is the largest, or `scale` times the sum, of
 * `taps` rows that start at its own row of the input. */
typedef struct {
    cv_slide_kind kind;
    const float *input;
    int64_t pitch, taps, tap_step;
    float scale;
    cv_area result;
    bool skips_columns; /* column i of the result starts at column 2 * i */
} cv_pooling;

/* Winograd's F(7 - k, k) for k x k kernels: a tile of 6 x 6 inputs, whatever k is. */
#define CV_WINOGRAD_SIDE 6
#define CV_WINOGRAD_POINTS 36
/* In integers, its sums must fit this many bits. */
#define CV_WINOGRAD_SUM_BITS 26
/* F(2, 3), for bf16. */
#define CV_WINOGRAD_SMALL_SIDE 4

/* One tile's inputs, in chunks of `chunk_channels`, of which the last may be short. `rows` and
 * `columns` have a bit for each that lies within the image. */
typedef struct {
    const void *corner;
    uint16_t zero; /* what bytes are padded with */
    int64_t row_stride, pixel_stride;
    unsigned rows, columns;
    int64_t channels, chunk_channels;
    float *result;
    int64_t chunk_stride, point_stride;
} cv_winograd_input;

/* From a panel's line for each tap and channel, to one for each point and word. */
typedef struct {
    int kernel;
    const float *taps;
    int64_t channels, width;
    float *result;
} cv_winograd_weights;

#define CV_LEAN_VECTORS 2

/* For a panel of a 3 x 3 kernel's own `taps`, which is at most CV_LEAN_VECTORS wide. The inputs
 * come in sets of `winograd_tiles` tiles, as [channel vector][point][tile][lane]. The sums are
 * [tile][point][column]. */
typedef struct {
    const float *taps, *inputs;
    int64_t channels, vectors, tiles, set_stride;
    float *sums;
} cv_winograd_product;

/* The sums of neighbouring tiles, 64 at most. `result` is their first line, and the finish's
 * residual likewise. */
typedef struct {
    int side, outputs;
    const float *sums;
    int64_t tile_stride, point_stride;
    int64_t lines, image_width;
    cv_area result;
    cv_finish finish;
} cv_winograd_output;

/* A compiled expression. Its places are the subject, the operands, the constants, and slots. */
enum {
    CV_MAX_OPERANDS = 12,
    CV_MAX_CONSTANTS = 20,
    CV_MAX_SLOTS = 8,
    CV_FIRST_OPERAND = 1,
    CV_FIRST_CONSTANT = CV_FIRST_OPERAND + CV_MAX_OPERANDS,
    CV_FIRST_SLOT = CV_FIRST_CONSTANT + CV_MAX_CONSTANTS,
    CV_PLACES = CV_FIRST_SLOT + CV_MAX_SLOTS,
};

/* A function beside the graph's: a / b is rounded, added to c, clamped, and truncated as by a cast.
 */
enum { CV_QUANTIZE = -1 };

/* CV_FN_INPUT copies a place of any strides and storage; other functions read adjacent floats, or
 * one float for each row.
 * CV_FN_CLAMP clamps a * b + c, and CV_FN_SUB gives (a - b) * c. CV_FN_CAST truncates, and turns
 * NaN to 0; with a non-zero alpha it rounds to float16 instead. */
typedef struct {
    int function;
    uint8_t args[3], result;
    float alpha, beta;
} cv_instruction;

/* The last instruction writes the result. */
typedef struct {
    int count, operand_count, constant_count;
    const cv_instruction *instructions;
    const float *constants;
    unsigned row_constants; /* a bit for each operand that has one float for each row */
    cv_type storage;        /* of the result: float32, float16, or integers whose range it is in */
} cv_routine;

#define CV_INTEGER_PIECE_BYTES 2048

/* A matrix of integers or booleans to write, whose columns are adjacent. */
typedef struct {
    void *data;
    int64_t pitch;
    int64_t rows, columns;
} cv_integer_area;

/* A quantised node's steps, but for its table. Every block's columns are adjacent. */
typedef struct {
    const cv_requantization *steps;
    cv_quantized_factors factors;
    cv_block source, operand; /* uint8 or float32; or the source is int32 sums, in whole vectors */
    int source_zero, operand_zero;
    bool is_bounded; /* sums and bytes, with no activation, cannot reach 2^31 */
    const float *multipliers, *shifts, *gains; /* of sums, in whole vectors */
    cv_finish finish;                          /* of a result of floats */
    cv_integer_area result;
} cv_requantizing;

/* Each word of the result takes one byte from each of four matrices, or from `fills` for one that
 * is NULL. */
typedef struct {
    const uint8_t *lines[4];
    uint8_t fills[4];
    int64_t pitch;
    cv_integer_area result;
} cv_stacking;

#define CV_LEAST_CELLS 8

/* Sums for each channel by itself, at the cells of one line. It reads and writes whole vectors, and
 * CV_LEAST_CELLS at least. */
typedef struct {
    cv_word word;
    const float *words;   /* [stack][cell][channel] */
    const float *weights; /* [channel vector][tap][stack][lane] */
    int64_t stacks, stack_step;
    int64_t taps, stride, dilation; /* along the line */
    int64_t cells, channels;
    const int32_t *starts;
    int32_t *sums;
    int64_t pitch;
} cv_channel_product;

/* Down each column of a matrix of float32, int32 or int64. */
typedef struct {
    cv_type storage;
    const void *input;
    void *result;
    int64_t rows, columns;
    int64_t input_pitch, result_pitch; /* may be negative */
    bool exclusive;                    /* a sum leaves out its own row */
} cv_running_sums;

/* One step of `count` cells of one sequence. Each of their gates is the sum of its two parts, and
 * lies `gate_stride` after the gate before. */
typedef struct {
    bool is_lstm; /* or else a GRU, whose reset gate applies after the product */
    int64_t count, gate_stride;
    const float *projected, *recurrent;
    int64_t next_step;       /* from `projected` to the next step's, which is fetched */
    const float *reset_bias; /* added to what the reset gate scales; may be NULL */
    const float *hidden;
    float *next_hidden, *memory;
    float *result; /* a second copy of the next hidden values */
} cv_cells;

#define CV_MAX_FEW_BEST 8

/* The `k` best rows of each column, of which there are a vector's worth at most. */
typedef struct {
    cv_block values;
    int64_t rows, columns, k;
    bool largest;
    int32_t *positions; /* room for [CV_MAX_FEW_BEST][lane]; the best come first */
} cv_ranking;

/* `count` slices, `stride` apart, each of `length` floats, `step` apart. One of the two is 1. */
typedef struct {
    float *data;
    int64_t count, stride;
    int64_t length, step;
} cv_slices;

typedef enum {
    CV_FOLD_SUM,
    CV_FOLD_MAX,
    CV_FOLD_MIN,
    CV_FOLD_DISTANCES,          /* x - centre */
    CV_FOLD_SQUARES,            /* of x - centre */
    CV_FOLD_TIES,               /* counts x - centre == 0 */
    CV_FOLD_OTHER_EXPONENTIALS, /* of x - centre, where that is not 0 */
} cv_fold;

/* For each slice: (x - centre) * scale + shift, or just exp(x - centre). */
typedef struct {
    bool exponentiate;
    const float *centres, *scales, *shifts;
} cv_rescaling;

#define CV_WEIGHING_BIASES 2
#define CV_WEIGHED_TOGETHER 4

/* Each row x of `scale * scores + biases` becomes exp(x - max(x)). The scores have room for whole
 * vectors, and they and the totals for a multiple of CV_WEIGHED_TOGETHER rows. */
typedef struct {
    cv_area scores;
    float scale; /* positive */
    int bias_count;
    cv_block biases[CV_WEIGHING_BIASES]; /* of adjacent floats */
    float *totals;
} cv_weighing;

typedef struct {
    int64_t offset;
    float weight;
} cv_blend_tap;

/* Row i of the result is the weighted sum over taps `first_taps[i]` up to `first_taps[i + 1]`. */
typedef struct {
    const float *source;
    const cv_blend_tap *taps;
    const int64_t *first_taps;
    cv_area result;
} cv_blend;

/* Resizes lines of adjacent floats, where each vector of the result reads a vector of the source at
 * most. */
typedef struct {
    const float *source;
    int64_t source_pitch, source_columns;
    const cv_blend_tap
        *picks;            /* only with one tap: if set, their offsets are the rows' source lines */
    const int64_t *starts; /* of each vector's sources, which lie within the line if it fills one */
    int64_t taps;
    /* As [vector][tap][lane]. A tap after the first is absent if its weight is 0. */
    const int32_t *lanes;
    const float *weights;
    cv_area result;
} cv_stretching;

/* One row of a resized 8-bit image, whose colours are mixed as in cv_image_job. */
typedef struct {
    const uint8_t *pixels; /* `span` bytes are read from each of `row_count` rows */
    int64_t span, row_bytes, pixel_bytes;
    const float *row_weights;
    int row_count, tap_count;
    const int32_t *offsets;        /* for each column, its first byte in the span */
    const float *weights;          /* for each tap, a row of the columns' weights */
    int64_t columns, weight_pitch; /* both tables are padded to whole vectors */
    float mix[3][3], shift[3];
    float *averages; /* scratch for the span, followed by zeros for the last column's taps */
    float *planes;   /* the three channels of the result */
    int64_t plane_pitch;
} cv_resampling;

typedef struct {
    int lanes, panel_vectors, winograd_tiles;
    int dot_zero;         /* products of CV_BYTE_WORD take this from each unsigned byte */
    const int *tile_rows; /* for panels of 1, 2 ... vectors */

    void (*multiply)(const cv_product *product);
    /* Copies each row of `a` as one run, then zeros. Those are fewer than a vector. */
    void (*join_runs)(const cv_product *product, const cv_area *result);
    void (*slide)(const cv_slide *slide);
    void (*pool)(const cv_pooling *pooling);
    /* True if some input is so much larger than a 3 x 3 window that its rounding would show there.
     */
    bool (*transform_input)(const cv_winograd_input *tile);
    void (*transform_weights)(const cv_winograd_weights *weights);
    void (*multiply_tiles)(const cv_winograd_product *product);
    /* Sets a bit for each tile with a result that is not finite, which the transforms spread. */
    uint64_t (*transform_output)(const cv_winograd_output *tiles);
    /* `places` holds the subject, which may be the result itself, and then the operands. */
    void (*evaluate)(const cv_routine *program, const cv_block *places, const cv_area *result);
    /* `lanes` is uint8, int32 or int64. `inputs` has a block for each step that is one. The scratch
     * holds a piece for each step. */
    void (*evaluate_integers)(const cv_expression *expression, cv_type lanes,
                              const cv_block *inputs, const cv_integer_area *result, void *scratch);
    /* Turns a row of indices into multiples of `stride`, plus any `bases`. False if one is out of
     * range. */
    bool (*resolve)(const cv_block *indices, int64_t count, int64_t size, int64_t stride,
                    const int64_t *bases, int64_t *offsets);
    /* The least offset, and one past the largest. */
    void (*bound)(const int64_t *offsets, int64_t count, int64_t *first, int64_t *end);
    void (*accumulate)(const cv_running_sums *sums);
    void (*copy)(const cv_block *source, const cv_area *result);
    /* Column i of the result is column `picks[i]` of adjacent floats. `picks` is padded to whole
     * vectors. There are a vector's worth of rows at least. */
    void (*pick_columns)(const cv_block *source, int64_t source_columns, const int64_t *picks,
                         const cv_area *result);
    /* Each row of the result alternates between the floats, or the bytes, of two rows. */
    void (*interleave)(const cv_block *even, const cv_block *odd, const cv_area *result);
    void (*fold)(cv_fold fold, const cv_slices *slices, const float *centres, float *results);
    /* Where each slice first, or last, has its extreme. A NaN counts as the extreme. Slices of
     * adjacent floats are a vector long at least, and `positions` has room for whole vectors. */
    void (*locate)(const cv_slices *slices, const float *extremes, bool last, int32_t *positions);
    void (*rank)(const cv_ranking *ranking);
    void (*rescale)(const cv_rescaling *by, const cv_slices *from, const cv_slices *to);
    void (*weigh)(const cv_weighing *weighing);
    void (*blend)(const cv_blend *blend);
    void (*stretch)(const cv_stretching *lines);
    void (*advance)(const cv_cells *cells);
    void (*resample)(const cv_resampling *row);
    /* The row starts at an even column, whose samples `chroma` points at. */
    void (*convert_yuv)(const uint8_t *luma, const cv_chroma *chroma, int64_t width,
                        uint32_t *pixels);

    /* F(4, 3) on bytes, in one chunk, and on words of shorts that fit int8. The results are sums
     * that start from the finish's bias, in whole tiles and vectors. */
    void (*transform_input_shorts)(const cv_winograd_input *tile);
    void (*transform_weight_shorts)(const cv_winograd_weights *weights);
    void (*transform_output_integers)(const cv_winograd_output *tiles);
    void (*requantize)(const cv_requantizing *work);
    void (*multiply_channels)(const cv_channel_product *product);
    void (*stack_bytes)(const cv_stacking *stacking);
    /* Copies, through a table unless `entries` is NULL. The result may be the source. */
    void (*map_bytes)(const uint8_t *entries, const cv_block *source,
                      const cv_integer_area *result);
    void (*widen_to_shorts)(const cv_block *source, const cv_integer_area *result);
    /* The largest of `count` matrices, or zeros. */
    void (*largest_bytes)(const uint8_t *const *lines, int64_t count, int64_t pitch,
                          const cv_integer_area *result);
    /* Adds each column of adjacent bytes to its sum. The sums are whole vectors. */
    void (*sum_bytes)(const cv_block *source, int64_t rows, int64_t columns, int32_t *sums);

    /* NULL without bf16. */
    void (*transform_input_pairs)(const cv_winograd_input *tile); /* in one chunk */
    void (*transform_weight_pairs)(const cv_winograd_weights *weights);
    /* Packs `columns` adjacent floats of each row into words; an odd one is paired with zero. */
    void (*narrow)(const cv_block *source, int64_t columns, const cv_area *result);
} cv_kernels;

extern const cv_kernels cv_kernels_portable, cv_kernels_avx2, cv_kernels_avx512, cv_kernels_neon;
