#include "backends/cpu/split.h"

enum { HANDOVER_COST = 3000, PIECE_COST = 400, MAX_ROUNDS = 4 };

/* Spare pieces let a thread that is ahead help one that is behind, which is worth this much. */
#define GAIN_FOR_EACH_ROUND 0.006

static double duration(const cv_work *work, const cv_split *split, int threads) {
    double rows = (double)cv_ceil_div(work->rows, split->row_cuts);
    double parts = (double)cv_ceil_div(work->parts, split->part_cuts);
    double piece = rows * parts * work->cell_cost + rows * work->row_cost + parts * work->part_cost;
    double rounds = (double)cv_ceil_div(cv_split_count(split), threads);
    if (cv_split_count(split) == 1)
        return piece;
    return rounds * (piece + PIECE_COST) * (1 - GAIN_FOR_EACH_ROUND * rounds) + HANDOVER_COST;
}

cv_split cv_split_work(const cv_cpu *cpu, cv_work work) {
    int threads = cv_thread_pool_size(cpu->pool);
    cv_split best = {work.rows, work.parts, 1, 1};
    double shortest = duration(&work, &best, threads);
    for (int64_t pieces = threads; threads > 1 && pieces <= MAX_ROUNDS * threads; pieces *= 2) {
        for (int64_t cuts = 1; cuts <= cv_min(pieces, work.parts); cuts++) {
            cv_split split = {work.rows, work.parts, cv_min(pieces / cuts, work.rows), cuts};
            double time = duration(&work, &split, threads);
            if (time < shortest) {
                shortest = time;
                best = split;
            }
        }
    }
    return best;
}

cv_piece cv_split_piece(const cv_split *split, int64_t piece) {
    return (cv_piece){
        cv_range_share((cv_range){0, split->rows}, split->row_cuts, piece / split->part_cuts),
        cv_range_share((cv_range){0, split->parts}, split->part_cuts, piece % split->part_cuts)};
}
