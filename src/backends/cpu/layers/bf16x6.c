/* AMX outruns the L3 cache unless each weight serves many rows. So blocks are tall, and deep
 * products go a chunk of steps at a time, which keeps the packed rows in the L2 cache. */
#include "backends/cpu/layers/bf16x6.h"

#include "backends/cpu/layers/requantizer.h"

enum {
    TALL_BLOCK = 256,
    SHORT_BLOCK = 96, /* for weights that stay in the L2 cache */
    CALL_ROWS = 64,
    CHUNK_STEPS = 12,
    HELD_PANELS = 8, /* whose sums wait in scratch memory from one chunk to the next */
};

static int64_t step_count(const cv_direct *direct) {
    return direct->weights.depth / CV_BF16X6_WORDS;
}

static int64_t chunk_count(const cv_direct *direct) {
    return cv_ceil_div(step_count(direct), CHUNK_STEPS);
}

void cv_choose_bf16x6_blocks(cv_direct *direct) {
    direct->block_pixels = direct->packed_pixels =
        direct->streams_weights ? TALL_BLOCK : SHORT_BLOCK;
    direct->packed_pitch = cv_ceil_div(step_count(direct), chunk_count(direct)) * CV_BF16X6_WORDS;
}

int64_t cv_bf16x6_sum_bytes(const cv_direct *direct) {
    int64_t rows = chunk_count(direct) > 1 ? HELD_PANELS * direct->block_pixels : CALL_ROWS;
    return rows * CV_MAX_PANEL_COLUMNS * (int64_t)sizeof(float);
}

static cv_range chunk_steps(const cv_direct *direct, int64_t chunk) {
    return cv_range_share((cv_range){0, step_count(direct)}, chunk_count(direct), chunk);
}

static cv_upcoming chunk_weights(const cv_direct *direct, int64_t part, int64_t chunk) {
    cv_panel panel = cv_panel_at(&direct->weights, part);
    cv_range steps = chunk_steps(direct, chunk);
    int64_t step_floats = panel.width * CV_BF16X6_WORDS;
    return (cv_upcoming){direct->weights.constant + panel.offset + steps.first * step_floats,
                         cv_range_size(steps) * step_floats * (int64_t)sizeof(float)};
}

/* What to fetch during one of the `held` panels' chunks. */
static cv_upcoming upcoming_for(const cv_bf16x6_block *block, cv_range held, int64_t part,
                                int64_t chunk) {
    const cv_direct *direct = block->direct;
    cv_range parts = block->work->parts;
    if (!block->fetches_weights)
        return cv_upcoming_share(block->afterwards, cv_range_size(parts) * chunk_count(direct),
                                 (part - parts.first) * chunk_count(direct) + chunk);
    if (part + 1 < held.end)
        return chunk_weights(direct, part + 1, chunk);
    if (chunk + 1 < chunk_count(direct))
        return chunk_weights(direct, held.first, chunk + 1);
    return held.end < parts.end ? chunk_weights(direct, held.end, 0) : block->afterwards;
}

static void multiply_panel(const cv_bf16x6_block *block, const float *packed, cv_range held,
                           int64_t part, int64_t chunk) {
    const cv_direct *direct = block->direct;
    cv_panel panel = cv_panel_at(&direct->weights, part);
    cv_upcoming upcoming = upcoming_for(block, held, part, chunk);
    int64_t rows = cv_range_size(block->pixels), row_bytes = upcoming.bytes / rows;
    int64_t words = cv_range_size(chunk_steps(direct, chunk)) * CV_BF16X6_WORDS;
    cv_product product = {CV_FLOAT_WORD, .a_pitch = words, .run_length = words,
                          .panel = chunk_weights(direct, part, chunk).data};
    for (int64_t row = 0; row < rows; row += CALL_ROWS) {
        int64_t sum_row =
            chunk_count(direct) > 1 ? (part - held.first) * direct->block_pixels + row : 0;
        cv_summed target = {{(float *)block->work->scratch + sum_row * CV_MAX_PANEL_COLUMNS,
                             panel.width, cv_min(CALL_ROWS, rows - row),
                             cv_range_size(panel.columns)},
                            {block->work->image, block->pixels.first + row, panel.columns.first},
                            .row_step = 1};
        product.a = packed + row * words;
        product.result = target.sums;
        product.finish.residual = chunk > 0 ? target.sums.data : NULL;
        product.upcoming = (cv_upcoming){(const char *)upcoming.data + row * row_bytes,
                                         target.sums.rows * row_bytes};
        direct->amx->multiply(&product);
        if (chunk + 1 == chunk_count(direct))
            cv_finish_sums(&direct->layer, block->frame, block->work, &target);
    }
}

void cv_multiply_bf16x6(const cv_bf16x6_block *block, float *packed) {
    const cv_direct *direct = block->direct;
    cv_product rows = *block->product;
    rows.result.rows = cv_range_size(block->pixels);
    cv_range parts = block->work->parts;
    int64_t chunks = chunk_count(direct);
    int64_t rounds = chunks > 1 ? cv_ceil_div(cv_range_size(parts), HELD_PANELS) : 1;
    for (int64_t round = 0; round < rounds; round++) {
        cv_range held = cv_range_share(parts, rounds, round);
        for (int64_t chunk = 0; chunk < chunks; chunk++) {
            cv_range steps = chunk_steps(direct, chunk);
            block->frame->kernels->split_rows(&rows, steps.first, cv_range_size(steps), packed);
            for (int64_t part = held.first; part < held.end; part++)
                multiply_panel(block, packed, held, part, chunk);
        }
    }
}
