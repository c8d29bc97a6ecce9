/* Running sums. Those of floats are kept in double, since they have no tree to keep them accurate,
 * and those of integers are unsigned, so that they wrap. */
#include "backends/cpu/kernels/entries.h"

enum { COLUMNS_TOGETHER = 512, FEW_VECTORS = 2 };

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

#if LANES == 4
#define HALF_OF_LANES(f, n) f(n), f((n) + 1)
#elif LANES == 8
#define HALF_OF_LANES(f, n) f(n), f((n) + 1), f((n) + 2), f((n) + 3)
#else
#define HALF_OF_LANES(f, n)                                                                        \
    f(n), f((n) + 1), f((n) + 2), f((n) + 3), f((n) + 4), f((n) + 5), f((n) + 6), f((n) + 7)
#endif

typedef double doubles __attribute__((vector_size(sizeof(vec))));

/* Returns the sums after adding x, or those before. GCC widens a list of lanes in one instruction,
 * and a whole vector in several. */
INLINE vec add_to_sums(vec x, bool exclusive, doubles *sums) {
    typedef float half __attribute__((vector_size(sizeof(vec) / 2)));
    half halves[] = {__builtin_shufflevector(x, x, HALF_OF_LANES(, 0)),
                     __builtin_shufflevector(x, x, HALF_OF_LANES(, LANES / 2))};
    UNROLL
    for (int i = 0; i < 2; i++) {
        doubles before = sums[i];
#define WIDENED(lane) halves[i][lane]
        sums[i] += (doubles){HALF_OF_LANES(WIDENED, 0)};
        halves[i] = __builtin_convertvector(exclusive ? before : sums[i], half);
    }
    return __builtin_shufflevector(halves[0], halves[1], EACH_LANE(SWAPPED_LANE, 0));
}

/* A few vectors of columns, whose sums stay in registers. */
INLINE void add_up_few(cv_running_sums work, int64_t first, int vectors) {
    doubles sums[FEW_VECTORS][2] = {0};
    const float *from = (const float *)work.input + first;
    float *to = (float *)work.result + first;
    part tail = part_of(work.columns - first - (vectors - 1) * LANES);
    for (int64_t row = 0; row < work.rows;
         row++, from += work.input_pitch, to += work.result_pitch) {
        UNROLL
        for (int i = 0; i < vectors; i++) {
            part lanes = i + 1 < vectors ? part_of(LANES) : tail;
            store_part(to + i * LANES,
                       add_to_sums(load_part(from + i * LANES, lanes), work.exclusive, sums[i]),
                       lanes);
        }
    }
}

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
    if (sums.columns == 1) {
        add_up(&sums, 0, 1);
        return;
    }
    bool floats = sums.storage == CV_FLOAT32;
    if (floats && sums.columns > LANES && sums.columns <= FEW_VECTORS * LANES) {
        add_up_few(sums, 0, FEW_VECTORS);
        return;
    }
    int64_t whole = floats ? sums.columns / LANES * LANES : sums.columns;
    for (int64_t i = 0; i < whole; i += COLUMNS_TOGETHER)
        add_up(&sums, i, cv_min(COLUMNS_TOGETHER, whole - i));
    if (whole < sums.columns)
        add_up_few(sums, whole, 1);
}

void KERNEL(accumulate)(const cv_running_sums *sums) {
    if (sums->exclusive)
        add_up_all(*sums, true);
    else
        add_up_all(*sums, false);
}
