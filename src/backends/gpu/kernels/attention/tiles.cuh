// Brings rows of queries, keys or values through registers, from any layout and storage.
#pragma once

// Lanes past the last channel become zero.
template <class Operand, int Channels, class Loaded>
DEVICE Vector<Operand, 8> padded(const Loaded &loaded, int channel) {
    if constexpr (Channels % 8 == 0 && sizeof(Loaded) == 16 && sizeof(Operand) == 2) {
        return channel < Channels ? loaded : Loaded{};
    } else {
        float values[8];
#pragma unroll
        for (int lane = 0; lane < 8; lane++)
            values[lane] = channel + lane < Channels ? loaded[lane] : 0;
        return Vector<Operand, 8>::from(values);
    }
}

// Past the last row or channel this reads the last again, so that no load needs a test.
template <class Tensor, int Channels>
DEVICE auto load_vector(const Arguments &args, Index offset, int channel) {
    return Tensor::load_at(args, offset, fn_min(channel, (Channels - 1) / 8 * 8));
}

// Rows of a matrix on their way to shared memory, padded with zeros to Vectors in each.
template <class Tensor, int Channels, int Rows, int Vectors, int Threads>
struct PendingTile {
    static constexpr int COUNT = (Rows * Vectors + Threads - 1) / Threads;
    Index start, step, matrix_rows;
    typename Tensor::Loaded loaded[COUNT];

    template <class Visit>
    static DEVICE void for_each_vector(Visit visit) {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            unsigned at = i * Threads + threadIdx.x % Threads;
            if (at < Rows * Vectors)
                visit(i, (int)(at / Vectors), (int)(at % Vectors * 8));
        }
    }

    DEVICE void fetch(const Arguments &args, Index first_row) {
        for_each_vector([&](int i, int row, int channel) {
            Index offset = start + fn_min(first_row + row, matrix_rows - 1) * step;
            loaded[i] = load_vector<Tensor, Channels>(args, offset, channel);
        });
    }

    // Rows from `count` on become zero.
    template <class Operand>
    DEVICE void put(Operand *shared, int pitch, Index count) const {
        constexpr int RUN = 16 / sizeof(Operand);
        for_each_vector([&](int i, int row, int channel) {
            auto vector =
                row < count ? padded<Operand, Channels>(loaded[i], channel) : Vector<Operand, 8>{};
#pragma unroll
            for (int lane = 0; lane < 8; lane += RUN)
                store_run<RUN>(vector, lane, shared + row * pitch + channel + lane);
        });
    }
};
