// Has the copy engine (TMA) bring a warp's input to shared memory, a few M-tiles ahead. This
// is for layers that do little with each byte, which registers cannot keep enough loads in flight
// for.
//
// The convolution keeps the image's size, so 16 consecutive outputs read one strip of consecutive
// pixels for each row of taps. Each warp has its own slots and barriers, and waits for no other.
#pragma once
#include "tensor/pixel.cuh"

// For input that goes straight to registers.
struct DirectInput {
    template <class Pixels>
    DEVICE void acquire(Pixels &) const {}
    DEVICE void release(const Arguments &) {}
};

#if HAS_BULK_COPY
#include "intrinsics/bulk_copy.cuh"

template <int SLOTS>
struct StagedInput {
    static constexpr int ROWS_IN_TILE = 64 * CONFIG.warpgroups;
    static constexpr int PITCH_BYTES = GATHER.staged_pitch * sizeof(Stored);
    static constexpr int PIXEL_BYTES = (GATHER.channels * sizeof(Stored) + 15) / 16 * 16;
    static constexpr int STRIP_BYTES = GATHER.strip_pixels * PITCH_BYTES;
    static constexpr int WARP_BYTES = SLOTS * CONV_KERNEL_HEIGHT * STRIP_BYTES;
    Barrier *filled;
    char *slots;
    Index next_row, row_stride; // of the warp's next copy, and between its tiles
    unsigned used = 0;

    // `shared` starts with 128 bytes for each warpgroup's barriers.
    DEVICE StagedInput(const Arguments &args, char *shared, Index first_tile, Index tile_stride)
        : filled((Barrier *)shared + threadIdx.x / 32 * 4),
          slots(shared + 2 * ROWS_IN_TILE + threadIdx.x / 32 * WARP_BYTES),
          next_row(first_tile * ROWS_IN_TILE + (int)threadIdx.x / 32 * 16),
          row_stride(tile_stride * ROWS_IN_TILE) {
        wait_for_inputs();
        if (threadIdx.x % 32 < SLOTS) {
            init_barrier(filled + threadIdx.x % 32, CONV_KERNEL_HEIGHT);
            publish_barriers();
        }
#pragma unroll
        for (int slot = 0; slot < SLOTS; slot++)
            fill(args, slot);
    }

    // Pixels beyond either end of the tensor are left out: only masked taps would read them.
    DEVICE void fill(const Arguments &args, int slot) {
        __syncwarp();
        if (int strip = threadIdx.x % 32; strip < CONV_KERNEL_HEIGHT) {
            Index start = next_row +
                          (strip * CONV_DILATION_HEIGHT - CONV_PAD_HEIGHT) * CONV_IN_WIDTH -
                          CONV_PAD_WIDTH;
            Index first = fn_max(start, (Index)0),
                  end = fn_min(start + GATHER.strip_pixels, CONV_ROWS);
            bool exists = is_within(next_row, CONV_ROWS) && first < end;
            int bytes = exists ? (int)(end - first - 1) * PITCH_BYTES + PIXEL_BYTES : 0;
            arrive_expecting(filled + slot, bytes);
            if (exists)
                copy_bulk(slots + (slot * CONV_KERNEL_HEIGHT + strip) * STRIP_BYTES +
                              (int)(first - start) * PITCH_BYTES,
                          INPUT + first * GATHER.staged_pitch, bytes, filled + slot);
        }
        next_row += row_stride;
    }

    // Waits for the next tile, and points the thread's pixels at it.
    DEVICE void acquire(Pixel (&pixels)[1][2]) const {
        const char *slot = slots + used % SLOTS * CONV_KERNEL_HEIGHT * STRIP_BYTES;
#pragma unroll
        for (int row = 0; row < 2; row++)
            pixels[0][row].corner =
                (const Stored *)(slot + (row * 8 + row_in_warp()) * PITCH_BYTES) +
                Pixel::lane_offset();
        wait_for_phase(filled + used % SLOTS, used / SLOTS % 2);
    }

    DEVICE void release(const Arguments &args) {
        fill(args, used++ % SLOTS);
    }
};
#endif

DEVICE auto stage_input(const Arguments &args, char *shared, Index first_tile, Index tile_stride) {
#if HAS_BULK_COPY
    if constexpr (GATHER.staged_tiles > 0)
        return StagedInput<GATHER.staged_tiles>(args, shared + GATHER.staged_at, first_tile,
                                                tile_stride);
    else
#endif
        return DirectInput();
}
