// What a kernel compiled for the host and the emulated machine know of each other.
#pragma once

struct Index3 {
    unsigned x, y, z;
};

enum class Operand { F16, TF32, U8, E4M3 }; // U8 meets signed bytes, and has int sums

struct Machine {
    Index3 thread, block, block_size, grid_size;
    char *dynamic_shared;

    void (*fault)(const char *what, const char *file, int line);
    void (*sync_threads)();
    void (*sync_warp)();
    void (*wait_for_inputs)();
    float (*half_to_float)(unsigned short bits);
    unsigned short (*float_to_half)(float value);

    unsigned (*shuffle)(unsigned value, int source_lane);
    void (*copy_async)(void *shared, const void *global, int bytes, int bytes_read);
    void (*end_copy_group)();
    void (*wait_for_copies)(int pending);
    void (*load_matrices)(unsigned *words, const void *shared_row, bool transposed);
    void (*mma)(Operand type, void *sums, const unsigned *a, unsigned b0, unsigned b1);

    void (*init_barrier)(void *barrier, int arrivals);
    void (*arrive)(void *barrier, int expected_bytes);
    void (*wait_for_phase)(void *barrier, int parity);
    void (*copy_bulk)(void *shared, const void *global, int bytes, void *barrier);
    void (*send_to_block)(int rank, void *shared, const void *values, int bytes, void *barrier);
    void (*arrive_in_block)(int rank, void *barrier);
    void (*cluster_arrive)();
    void (*cluster_wait)();
    void (*wgmma)(Operand type, int columns, void *sums, const unsigned *a, const void *b);
    void (*end_product_group)();
    void (*wait_for_products)(int pending);
};

// A compiled kernel exports one of these, as `kernel_image`.
struct KernelImage {
    Machine **machine;
    void (*run)(const void *arguments);
    unsigned long argument_bytes, map_bytes; // `run` takes the one after the other
    int max_threads, cluster_blocks;
    char *static_shared, *static_shared_end;
};
