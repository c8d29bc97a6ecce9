// Has the copy engine (TMA) bring a warp's input to shared memory, STAGED_DEPTH tiles ahead. This
// is for layers that do little with each byte, which registers cannot keep enough loads in flight
// for.
//
// The convolution keeps the image's size, so 16 consecutive outputs read one strip of consecutive
// pixels for each row of taps. Each warp has its own slots and barriers, and waits for no other.
#pragma once
#include "intrinsics/bulk_copy.cuh"
#include "tensor/pixel.cuh"

struct StagedInput {
    static constexpr int PITCH_BYTES = STAGED_PITCH * sizeof(Stored);
    static constexpr int PIXEL_BYTES = (CONV_CHANNELS * sizeof(Stored) + 15) / 16 * 16;
    static constexpr int STRIP_BYTES = STRIP_PIXELS * PITCH_BYTES;
    static constexpr int WARP_BYTES = STAGED_DEPTH * CONV_KERNEL_HEIGHT * STRIP_BYTES;
    Barrier *filled;
    char *slots;
    Index next_row, row_stride; // of the warp's next copy, and between its tiles
    unsigned used = 0;

    // `shared` starts with 128 bytes for each warpgroup's barriers. Call after wait_for_inputs.
    DEVICE StagedInput(const Arguments &args, char *shared, Index first_tile, Index tile_stride)
        : filled((Barrier *)shared + threadIdx.x / 32 * 4),
          slots(shared + THREADS + threadIdx.x / 32 * WARP_BYTES),
          next_row(first_tile * (THREADS / 2) + (int)threadIdx.x / 32 * 16),
          row_stride(tile_stride * (THREADS / 2)) {
        if (threadIdx.x % 32 < STAGED_DEPTH) {
            init_barrier(filled + threadIdx.x % 32, CONV_KERNEL_HEIGHT);
            publish_barriers();
        }
#pragma unroll
        for (int slot = 0; slot < STAGED_DEPTH; slot++)
            fill(args, slot);
    }

    // Pixels beyond either end of the tensor are left out: only masked taps would read them.
    DEVICE void fill(const Arguments &args, int slot) {
        __syncwarp();
        if (int strip = threadIdx.x % 32; strip < CONV_KERNEL_HEIGHT) {
            Index start = next_row +
                          (strip * CONV_DILATION_HEIGHT - CONV_PAD_HEIGHT) * CONV_IN_WIDTH -
                          CONV_PAD_WIDTH;
            Index first = fn_max(start, (Index)0), end = fn_min(start + STRIP_PIXELS, CONV_ROWS);
            bool exists = next_row < CONV_ROWS && first < end;
            int bytes = exists ? (int)(end - first - 1) * PITCH_BYTES + PIXEL_BYTES : 0;
            arrive_expecting(filled + slot, bytes);
            if (exists)
                copy_bulk(slots + (slot * CONV_KERNEL_HEIGHT + strip) * STRIP_BYTES +
                              (int)(first - start) * PITCH_BYTES,
                          INPUT + first * STAGED_PITCH, bytes, filled + slot);
        }
        next_row += row_stride;
    }

    // Waits for the next tile, and points the thread's pixels at it.
    DEVICE void acquire(Pixel (&pixels)[1][2]) const {
        const char *slot = slots + used % STAGED_DEPTH * CONV_KERNEL_HEIGHT * STRIP_BYTES;
#pragma unroll
        for (int row = 0; row < 2; row++)
            pixels[0][row].corner =
                (const Stored *)(slot + (row * 8 + row_in_warp()) * PITCH_BYTES) +
                Pixel::lane_offset();
        wait_for_phase(filled + used % STAGED_DEPTH, used / STAGED_DEPTH % 2);
    }

    DEVICE void release(const Arguments &args) {
        fill(args, used++ % STAGED_DEPTH);
    }
};
