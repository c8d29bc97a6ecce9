/* Between float32 and the other types that values are stored in. Nothing here branches on a value,
 * so that the loops become vectors. */
#include "backends/cpu/kernels/entries.h"

enum { EXPONENT_SHIFT = (127 - 15) << 23, DROPPED_BITS = 13 }; /* from float32 to float16 */

typedef union {
    float real;
    uint32_t word;
} float_bits;

INLINE uint32_t bits_of(float x) {
    return (float_bits){.real = x}.word;
}

INLINE float float_of(uint32_t word) {
    return (float_bits){.word = word}.real;
}

INLINE float from_half(uint32_t half) {
    uint32_t size = half & 0x7fff;
    uint32_t normal = (size << DROPPED_BITS) + (size < 0x7c00 ? 1U : 2U) * EXPONENT_SHIFT;
    uint32_t word = size < 0x400 ? bits_of((float)(int32_t)size * 0x1p-24F) : normal;
    return float_of(word | (half & 0x8000) << 16);
}

INLINE float from_bfloat(uint32_t bfloat) {
    return float_of(bfloat << 16);
}

INLINE float from_truth(int32_t byte) {
    return (float)(byte != 0);
}

static void widen_row(cv_block from, int64_t count, float *to) {
    int64_t stride = from.column_stride;
    switch (from.storage) {
    case CV_FLOAT16: CONVERT_ROW(uint16_t, from.data, stride, count, to, from_half); break;
    case CV_BFLOAT16: CONVERT_ROW(uint16_t, from.data, stride, count, to, from_bfloat); break;
    case CV_FLOAT8: CONVERT_ROW(uint8_t, from.data, stride, count, to, cv_float8_to_float); break;
    case CV_FLOAT64: CONVERT_ROW(double, from.data, stride, count, to, (float)); break;
    case CV_INT64: CONVERT_ROW(int64_t, from.data, stride, count, to, (float)); break;
    case CV_INT32: CONVERT_ROW(int32_t, from.data, stride, count, to, (float)); break;
    case CV_UINT64: CONVERT_ROW(uint64_t, from.data, stride, count, to, (float)); break;
    case CV_UINT32: CONVERT_ROW(uint32_t, from.data, stride, count, to, (float)); break;
    case CV_INT16: CONVERT_ROW(int16_t, from.data, stride, count, to, (float)); break;
    case CV_UINT16: CONVERT_ROW(uint16_t, from.data, stride, count, to, (float)); break;
    case CV_INT4:
    case CV_INT8: CONVERT_ROW(int8_t, from.data, stride, count, to, (float)); break;
    case CV_UINT4:
    case CV_UINT8: CONVERT_ROW(uint8_t, from.data, stride, count, to, (float)); break;
    default: CONVERT_ROW(uint8_t, from.data, stride, count, to, from_truth);
    }
}

void KERNEL(widen)(const cv_block *source, const cv_area *result) {
    if (result->pitch == result->columns && is_gapless(source, result->columns))
        widen_row(*source, result->rows * result->columns, result->data);
    else
        for (int64_t row = 0; row < result->rows; row++)
            widen_row(block_from(*source, row, 0), result->columns,
                      result->data + row * result->pitch);
}

#ifdef HAS_HALVES
static void narrow_to_halves(const float *from, int64_t count, uint16_t *to) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        store_halves(to + i, load(from + i));
    if (i == count)
        return;
    uint16_t rest[LANES];
    store_halves(rest, load_part(from + i, part_of(count - i)));
    memcpy(to + i, rest, (size_t)(count - i) * sizeof *to);
}
#else
/* Adding 0.5 leaves a subnormal's bits, rounded, at the end of the sum. */
INLINE uint16_t to_half(float x) {
    uint32_t size = bits_of(x) & INT32_MAX;
    uint32_t normal = (size - EXPONENT_SHIFT + 0xfff + (size >> DROPPED_BITS & 1)) >> DROPPED_BITS;
    uint32_t subnormal = bits_of(float_of(size) + 0.5F) - bits_of(0.5F);
    uint32_t half = size < bits_of(0x1p-14F) ? subnormal : normal;
    half = size < bits_of(65520) ? half : 0x7c00;
    return (uint16_t)(size > bits_of(INFINITY) ? 0x7e00 : half | (bits_of(x) >> 16 & 0x8000));
}

static void narrow_to_halves(const float *from, int64_t count, uint16_t *to) {
    CONVERT_ROW(float, from, 1, count, to, to_half);
}
#endif

void KERNEL(store_as)(cv_type storage, const float *from, int64_t count, void *to) {
    if (storage == CV_FLOAT16)
        narrow_to_halves(from, count, to);
    else if (storage == CV_INT16 || storage == CV_UINT16)
        CONVERT_ROW(float, from, 1, count, (uint16_t *)to, (uint16_t)(int32_t));
    else
        CONVERT_ROW(float, from, 1, count, (uint8_t *)to, (uint8_t)(int32_t));
}
