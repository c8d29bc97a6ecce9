#include "backends/cpu/layers/words.h"

enum { MIN_TILE_ROWS = 4, MIN_TILE_WORDS = 8, MIN_TILE_COLUMNS = 8 };

#define GAIN_OF_PAIRS 1.92
#define GAIN_OF_TILES 5.0

static bool fills_tiles(const cv_cpu *cpu, int64_t groups, int64_t words, int64_t columns) {
    return cpu->set.amx && groups == 1 && words >= MIN_TILE_WORDS && columns >= MIN_TILE_COLUMNS;
}

const cv_amx *cv_choose_amx(const cv_cpu *cpu, const cv_weight_layout *layout, int64_t groups,
                            int64_t rows) {
    int64_t words = cv_loops_count(&layout->taps) *
                    cv_ceil_div(layout->channels, cv_word_channels(layout->word));
    /* Integer sums are the same either way, and bf16 has no other quick way. */
    bool pays =
        layout->word == CV_BF16_WORD || (layout->word == CV_BYTE_WORD && rows >= MIN_TILE_ROWS);
    return pays && fills_tiles(cpu, groups, words, layout->columns) ? cpu->set.amx : NULL;
}

static void choose_integers(const cv_cpu *cpu, const cv_node *node, cv_weight_layout *layout) {
    const cv_value *zeros = node->inputs[CV_QUANTIZED_ZEROS];
    layout->zeros = zeros ? zeros->constant : NULL;
    bool narrow =
        cv_has_narrow_weights(node->inputs[CV_QUANTIZED_WEIGHTS]->constant, layout->zeros);
    layout->word = narrow && cpu->set.has_dot ? CV_BYTE_WORD : CV_SHORT_WORD;
}

void cv_choose_word(const cv_cpu *cpu, const cv_node *node, int64_t groups,
                    cv_weight_layout *layout) {
    if (cv_is_quantized_product(node)) {
        choose_integers(cpu, node, layout);
        return;
    }
    bool splits_a_word = groups > 1 && layout->channels % 2;
    layout->word = CV_BF16_WORD;
    if (node->types.operand != CV_BFLOAT16 || splits_a_word || layout->channels == 1 ||
        layout->columns == 1 || !(cpu->set.bf16_is_quick || cv_choose_amx(cpu, layout, groups, 1)))
        layout->word = CV_FLOAT_WORD;
}

double cv_gain_over_floats(const cv_cpu *cpu, const cv_node *node) {
    const cv_shape *weights = &node->inputs[1]->shape;
    int64_t groups = ((const cv_conv_attrs *)node->attrs)->groups;
    bool integers = node->op == &cv_quantized_conv_op;
    if (!integers && node->types.operand != CV_BFLOAT16)
        return 1;
    int64_t channels =
        cv_word_channels(integers && cpu->set.has_dot ? CV_BYTE_WORD : CV_SHORT_WORD);
    int64_t words = cv_shape_count(weights) / weights->dims[0] / channels;
    if (fills_tiles(cpu, groups, words, weights->dims[0]))
        return GAIN_OF_TILES * (double)channels / 2;
    if (integers)
        return (double)channels;
    return cpu->set.bf16_is_quick ? GAIN_OF_PAIRS : 1;
}
