// The left operand of a band that starts with a stem: its part of the image.
#pragma once
#include "tensor/band/image_patch.cuh"
#include "tensor/band/shape.cuh"

struct Patch : PatchPlace {
    static constexpr bool IS_STEM = true;
    using PatchPlace::PatchPlace;

    DEVICE void load(const Arguments &args, const Band &band) const {
        ImagePatch<CONFIG.patch_height, CONFIG.patch_width>{(Stored *)source}.fill(args, band.image,
                                                                                   top, left);
    }

    DEVICE Fragments fragments(int round, int k_tile) const {
        return ImagePatch<CONFIG.patch_height, CONFIG.patch_width>{(Stored *)source}.load(
            pixel_in_round(round, 0) - row_in_warp(), k_tile);
    }
};
