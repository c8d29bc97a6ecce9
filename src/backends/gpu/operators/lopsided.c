#include "backends/gpu/operators/lopsided.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "ops/matmul.h"

enum { BLOCK = 256, LEAST_EXCESS = 64 };

static int sign_of(uint8_t weight) {
    return (weight & 0x7f) == 0 ? 0 : weight & 0x80 ? -1 : 1;
}

static bool has_lopsided_row(const uint8_t *weights, int64_t rows, int64_t columns, int most) {
    for (int64_t row = 0; row < rows; row++) {
        int excess = 0;
        for (int64_t column = 0; column < columns; column++)
            excess += sign_of(weights[row * columns + column]);
        if (abs(excess) > most)
            return true;
    }
    return false;
}

static bool has_lopsided_column(const uint8_t *weights, int64_t rows, int64_t columns, int most) {
    for (int64_t first = 0; first < columns; first += BLOCK) {
        int excess[BLOCK] = {0};
        int64_t count = cv_min(BLOCK, columns - first);
        for (int64_t row = 0; row < rows; row++)
            for (int64_t i = 0; i < count; i++)
                excess[i] += sign_of(weights[row * columns + first + i]);
        for (int64_t i = 0; i < count; i++)
            if (abs(excess[i]) > most)
                return true;
    }
    return false;
}

bool cv_has_lopsided_weights(const cv_gemm *gemm) {
    const cv_node *node = gemm->node;
    const uint8_t *weights = node->inputs[1]->constant->data;
    int64_t depth = gemm->taps * gemm->group_channels, outputs = gemm->group_outputs;
    int most = (int)cv_max(depth / 4, LEAST_EXCESS);
    if (node->op == &cv_matmul_op && !((const cv_matmul_attrs *)node->attrs)->transpose_b)
        return has_lopsided_column(weights, depth, outputs, most);
    return has_lopsided_row(weights, outputs, depth, most);
}
