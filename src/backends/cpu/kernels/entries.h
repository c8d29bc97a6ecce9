/* The kernels of the instruction set being compiled, whose name ends each of theirs. */
#pragma once

#include "backends/cpu/kernels/functions.h"
#include "backends/cpu/kernels/kernels.h"

#define JOIN_NAMES(name, set) cv_##name##_##set
#define NAME_FOR_SET(name, set) JOIN_NAMES(name, set)
#define KERNEL(name) NAME_FOR_SET(name, CV_INSTRUCTION_SET)

/* Six sums for each of these tiles take three quarters of the registers. */
#define WINOGRAD_TILES (REGISTERS / 8)

void KERNEL(multiply)(const cv_product *product);
void KERNEL(join_runs)(const cv_product *product, const cv_area *result);
void KERNEL(slide)(const cv_slide *slide);
bool KERNEL(transform_input)(const cv_winograd_input *tile);
void KERNEL(transform_weights)(const cv_winograd_weights *weights);
void KERNEL(transform_input_pairs)(const cv_winograd_input *tile);
void KERNEL(transform_weight_pairs)(const cv_winograd_weights *weights);
void KERNEL(multiply_tiles)(const cv_winograd_product *product);
uint64_t KERNEL(transform_output)(const cv_winograd_output *tiles);
void KERNEL(evaluate)(const cv_routine *program, const cv_block *places, const cv_area *result);
void KERNEL(copy)(const cv_block *source, const cv_area *result);
void KERNEL(interleave)(const cv_block *even, const cv_block *odd, const cv_area *result);
void KERNEL(narrow)(const cv_block *source, int64_t columns, const cv_area *result);
void KERNEL(resample)(const cv_resampling *row);
void KERNEL(convert_yuv)(const uint8_t *luma, const cv_chroma *chroma, int64_t width,
                         uint32_t *pixels);
void KERNEL(blend)(const cv_blend *blend);
void KERNEL(stretch)(const cv_stretching *lines);
void KERNEL(fold)(cv_fold fold, const cv_slices *slices, const float *centres, float *results);
void KERNEL(rescale)(const cv_rescaling *by, const cv_slices *from, const cv_slices *to);
void KERNEL(weigh)(const cv_weighing *job);
void KERNEL(pool)(const cv_pooling *pooling);
void KERNEL(locate)(const cv_slices *slices, const float *extremes, bool last, int32_t *positions);
void KERNEL(widen)(const cv_block *source, const cv_area *result); /* for `copy` */
void KERNEL(store_as)(cv_type storage, const float *from, int64_t count,
                      void *to); /* for `evaluate` */
void KERNEL(evaluate_integers)(const cv_expression *expression, cv_type lanes,
                               const cv_block *inputs, const cv_integer_area *result,
                               void *scratch);
bool KERNEL(resolve)(const cv_block *indices, int64_t count, int64_t size, int64_t stride,
                     const int64_t *bases, int64_t *offsets);
void KERNEL(bound)(const int64_t *offsets, int64_t count, int64_t *first, int64_t *end);
void KERNEL(accumulate)(const cv_running_sums *sums);
void KERNEL(advance)(const cv_cells *cells);
void KERNEL(rank)(const cv_ranking *ranking);
void KERNEL(pick_columns)(const cv_block *source, int64_t source_columns, const int64_t *picks,
                          const cv_area *result);
void KERNEL(transform_input_shorts)(const cv_winograd_input *tile);
void KERNEL(transform_weight_shorts)(const cv_winograd_weights *weights);
void KERNEL(transform_output_integers)(const cv_winograd_output *tiles);
void KERNEL(requantize)(const cv_requantizing *work);
void KERNEL(multiply_channels)(const cv_channel_product *product);
void KERNEL(stack_bytes)(const cv_stacking *stacking);
void KERNEL(map_bytes)(const uint8_t *entries, const cv_block *source,
                       const cv_integer_area *result);
void KERNEL(widen_to_shorts)(const cv_block *source, const cv_integer_area *result);
void KERNEL(largest_bytes)(const uint8_t *const *lines, int64_t count, int64_t pitch,
                           const cv_integer_area *result);
void KERNEL(sum_bytes)(const cv_block *source, int64_t rows, int64_t columns, int32_t *sums);

/* For a kind of word that the instruction set has. */
INLINE vec add_products(cv_word word, vec a, vec weights, vec sums) {
#ifdef HAS_BF16
    if (word == CV_BF16_WORD)
        return multiply_add_pairs(a, weights, sums);
#endif
#ifdef HAS_DOT
    if (word == CV_BYTE_WORD)
        return multiply_add_bytes(a, weights, sums);
#endif
    return word == CV_FLOAT_WORD ? multiply_add(a, weights, sums)
                                 : multiply_add_shorts(a, weights, sums);
}

INLINE void activate(const cv_finish *finish, vec *sums, int count) {
    if (finish->activation == CV_CLAMP) {
        vec low = splat(finish->low), high = splat(finish->high);
        UNROLL
        for (int i = 0; i < count; i++)
            sums[i] = clamp(sums[i], low, high);
    } else if (finish->activation == CV_HARD_SWISH) {
        UNROLL
        for (int i = 0; i < count; i++)
            sums[i] = hard_swish(sums[i]);
    }
}

/* Sets `to[i]` to `value` of each element in a row of another type. Adjacent or repeated ones go as
 * vectors. */
#define CONVERT_ROW(type, from, stride, count, to, value)                                          \
    do {                                                                                           \
        const type *row_ = (from);                                                                 \
        if ((stride) == 1) {                                                                       \
            VECTORIZE                                                                              \
            for (int64_t i = 0; i < (count); i++)                                                  \
                (to)[i] = value(row_[i]);                                                          \
        } else if ((stride) == 0) {                                                                \
            const type only_ = (count) > 0 ? *row_ : 0;                                            \
            VECTORIZE                                                                              \
            for (int64_t i = 0; i < (count); i++)                                                  \
                (to)[i] = value(only_);                                                            \
        } else {                                                                                   \
            for (int64_t i = 0; i < (count); i++)                                                  \
                (to)[i] = value(row_[i * (stride)]);                                               \
        }                                                                                          \
    } while (0)

INLINE cv_block block_from(cv_block block, int64_t row, int64_t column) {
    int64_t size = block.storage == CV_FLOAT32 ? 4 : (int64_t)cv_type_size(block.storage);
    block.data =
        (const char *)block.data + (row * block.row_stride + column * block.column_stride) * size;
    return block;
}

/* Room for a narrow row LANES times over. The last vector that is stored may reach past them. */
typedef float repeated_row[LANES * CV_MAX_NARROW + LANES];

/* From the end of the row, so that what its last vector spills is overwritten. */
INLINE const float *repeat_row(const float *row, int64_t count, repeated_row repeated) {
    for (int64_t i = (count - 1) / LANES * LANES; i >= 0; i -= LANES) {
        vec x = load_part(row + i, part_of(count - i));
        UNROLL
        for (int copy = 0; copy < LANES; copy++)
            store(repeated + copy * count + i, x);
    }
    return repeated;
}

/* Whether one stride steps through all of its rows. */
INLINE bool is_gapless(const cv_block *block, int64_t columns) {
    return block->row_stride == columns * block->column_stride;
}

INLINE vec load_bias(const cv_finish *finish, int64_t column, part lanes) {
    return finish->bias ? load_part(finish->bias + column, lanes) : splat(0);
}
