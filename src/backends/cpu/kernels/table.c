#include "backends/cpu/kernels/entries.h"

static const int tile_rows[] = TILE_ROWS;

const cv_kernels KERNEL(kernels) = {
    .lanes = LANES,
    .panel_vectors = PANEL_VECTORS,
    .winograd_tiles = WINOGRAD_TILES,
    .tile_rows = tile_rows,
    .multiply = KERNEL(multiply),
    .join_runs = KERNEL(join_runs),
    .slide = KERNEL(slide),
    .pool = KERNEL(pool),
    .transform_input = KERNEL(transform_input),
    .transform_weights = KERNEL(transform_weights),
    .multiply_tiles = KERNEL(multiply_tiles),
    .transform_output = KERNEL(transform_output),
    .evaluate = KERNEL(evaluate),
    .evaluate_integers = KERNEL(evaluate_integers),
    .resolve = KERNEL(resolve),
    .bound = KERNEL(bound),
    .accumulate = KERNEL(accumulate),
    .copy = KERNEL(copy),
    .pick_columns = KERNEL(pick_columns),
    .interleave = KERNEL(interleave),
    .fold = KERNEL(fold),
    .locate = KERNEL(locate),
    .rank = KERNEL(rank),
    .rescale = KERNEL(rescale),
    .weigh = KERNEL(weigh),
    .blend = KERNEL(blend),
    .stretch = KERNEL(stretch),
    .advance = KERNEL(advance),
    .resample = KERNEL(resample),
    .convert_yuv = KERNEL(convert_yuv),
    .transform_input_shorts = KERNEL(transform_input_shorts),
    .transform_weight_shorts = KERNEL(transform_weight_shorts),
    .transform_output_integers = KERNEL(transform_output_integers),
    .requantize = KERNEL(requantize),
    .multiply_channels = KERNEL(multiply_channels),
    .stack_bytes = KERNEL(stack_bytes),
    .map_bytes = KERNEL(map_bytes),
    .widen_to_shorts = KERNEL(widen_to_shorts),
    .largest_bytes = KERNEL(largest_bytes),
    .sum_bytes = KERNEL(sum_bytes),
#ifdef HAS_DOT
    .dot_zero = DOT_ZERO,
#endif
#ifdef HAS_BF16
    .transform_input_pairs = KERNEL(transform_input_pairs),
    .transform_weight_pairs = KERNEL(transform_weight_pairs),
    .narrow = KERNEL(narrow),
#endif
};
