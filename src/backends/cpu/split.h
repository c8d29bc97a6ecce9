/* Cuts a stage's work into pieces for the threads. */
#pragma once

#include "backends/cpu/cpu.h"

/* A table of `rows` by `parts` cells. Costs are rough counts of cycles. */
typedef struct {
    int64_t rows, parts;
    double cell_cost;
    double row_cost;  /* paid by each piece that touches a row, such as for reading its input */
    double part_cost; /* paid by each piece that touches a part, such as for reading its weights */
} cv_work;

typedef struct {
    int64_t rows, parts;
    int64_t row_cuts, part_cuts;
} cv_split;

typedef struct {
    int64_t first, end;
} cv_range;

typedef struct {
    cv_range rows, parts;
} cv_piece;

cv_split cv_split_work(const cv_cpu *cpu, cv_work work);
cv_piece cv_split_piece(const cv_split *split, int64_t piece);

static inline int64_t cv_split_count(const cv_split *split) {
    return split->row_cuts * split->part_cuts;
}

static inline int64_t cv_range_size(cv_range range) {
    return range.end - range.first;
}

/* One of `count` nearly equal shares of `range`. */
static inline cv_range cv_range_share(cv_range range, int64_t count, int64_t index) {
    int64_t size = cv_range_size(range) / count, larger = cv_range_size(range) % count;
    int64_t first = range.first + index * size + cv_min(index, larger);
    return (cv_range){first, first + size + (index < larger)};
}

/* Takes from the front of `rows`, which number the rows of successive matrices, those that lie in
 * one matrix. Returns that matrix. */
static inline int64_t cv_take_matrix(cv_range *rows, int64_t matrix_rows, cv_range *taken) {
    int64_t matrix = rows->first / matrix_rows, start = matrix * matrix_rows;
    *taken = (cv_range){rows->first - start, cv_min(rows->end - start, matrix_rows)};
    rows->first = start + taken->end;
    return matrix;
}
