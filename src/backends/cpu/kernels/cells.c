/* The gates of recurrent layers. */
#include "backends/cpu/kernels/entries.h"

INLINE vec gate(const cv_cells *cells, int index, int64_t i, part lanes) {
    i += index * cells->gate_stride;
    return load_part(cells->projected + i, lanes) + load_part(cells->recurrent + i, lanes);
}

/* The gates are input, output, forget and candidate. */
INLINE vec advance_lstm(const cv_cells *cells, int64_t i, part lanes) {
    vec added =
        times_sigmoid(hyperbolic_tangent(gate(cells, 3, i, lanes)), gate(cells, 0, i, lanes));
    vec memory =
        added + times_sigmoid(load_part(cells->memory + i, lanes), gate(cells, 2, i, lanes));
    store_part(cells->memory + i, memory, lanes);
    return times_sigmoid(hyperbolic_tangent(memory), gate(cells, 1, i, lanes));
}

/* The gates are update, reset and candidate. */
INLINE vec advance_gru(const cv_cells *cells, int64_t i, part lanes) {
    int64_t last = 2 * cells->gate_stride + i;
    vec recalled = load_part(cells->recurrent + last, lanes);
    if (cells->reset_bias)
        recalled += load_part(cells->reset_bias + i, lanes);
    vec candidate = hyperbolic_tangent(load_part(cells->projected + last, lanes) +
                                       times_sigmoid(recalled, gate(cells, 1, i, lanes)));
    return candidate +
           times_sigmoid(load_part(cells->hidden + i, lanes) - candidate, gate(cells, 0, i, lanes));
}

void KERNEL(advance)(const cv_cells *cells) {
    for (int64_t i = 0; i < cells->count; i += LANES) {
        part lanes = part_of(cells->count - i);
        for (int gate = 0; gate < (cells->is_lstm ? 4 : 3); gate++)
            __builtin_prefetch(cells->projected + cells->next_step + gate * cells->gate_stride + i,
                               0, 2);
        vec next = cells->is_lstm ? advance_lstm(cells, i, lanes) : advance_gru(cells, i, lanes);
        store_part(cells->next_hidden + i, next, lanes);
        store_part(cells->result + i, next, lanes);
    }
}
