/* Running sums. Those of floats are kept in double, since they have no tree to keep them accurate,
 * and those of integers are unsigned, so that they wrap. */
#include "backends/cpu/kernels/entries.h"

enum { COLUMNS_TOGETHER = 512 };

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types
#define DEFINE_SUMS(type, total)                                                                   \
    INLINE void add_up_##type(cv_running_sums work, int64_t first, int64_t columns) {              \
        total sums[COLUMNS_TOGETHER];                                                              \
        memset(sums, 0, (size_t)columns * sizeof(total));                                          \
        const type *from = (const type *)work.input + first;                                       \
        type *to = (type *)work.result + first;                                                    \
        for (int64_t row = 0; row < work.rows;                                                     \
             row++, from += work.input_pitch, to += work.result_pitch) {                           \
            VECTORIZE                                                                              \
            for (int64_t i = 0; i < columns; i++) {                                                \
                total before = sums[i];                                                            \
                sums[i] += from[i];                                                                \
                to[i] = (type)(work.exclusive ? before : sums[i]);                                 \
            }                                                                                      \
        }                                                                                          \
    }
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_SUMS(float, double)
DEFINE_SUMS(uint32_t, uint32_t)
DEFINE_SUMS(uint64_t, uint64_t)

INLINE void add_up(const cv_running_sums *sums, int64_t first, int64_t columns) {
    if (sums->storage == CV_FLOAT32)
        add_up_float(*sums, first, columns);
    else if (sums->storage == CV_INT32)
        add_up_uint32_t(*sums, first, columns);
    else
        add_up_uint64_t(*sums, first, columns);
}

/* A test of `exclusive` within the loops would keep them from becoming vectors. */
INLINE void add_up_all(cv_running_sums sums, bool exclusive) {
    sums.exclusive = exclusive;
    if (sums.columns == 1)
        add_up(&sums, 0, 1);
    else
        for (int64_t i = 0; i < sums.columns; i += COLUMNS_TOGETHER)
            add_up(&sums, i, cv_min(COLUMNS_TOGETHER, sums.columns - i));
}

void KERNEL(accumulate)(const cv_running_sums *sums) {
    if (sums->exclusive)
        add_up_all(*sums, true);
    else
        add_up_all(*sums, false);
}
