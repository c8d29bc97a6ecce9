/* The cost model of kernels/tensor/deep_gemm.cuh, in clock cycles. */
#include <math.h>

#include "backends/gpu/operators/deep_tiling.h"
#include "base/numbers.h"

/* Near the largest of them, and above it where two are close. */
static double soft_max(double a, double b, double c, double d) {
    return sqrt(hypot(hypot(a * a, b * b), hypot(c * c, d * d)));
}

static int64_t k_tiles_ahead(const cv_deep_config *c) {
    int of_inputs = c->inputs.slots * c->strip_taps;
    return c->keeps_weights ? of_inputs : cv_min(of_inputs, c->weights.slots);
}

/* `busy` is the share of the multiprocessors that compete for the L2 cache. */
static double k_tile_cycles(const cv_gpu_traits *traits, const cv_deep_config *c, double busy,
                            bool is_refilled) {
    const cv_gpu_coefficients *costs = &traits->costs;
    double slabs = (4.0 * (c->runs - 1) + c->last_depth) / 2 / c->runs;
    double columns = fmax(c->columns, (80 + c->columns) / 2.0); /* narrow ones wait for rows */
    double tensor = costs->deep_tensor * cv_tensor_cycles(traits) * slabs * columns * c->m_tiles *
                    cv_deep_sharers(c);
    double input =
        (c->spatial_axes > 0 ? costs->deep_window_share : 1) * c->inputs.slot_bytes / c->strip_taps;
    double weights =
        c->keeps_weights ? 0 : costs->deep_weight_share * c->weights.slot_bytes / c->cluster;
    return soft_max(tensor, busy * (input + weights) / costs->deep_l2_bytes, costs->deep_k_tile,
                    is_refilled ? costs->deep_latency / (double)k_tiles_ahead(c) : 0);
}

/* For two warps to take one copy of the input through a norm. Measured on an H200. */
static double norm_cycles(const cv_deep_layer *layer, const cv_deep_config *c) {
    if (!layer->image_norm)
        return 0;
    double vectors =
        c->inputs.slot_bytes / (double)CV_K_TILE_BYTES * (layer->gemm.group_channels > 32 ? 8 : 4);
    return 1200 +
           vectors * (cv_expression_has(&layer->image_norm->epilogue, CV_FN_RELU) ? 2.4 : 3.7);
}

/* Consumers that share a tile finish it at once, and compete for instructions and stores. */
static double epilogue_cycles(const cv_gpu_coefficients *costs, const cv_deep_layer *layer,
                              const cv_deep_config *c) {
    const cv_node *node = layer->gemm.node;
    double steps = 2;
    for (int i = 0; i < node->epilogue.count; i++) {
        cv_function function = node->epilogue.steps[i].function;
        steps += function == CV_FN_GELU || function == CV_FN_GELU_TANH ? 7
                 : function == CV_FN_SILU                              ? 4
                                          : function != CV_FN_INPUT && function != CV_FN_SUBJECT &&
                                                function != CV_FN_CONSTANT;
    }
    double bytes = (double)cv_type_size(node->outputs[0]->layout.buffer->storage);
    double column =
        fmax(costs->deep_column, cv_deep_sharers(c) * (costs->deep_column_step * steps +
                                                       costs->deep_column_byte * bytes)) +
        costs->deep_operand_byte * layer->operand_bytes;
    return c->m_tiles * c->columns * column +
           costs->deep_operand_wait * (double)(cv_ceil_div(c->columns, c->operand_columns) - 1);
}

double cv_deep_cycles(const cv_gpu_traits *traits, const cv_deep_layer *layer,
                      const cv_deep_config *c) {
    const cv_gpu_coefficients *costs = &traits->costs;
    cv_deep_grid grid = cv_deep_grid_of(traits->gpu, &layer->gemm, c);
    double rounds = (double)cv_ceil_div(grid.tiles, grid.clusters);
    double busy = (double)grid.tiles * c->cluster / rounds / traits->gpu->multiprocessors;
    double k_tile = k_tile_cycles(traits, c, busy,
                                  rounds * (double)layer->gemm.k_tiles > (double)k_tiles_ahead(c));
    double norm = norm_cycles(layer, c);
    if (norm > 0)
        k_tile = soft_max(k_tile, norm / c->strip_taps, 0, 0);
    double products = (double)layer->gemm.k_tiles * k_tile;
    double tile = products + epilogue_cycles(costs, layer, c);
    double start = costs->deep_start + norm + (c->cluster > 1) * costs->deep_cluster;
    if (c->keeps_weights && rounds > 1)
        start += c->weights.slots * c->weights.slot_bytes / costs->deep_first_weights;
    return start + tile + (rounds - 1) * (c->takes_turns ? fmax(products, tile / 2) : tile);
}
