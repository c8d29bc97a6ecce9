// What the stand-in driver leaves in an encoded tensor map, for the twins of the copies.
#pragma once

struct alignas(64) TensorMap {
    const char *address;
    unsigned long long strides[5];
    unsigned sizes[5];
    unsigned short box[5];
    short first[3], last[3];
    unsigned char steps[5], rank, swizzle_bytes, has_windows;
};
static_assert(sizeof(TensorMap) == 128);
