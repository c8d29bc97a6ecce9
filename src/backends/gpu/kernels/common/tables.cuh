// Tables of 256 bytes. TABLE_POINTERS lists their places among the kernel's pointers. Where there
// is room they are copied to shared memory, at TABLES_AT: an address there needs no arithmetic.
// An index may run on into the tables that were added with its own.
#pragma once

constexpr int TABLE_BYTES = 256;

DEVICE const unsigned char *table_in_memory(const Arguments &args, int table) {
    const int pointers[] = {TABLE_POINTERS};
    return (const unsigned char *)args.pointers[pointers[table]];
}

#ifdef TABLES_AT
DEVICE unsigned char look_up(const Arguments &, int table, unsigned index) {
    return ((const unsigned char *)shared_memory())[TABLES_AT + table * TABLE_BYTES + index];
}

DEVICE void copy_tables(const Arguments &args) {
    static_assert(THREADS * 8 >= TABLE_BYTES);
    uint2 *copies = (uint2 *)(shared_memory() + TABLES_AT);
#pragma unroll
    for (int table = 0; table < TABLE_COUNT; table++)
        if (threadIdx.x < TABLE_BYTES / 8)
            copies[table * TABLE_BYTES / 8 + threadIdx.x] =
                ((const uint2 *)table_in_memory(args, table))[threadIdx.x];
    __syncthreads();
}

// Every thread of every kernel begins with this.
#define start_dependents() (start_dependents(), copy_tables(args))
#else
DEVICE unsigned char look_up(const Arguments &args, int table, unsigned index) {
    return load_constant(table_in_memory(args, table) + index);
}
#endif
