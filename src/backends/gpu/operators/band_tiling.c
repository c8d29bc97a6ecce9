#include <math.h>

#include "backends/gpu/operators/band.h"
#include "backends/gpu/operators/followers.h"
#include "backends/gpu/operators/residency.h"
#include "ops/conv.h"
#include "ops/quantized.h"

enum { MOST_PATCH_ROUNDS = 8, MOST_REGISTERS = 248, ROOMY_SHARED_BYTES = 128 << 10 };

static int span(const cv_window *window, int axis, int outputs) {
    return (int)((outputs - 1) * window->stride[axis] + window->kernel[axis]);
}

static int filter_taps(const cv_band_chain *chain) {
    const cv_window *window = &chain->geometry.window;
    bool filters = chain->window && cv_float_op(chain->window) == &cv_conv_op;
    return filters ? (int)(window->kernel[CV_HEIGHT] * window->kernel[CV_WIDTH]) : 0;
}

/* A weight of a filter on bytes is a word, with four taps of a row. */
static int filter_weights(const cv_band_chain *chain) {
    int64_t width = chain->geometry.window.kernel[CV_WIDTH];
    return cv_band_cell(chain) == CV_UINT8
               ? (int)(filter_taps(chain) / width * cv_ceil_div(width, 4))
               : filter_taps(chain);
}

static int band_rounds(const cv_band_config *t) {
    return (int)cv_ceil_div((int64_t)t->height * t->width, 64 * (int64_t)t->warpgroups);
}

static void lay_out_shared_memory(const cv_gpu_info *gpu, const cv_band_chain *chain,
                                  cv_window_tile tile, cv_band_config *t) {
    const cv_gemm *conv = &chain->conv;
    int64_t slot_columns =
        conv->k_tiles * t->chunk + (t->projects ? chain->projection.packed_columns : 0);
    int64_t source = (int64_t)t->patch_m_tiles * 64 * conv->k_tiles * conv->slabs * 64;
    int64_t size = (int64_t)cv_type_size(conv->storage), vector_pixels = cv_vector_lanes(conv) / 4;
    if (conv->is_stem)
        source = 4 * size * span(&conv->geometry.window, CV_HEIGHT, t->patch_height) *
                 vector_pixels *
                 (cv_ceil_div((t->patch_width - 1) * conv->geometry.window.stride[CV_WIDTH],
                              vector_pixels) +
                  cv_depth_taps(conv, CV_WIDTH));
    int64_t filtered = t->projects ? (t->height * t->width | 1) * size * t->chunk
                                   : t->sums_channels * 512 * t->warpgroups * tile.channels;
    int *used = &t->shared_bytes;
    t->ring.slot_bytes = (int)slot_columns * CV_K_TILE_BYTES;
    t->ring.stages = cv_fewest_stages(gpu, t->chunks);
    *used = t->ring.stages * t->ring.slot_bytes;
    t->ring.barriers_at = cv_take_shared(used, 16 * (int64_t)t->ring.stages);
    t->constants_at =
        cv_take_shared(used, cv_stage_constant_bytes(conv->node, (int64_t)t->chunk * t->chunks));
    if (t->projects)
        t->projection_constants_at = cv_take_shared(
            used, cv_constant_bytes(chain->projection.node, chain->projection.packed_columns));
    t->source_at = cv_take_shared(used, source);
    t->chunk_at = cv_take_shared(
        used, t->has_window ? (t->patch_height * t->patch_width | 1) *
                                  (int64_t)cv_type_size(cv_band_cell(chain)) * t->chunk
                            : 0);
    t->filtered_at = cv_take_shared(used, filtered);
}

static int count_registers(const cv_gpu_info *gpu, const cv_band_chain *chain, cv_window_tile tile,
                           const cv_band_config *t) {
    int convolving =
        cv_gpu_has(gpu, CV_WARPGROUP_MMA)
            ? t->chunk * 3 / 4 + 8 * chain->conv.slabs * (int)cv_min(chain->conv.k_tiles, 2)
            : t->chunk / 4 + t->rounds_at_once * (t->chunk / 2 + 8 * chain->conv.slabs) +
                  (t->rounds_at_once > 1 ? 0 : 12);
    /* Past an offset and a multiplier, integers may have a shift and a gain for each channel. */
    if (chain->conv.storage == CV_UINT8)
        convolving +=
            (int)cv_max(0, cv_constant_bytes(chain->conv.node, 64) / 64 / 4 - 2) * t->chunk / 4;
    int sliding = (tile.height + 1) * tile.width * tile.channels;
    int held =
        filter_weights(chain) * tile.channels +
        (t->projects ? band_rounds(t) * (int)chain->projection.packed_columns / 2 : 0) +
        (t->ring.stages < t->chunks ? cv_ring_registers(gpu, t->ring.slot_bytes, t->warpgroups)
                                    : 0);
    return (int)cv_round_up(24 + held + cv_max(convolving, sliding), 8);
}

/* Counts the instructions that each warp issues. A multiprocessor issues one for each warp of a
 * warpgroup in a cycle at best, and a warp by itself about every other cycle. */
static double estimate(const cv_gpu_traits *traits, const cv_band_chain *chain, cv_window_tile tile,
                       const cv_band_config *t, int64_t blocks) {
    const cv_gpu_coefficients *costs = &traits->costs;
    const cv_gemm *conv = &chain->conv;
    const cv_window *window = &chain->geometry.window;
    double slabs = (double)conv->k_tiles * conv->slabs,
           column = costs->band_tensor * cv_tensor_cycles(traits);
    double convolve =
        t->chunk * costs->band_finish_channel + 20 +
        slabs * (t->chunk * column * (t->rounds_at_once > 1 ? 0.7 : 1) +
                 costs->band_slab * (conv->is_stem ? (double)cv_vector_lanes(conv) / 4 : 1));
    double load = costs->band_load + costs->band_load_slab * slabs;
    double cells = span(window, CV_HEIGHT, tile.height) * span(window, CV_WIDTH, tile.width);
    double outputs = tile.height * tile.width * tile.channels;
    double slide = 20 + outputs * (filter_weights(chain) + 6) + cells * (tile.channels + 1);
    double sliders = t->has_window ? t->height * t->width * t->chunk / outputs : 0;
    double project =
        t->projects
            ? band_rounds(t) * t->chunk *
                  (costs->band_slab + column * (double)chain->projection.packed_columns) / 32
            : 0;
    double setup = costs->band_setup + 2 * filter_weights(chain);

    double rounds = ceil((double)t->patch_m_tiles / t->warpgroups);
    double busy = t->patch_m_tiles * load + costs->band_warpgroup * t->warpgroups +
                  t->chunks * (t->patch_m_tiles * convolve +
                               ceil(sliders / 32) / 4 * slide * costs->band_slide +
                               t->warpgroups * (project + setup));
    double alone =
        costs->band_block + 2 * rounds * load +
        t->chunks * (rounds * (2 * convolve + costs->band_k_tile_latency * (double)conv->k_tiles) +
                     ceil(sliders / 128 / t->warpgroups) * slide * costs->band_slide_latency +
                     2 * project + costs->band_chunk_latency * (t->chunks > 1 ? 1 : 0.25));
    int64_t per_sm = cv_ceil_div(blocks, traits->gpu->multiprocessors);
    double throughput = (double)per_sm * busy,
           latency = (double)cv_ceil_div(per_sm, t->blocks_per_sm) * alone;
    return sqrt(throughput * throughput + latency * latency);
}

/* A stem that a norm follows needs all its channels in one. */
static int widest_chunk(const cv_band_chain *chain) {
    return cv_need_whole_rows(chain->conv.followers) ? 128 : 64;
}

static bool is_well_formed(const cv_band_chain *chain, const cv_band_config *t,
                           cv_window_tile tile) {
    return t->height > 0 && t->width > 0 && t->warpgroups >= 1 && t->warpgroups <= 4 &&
           t->chunk > 0 && t->chunk % CV_GROUP_COLUMNS == 0 && t->chunk <= widest_chunk(chain) &&
           cv_suits_followers(&chain->conv, t->chunk) && t->height % tile.height == 0 &&
           t->width % tile.width == 0;
}

double cv_fit_band(const cv_gpu_traits *traits, const void *layer, const int *numbers,
                   void *tiling) {
    const cv_gpu_info *gpu = traits->gpu;
    const cv_band_chain *chain = layer;
    const cv_geometry *geometry = &chain->geometry;
    cv_band_config *t = &((cv_band_tiling *)tiling)->config;
    cv_window_tile tile = ((cv_band_tiling *)tiling)->tile =
        (cv_window_tile){(int)cv_max(numbers[5], 1), (int)cv_max(numbers[6], 1),
                         filter_taps(chain) ? 4 / (int)cv_type_size(cv_band_cell(chain))
                         : numbers[6] > 2   ? 4
                                            : 8};
    *t = (cv_band_config){.height = numbers[0],
                          .width = numbers[1],
                          .warpgroups = numbers[2],
                          .chunk = numbers[3],
                          .has_window = chain->window != NULL,
                          .projects = chain->projects,
                          .sums_channels = chain->mean_nodes > 0};
    if (!is_well_formed(chain, t, tile))
        return INFINITY;
    t->all_chunks = (int)cv_ceil_div(geometry->out_channels, t->chunk);
    t->chunk_groups =
        t->projects || numbers[4] < 1 ? 1 : (int)cv_ceil_div(t->all_chunks, numbers[4]);
    t->chunks = (int)cv_ceil_div(t->all_chunks, t->chunk_groups);
    t->chunk_groups = (int)cv_ceil_div(t->all_chunks, t->chunks);
    t->patch_height = span(&geometry->window, CV_HEIGHT, t->height);
    t->patch_width = span(&geometry->window, CV_WIDTH, t->width);
    t->patch_m_tiles = (int)cv_ceil_div((int64_t)t->patch_height * t->patch_width, 64);
    if (t->patch_m_tiles > MOST_PATCH_ROUNDS / chain->conv.slabs * t->warpgroups)
        return INFINITY;
    t->are_whole = !traits->shapes_vary && geometry->out[CV_HEIGHT] % t->height == 0 &&
                   geometry->out[CV_WIDTH] % t->width == 0;
    int64_t k_tile_registers = cv_ceil_div(t->patch_m_tiles, t->warpgroups) * 8 * chain->conv.slabs;
    t->ahead = (int)cv_min(chain->conv.k_tiles, cv_max(1, 64 / k_tile_registers));
    /* Warps then load a deep stem's weights half as often. */
    bool pairs_rounds = !cv_gpu_has(gpu, CV_WARPGROUP_MMA) && chain->conv.is_stem &&
                        chain->conv.all_slabs >= 4 && t->patch_m_tiles > t->warpgroups;
    t->rounds_at_once = 1 + pairs_rounds;
    lay_out_shared_memory(gpu, chain, tile, t);

    int registers = count_registers(gpu, chain, tile, t);
    int64_t blocks = geometry->batch * cv_ceil_div(geometry->out[CV_HEIGHT], t->height) *
                     cv_ceil_div(geometry->out[CV_WIDTH], t->width) * t->chunk_groups;
    int64_t by_memory = (gpu->shared_bytes + CV_RESERVED_SHARED_BYTES) /
                        (t->shared_bytes + CV_RESERVED_SHARED_BYTES);
    t->blocks_per_sm = (int)cv_min(cv_min(by_memory, 512 / (cv_max(registers, 80) * t->warpgroups)),
                                   cv_ceil_div(blocks, gpu->multiprocessors) +
                                       cv_gpu_has(gpu, CV_DEPENDENT_LAUNCH));
    if (t->blocks_per_sm < 1 || registers > MOST_REGISTERS)
        return INFINITY;
    /* A mean ends in a launch of its own. */
    return cv_kernel_cycles(traits, estimate(traits, chain, tile, t, blocks), chain->bytes) +
           (t->sums_channels ? cv_kernel_cycles(traits, traits->costs.plain_kernel, 0) : 0);
}

static void list_for_band(const cv_band_chain *chain, int most_warpgroups, int height, int width,
                          cv_gpu_search *search) {
    static const int chunk_counts[] = {1, 2, 3, 5, 8, 0};
    int wide = width % 7 == 0 ? 7 : 4, filters = filter_taps(chain) > 0;
    const int tiles[][2] = {
        {1 + filters, filters ? wide : 2}, {1, filters ? wide : 1}, {1, 2 - width % 2}};
    for (int tile = chain->window ? 0 : 2; tile < CV_COUNT(tiles); tile++) {
        for (int chunk = CV_GROUP_COLUMNS; chunk <= widest_chunk(chain);
             chunk += CV_GROUP_COLUMNS) {
            for (int warpgroups = 1; warpgroups <= most_warpgroups; warpgroups++) {
                for (int i = 0; i < CV_COUNT(chunk_counts); i++) {
                    int64_t most = chunk_counts[i];
                    cv_try_tiling(search, CV_NUMBERS(height, width, warpgroups, chunk, (int)most,
                                                     tiles[tile][0], tiles[tile][1]));
                    if (chain->projects || most * chunk >= chain->geometry.out_channels)
                        break;
                }
            }
        }
    }
}

void cv_list_band_tilings(const cv_gpu_traits *traits, const void *chain, cv_gpu_search *search) {
    static const int sizes[][2] = {{2, 4},  {4, 4},  {2, 7},  {4, 7},   {7, 7},   {4, 8},
                                   {8, 8},  {4, 14}, {7, 14}, {8, 14},  {14, 14}, {4, 16},
                                   {8, 16}, {6, 20}, {8, 28}, {14, 28}, {16, 16}, {8, 32}};
    /* Where shared memory has room for few blocks, they must be larger to hide their latencies. */
    int most_warpgroups = traits->gpu->shared_bytes < ROOMY_SHARED_BYTES ? 4 : 2;
    for (int i = 0; i < CV_COUNT(sizes); i++)
        list_for_band(chain, most_warpgroups, sizes[i][0], sizes[i][1], search);
}
