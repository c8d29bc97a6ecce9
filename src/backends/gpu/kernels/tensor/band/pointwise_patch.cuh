// The left operand of a band that starts with a 1x1 layer: fragments, kept in shared memory.
#pragma once
#include "tensor/band/shape.cuh"
#include "tensor/gather.cuh"

struct Patch : PatchPlace {
    static constexpr bool IS_STEM = false;
    using PatchPlace::PatchPlace;

    // Each thread has its own, so they need no barrier.
    DEVICE uint4 *kept(int round, int k_tile, int step) const {
        return (uint4 *)source + (k_tile * 2 * GATHER.slabs + step) * CONFIG.patch_m_tiles * 128 +
               round * THREADS + threadIdx.x;
    }

    DEVICE void load(const Arguments &args, const Band &band) const {
        const Group group(0);
        Pixel pixels[PATCH_ROUNDS][2];
#pragma unroll
        for (int i = 0; i < 2 * PATCH_ROUNDS; i++) {
            unsigned pixel = fn_min(pixel_in_round(i / 2, i % 2), PATCH_PIXELS - 1);
            Index y =
                fn_min(fn_max(top + (int)(pixel / CONFIG.patch_width), (Index)0), IN_HEIGHT - 1);
            Index x =
                fn_min(fn_max(left + (int)(pixel % CONFIG.patch_width), (Index)0), IN_WIDTH - 1);
            pixels[i / 2][i % 2].out_row = (band.image * IN_HEIGHT + y) * IN_WIDTH + x;
            pixels[i / 2][i % 2].move_to(args, group, band.image, 0, y, x);
        }
        gather_k_tiles<CONV_SHAPE.k_tiles, GATHER.slabs, CONFIG.ahead>(
            args, group, pixels, 0,
            [&](Fragments(&rounds)[PATCH_ROUNDS], int k_tile, int, bool, bool) {
#pragma unroll
                for (int i = 0; i < PATCH_ROUNDS * 2 * GATHER.slabs; i++) {
                    int round = i % PATCH_ROUNDS, step = i / PATCH_ROUNDS;
                    const unsigned *words = rounds[round].words[step];
                    if (warpgroup_has_pixels(round, PATCH_PIXELS))
                        *kept(round, k_tile, step) = uint4{words[0], words[1], words[2], words[3]};
                }
            });
    }

    DEVICE Fragments fragments(int round, int k_tile) const {
        Fragments result;
#pragma unroll
        for (int step = 0; step < 2 * GATHER.slabs; step++) {
            uint4 words = *kept(round, k_tile, step);
            result.words[step][0] = words.x, result.words[step][1] = words.y;
            result.words[step][2] = words.z, result.words[step][3] = words.w;
        }
        return result;
    }
};
