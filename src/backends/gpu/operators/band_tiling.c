#include <math.h>

#include "backends/gpu/operators/band.h"
#include "backends/gpu/operators/tuning.h"
#include "base/numbers.h"
#include "ops/conv.h"

enum { MOST_PATCH_ROUNDS = 8 };

static int span(const cv_window *window, int axis, int outputs) {
    return (int)((outputs - 1) * window->stride[axis] + window->kernel[axis]);
}

static int filter_taps(const cv_band_chain *chain) {
    const cv_window *window = &chain->geometry.window;
    bool filters = chain->window && chain->window->op == &cv_conv_op;
    return filters ? (int)(window->kernel[CV_HEIGHT] * window->kernel[CV_WIDTH]) : 0;
}

static int band_rounds(const cv_band_tiling *t) {
    return (int)cv_ceil_div((int64_t)t->height * t->width, 64 * (int64_t)t->warpgroups);
}

static int take(int *used, int64_t bytes) {
    int at = *used;
    *used += (int)cv_round_up(bytes, 128);
    return at;
}

static void lay_out_shared_memory(const cv_band_chain *chain, cv_band_tiling *t) {
    const cv_product *conv = &chain->conv;
    int64_t slot_columns =
        conv->lines * t->chunk + (chain->projects ? chain->projection.packed_columns : 0);
    int64_t source = (int64_t)t->patch_tiles * 64 * conv->lines * conv->slabs * 64;
    if (conv->pairs_pixels)
        source = 8 * (int64_t)span(&conv->geometry.window, CV_HEIGHT, t->patch_height) *
                 ((span(&conv->geometry.window, CV_WIDTH, t->patch_width) + 2) / 2 * 2);
    int64_t filtered = chain->projects
                           ? (t->height * t->width | 1) * t->chunk * 2
                           : chain->sums_channels * 512 * t->warpgroups * t->tile.channels;
    t->slot_bytes = (int)slot_columns * CV_LINE_BYTES;
    t->stages = (int)cv_min(t->chunks, 3);
    t->shared_bytes = t->stages * t->slot_bytes;
    t->barriers_at = take(&t->shared_bytes, 16 * (int64_t)t->stages);
    t->constants_at =
        take(&t->shared_bytes, cv_constant_bytes(conv->node, (int64_t)t->chunk * t->chunks));
    if (chain->projects)
        t->project_constants_at =
            take(&t->shared_bytes,
                 cv_constant_bytes(chain->projection.node, chain->projection.packed_columns));
    t->source_at = take(&t->shared_bytes, source);
    t->chunk_at = take(&t->shared_bytes,
                       chain->window ? (t->patch_height * t->patch_width | 1) * t->chunk * 2 : 0);
    t->filtered_at = take(&t->shared_bytes, filtered);
}

static int count_registers(const cv_band_chain *chain, const cv_band_tiling *t) {
    int convolving = t->chunk * 3 / 4 + 8 * chain->conv.slabs * (int)cv_min(chain->conv.lines, 2);
    int sliding = (t->tile.height + 1) * t->tile.width * t->tile.channels;
    int held = filter_taps(chain) * t->tile.channels +
               (chain->projects ? band_rounds(t) * (int)chain->projection.packed_columns / 2 : 0);
    return (int)cv_round_up(24 + held + cv_max(convolving, sliding), 8);
}

/* Counts the instructions that each warp issues. A multiprocessor issues one for each warp of a
 * warpgroup in a cycle at best, and a warp by itself about every other cycle. */
static double estimate(const cv_gpu_info *gpu, const cv_band_chain *chain, const cv_band_tiling *t,
                       int64_t blocks) {
    const cv_product *conv = &chain->conv;
    const cv_window *window = &chain->geometry.window;
    double slabs = (double)conv->lines * conv->slabs;
    double convolve = t->chunk * 2.5 + 20 + slabs * (t->chunk + (conv->pairs_pixels ? 32 : 16));
    double load = 60 + 30 * slabs;
    double cells = span(window, CV_HEIGHT, t->tile.height) * span(window, CV_WIDTH, t->tile.width);
    double outputs = t->tile.height * t->tile.width * t->tile.channels;
    double slide = 20 + outputs * (filter_taps(chain) + 6) + cells * (t->tile.channels + 1);
    double sliders = chain->window ? t->height * t->width * t->chunk / outputs : 0;
    double project = chain->projects ? band_rounds(t) * t->chunk *
                                           (16.0 + (double)chain->projection.packed_columns) / 32
                                     : 0;
    double setup = 50 + 2 * filter_taps(chain);

    double rounds = ceil((double)t->patch_tiles / t->warpgroups);
    double busy = t->patch_tiles * load + 150 * t->warpgroups +
                  t->chunks * (t->patch_tiles * convolve + ceil(sliders / 32) / 4 * slide +
                               t->warpgroups * (project + setup));
    double alone = 1200 + 2 * rounds * load +
                   t->chunks * (rounds * (2 * convolve + 60 * (double)conv->lines) +
                                ceil(sliders / 128 / t->warpgroups) * slide * 1.6 + 2 * project +
                                (t->chunks > 1 ? 400 : 100));
    int64_t per_sm = cv_ceil_div(blocks, gpu->multiprocessors);
    double throughput = (double)per_sm * busy,
           latency = (double)cv_ceil_div(per_sm, t->blocks_per_sm) * alone;
    return sqrt(throughput * throughput + latency * latency);
}

static void complete(const cv_gpu_info *gpu, const cv_band_chain *chain, cv_band_tiling *t) {
    const cv_geometry *geometry = &chain->geometry;
    int64_t all_chunks = cv_ceil_div(geometry->out_channels, t->chunk);
    t->cycles = INFINITY;
    t->chunks =
        (int)(chain->projects ? all_chunks
                              : cv_ceil_div(all_chunks, cv_ceil_div(all_chunks, t->chunks)));
    t->patch_height = span(&geometry->window, CV_HEIGHT, t->height);
    t->patch_width = span(&geometry->window, CV_WIDTH, t->width);
    t->patch_tiles = (int)cv_ceil_div((int64_t)t->patch_height * t->patch_width, 64);
    if (t->height % t->tile.height != 0 || t->width % t->tile.width != 0 ||
        t->patch_tiles > MOST_PATCH_ROUNDS / chain->conv.slabs * t->warpgroups)
        return;
    lay_out_shared_memory(chain, t);
    int registers = count_registers(chain, t);
    int64_t blocks = geometry->batch * cv_ceil_div(geometry->out[CV_HEIGHT], t->height) *
                     cv_ceil_div(geometry->out[CV_WIDTH], t->width) *
                     cv_ceil_div(all_chunks, t->chunks);
    int64_t by_memory = (gpu->shared_bytes + CV_RESERVED_SHARED_BYTES) /
                        (t->shared_bytes + CV_RESERVED_SHARED_BYTES);
    t->blocks_per_sm = (int)cv_min(cv_min(by_memory, 512 / (cv_max(registers, 80) * t->warpgroups)),
                                   cv_ceil_div(blocks, gpu->multiprocessors) + 1);
    if (t->blocks_per_sm > 0 && registers <= 248)
        t->cycles = estimate(gpu, chain, t, blocks);
}

static void try_variants(const cv_gpu_info *gpu, const cv_band_chain *chain, int height, int width,
                         cv_band_tiling *best) {
    static const int chunk_counts[] = {1, 2, 3, 5, 8, 1 << 20};
    int channels = filter_taps(chain) ? 2 : 8, wide = width % 7 == 0 ? 7 : 4;
    const cv_window_tile tiles[] = {{channels == 2 ? 2 : 1, channels == 2 ? wide : 2, channels},
                                    {1, channels == 2 ? wide : 1, channels},
                                    {1, 2 - width % 2, channels}};
    for (int variant = 0; variant < 4 * (chain->window ? CV_COUNT(tiles) : 1); variant++) {
        for (int i = 0; i < CV_COUNT(chunk_counts); i++) {
            cv_band_tiling t = {height,          width,
                                1 + variant % 2, 32 << variant / 2 % 2,
                                chunk_counts[i], .tile = tiles[chain->window ? variant / 4 : 2]};
            complete(gpu, chain, &t);
            if (t.cycles < best->cycles)
                *best = t;
            if ((int64_t)t.chunks * t.chunk >= chain->geometry.out_channels)
                break;
        }
    }
}

cv_band_tiling cv_choose_band_tiling(const cv_gpu_info *gpu, const cv_band_chain *chain) {
    static const int sizes[][2] = {{2, 4},  {4, 4},  {2, 7},  {4, 7},   {7, 7},   {4, 8},
                                   {8, 8},  {4, 14}, {7, 14}, {8, 14},  {14, 14}, {4, 16},
                                   {8, 16}, {6, 20}, {8, 28}, {14, 28}, {16, 16}, {8, 32}};
    cv_band_tiling best = {.tile = {1, 1, 2}};
    if (cv_tuning_override("band",
                           (int *[]){&best.height, &best.width, &best.warpgroups, &best.chunk,
                                     &best.chunks, &best.tile.height, &best.tile.width},
                           7)) {
        best.tile.channels = filter_taps(chain) ? 2 : best.tile.width > 2 ? 4 : 8;
        complete(gpu, chain, &best);
        if (isfinite(best.cycles))
            return best;
    }
    best.cycles = INFINITY;
    for (int i = 0; i < CV_COUNT(sizes); i++)
        try_variants(gpu, chain, sizes[i][0], sizes[i][1], &best);
    return best;
}
