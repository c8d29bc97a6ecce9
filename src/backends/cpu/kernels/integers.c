/* Expressions of integers, in lanes of each width, and indices. */
#include "backends/cpu/kernels/entries.h"
#include "ops/elementwise.h"

enum { FEW_COLUMNS = 8 }; /* fewer are taken one at a time */

INLINE int64_t truncated(float x) {
    int64_t whole = (int64_t)(fabsf(x) < 0x1p63F ? x : 0);
    return x >= 0x1p63F ? INT64_MAX : x <= -0x1p63F ? INT64_MIN : whole;
}

INLINE bool gives_truth(cv_function function) {
    return function == CV_FN_NOT || function == CV_FN_EQUAL || function == CV_FN_LESS ||
           function == CV_FN_LESS_EQUAL || function == CV_FN_AND || function == CV_FN_OR ||
           function == CV_FN_XOR;
}

#define IS_TRUE(x) ((x) != 0)

#define LANE uint8_t
#define UNSIGNED_LANE uint8_t
#define LANE_TYPE CV_UINT8
#define IN_LANES(name) name##_8
#include "backends/cpu/kernels/integer_lanes.h"

#define LANE int32_t
#define UNSIGNED_LANE uint32_t
#define LANE_TYPE CV_INT32
#define IN_LANES(name) name##_32
#include "backends/cpu/kernels/integer_lanes.h"

#define LANE int64_t
#define UNSIGNED_LANE uint64_t
#define LANE_TYPE CV_INT64
#define IN_LANES(name) name##_64
#include "backends/cpu/kernels/integer_lanes.h"

void KERNEL(evaluate_integers)(const cv_expression *expression, cv_type lanes,
                               const cv_block *inputs, const cv_integer_area *result,
                               void *scratch) {
    if (lanes == CV_UINT8)
        evaluate_8(expression, inputs, result, scratch);
    else if (lanes == CV_INT32)
        evaluate_32(expression, inputs, result, scratch);
    else
        evaluate_64(expression, inputs, result, scratch);
}

INLINE bool resolve(const int64_t *indices, int64_t count, int64_t size, int64_t stride,
                    const int64_t *bases, int64_t *offsets) {
    int64_t outside = 0;
#pragma omp simd reduction(| : outside)
    for (int64_t i = 0; i < count; i++) {
        int64_t index = indices[i] + (indices[i] < 0 ? size : 0);
        outside |= (index < 0) | (index >= size);
        offsets[i] =
            (int64_t)((uint64_t)index * (uint64_t)stride + (uint64_t)(bases ? bases[i] : 0));
    }
    return !outside;
}

bool KERNEL(resolve)(const cv_block *indices, int64_t count, int64_t size, int64_t stride,
                     const int64_t *bases, int64_t *offsets) {
    const int64_t *given = load_piece_64(*indices, 1, count, offsets);
    return bases ? resolve(given, count, size, stride, bases, offsets)
                 : resolve(given, count, size, stride, NULL, offsets);
}

void KERNEL(bound)(const int64_t *offsets, int64_t count, int64_t *first, int64_t *end) {
    int64_t least = INT64_MAX, most = -1;
#pragma omp simd reduction(min : least) reduction(max : most)
    for (int64_t i = 0; i < count; i++) {
        least = cv_min(least, offsets[i]);
        most = cv_max(most, offsets[i]);
    }
    *first = least, *end = most + 1;
}
