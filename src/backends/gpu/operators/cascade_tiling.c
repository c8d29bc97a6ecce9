#include <math.h>

#include "backends/gpu/operators/cascade.h"
#include "backends/gpu/operators/tuning.h"
#include "base/numbers.h"

enum { CHUNK = 64, L1_BYTES = 64 << 10 /* left for loads in flight */ };

static int count_registers(const cv_cascade *c, int ahead) {
    int64_t held = cv_round_up(c->middle.geometry.in_channels, 32) / 4;
    int64_t head =
        c->head == CV_HEAD_CONVOLVES ? 2 * held + 16 * (int64_t)(1 + ahead) + 12 : held + 32;
    bool has_operands = !cv_has_only_channel_operands(c->middle.node, c->middle.axis);
    int64_t body =
        held + 48 + (has_operands ? 16 : 0) + (c->has_tail ? c->tail.packed_columns / 2 : 0);
    return (int)cv_max(head, body) + (c->head == CV_HEAD_CONVOLVES ? 32 : 16);
}

int cv_cascade_constant_bytes(const cv_cascade *c, const cv_cascade_tiling *t, int stage) {
    if (stage == 0)
        return cv_constant_bytes(c->first, c->middle.geometry.in_channels);
    if (stage == 1)
        return cv_constant_bytes(c->middle.node, (int64_t)t->chunks * CHUNK);
    return c->has_tail ? cv_constant_bytes(c->tail.node, c->tail.packed_columns) : 0;
}

/* In clock cycles, as for a product by itself. */
static double estimate(const cv_gpu_info *gpu, const cv_cascade *c, const cv_cascade_tiling *t) {
    double head_lines = c->head == CV_HEAD_CONVOLVES ? (double)c->conv.lines : 0;
    double head = head_lines * fmax(2.0 * (double)c->conv.packed_columns, 180);
    double held = (double)c->middle.geometry.in_channels;
    double tensor = 2 * (held + (c->has_tail ? (double)c->tail.packed_columns : 0));
    double finish = 32.0 * (3 + c->middle.node->epilogue.count);
    double from_l2 = t->stages < t->steps ? (double)t->steps * t->slot_bytes / 36 : 0;
    double busy =
        fmax(t->warpgroups * (head + 2 * held + t->chunks * fmax(tensor, finish)), from_l2);
    double alone = 1500 + (c->head == CV_HEAD_STANDARDIZES ? 25 : 4) * held + head +
                   110 * t->steps + t->chunks * (tensor + 1.5 * finish + 200);
    int64_t rounds = cv_ceil_div(t->row_tiles, t->row_blocks);
    int64_t blocks = cv_ceil_div(t->row_blocks * t->chunk_groups, gpu->multiprocessors);
    return (double)rounds *
           hypot((double)blocks * busy, (double)cv_ceil_div(blocks, t->blocks_per_sm) * alone);
}

void cv_fit_cascade_rows(const cv_gpu_info *gpu, const cv_cascade *c, cv_cascade_tiling *t) {
    int64_t resident = (int64_t)gpu->multiprocessors * t->blocks_per_sm / t->chunk_groups;
    t->row_tiles = cv_ceil_div(c->middle.rows, 64 * (int64_t)t->warpgroups);
    t->row_blocks = cv_min(t->row_tiles, cv_max(resident, 1));
}

static void complete(const cv_gpu_info *gpu, const cv_cascade *c, cv_cascade_tiling *t) {
    int64_t all_chunks = cv_max(1, cv_ceil_div(c->middle.packed_columns, CHUNK));
    int64_t slot_columns = cv_max(cv_max(c->conv.packed_columns, c->middle.lines * CHUNK),
                                  c->has_tail ? c->tail.packed_columns : 0);
    int registers = (int)cv_min(248, 512 / (t->warpgroups * t->blocks_per_sm) / 8 * 8);
    if (c->has_tail || c->head == CV_HEAD_CONVOLVES || t->chunks < 1 || t->chunks > all_chunks)
        t->chunks = (int)all_chunks;
    t->cycles = INFINITY;
    t->slot_bytes = (int)cv_max(slot_columns, CHUNK) * CV_LINE_BYTES;
    t->steps = (int)c->conv.lines + t->chunks * (1 + c->has_tail);
    int room = cv_shared_bytes_each(gpu, t->blocks_per_sm) - CV_CASCADE_BARRIER_BYTES;
    for (int stage = 0; stage < 3; stage++)
        room -= cv_cascade_constant_bytes(c, t, stage);
    t->chunk_groups = all_chunks / t->chunks;
    cv_fit_cascade_rows(gpu, c, t);
    int staged = c->head == CV_HEAD_CONVOLVES ? cv_staged_bytes(gpu, &c->conv) : 0;
    if (staged > 0 && t->row_blocks < t->row_tiles &&
        (staged + 128) * t->warpgroups + 4 * t->slot_bytes <= room)
        t->staged_bytes = (staged + 128) * t->warpgroups;
    room -= t->staged_bytes;
    t->prefetches = t->row_tiles * t->warpgroups >= gpu->multiprocessors;
    t->fetches_ahead = count_registers(c, 1) + 16 <= registers;
    t->stages = (int)cv_min(t->steps, room / t->slot_bytes);
    if (t->stages < t->steps)
        t->stages = (int)cv_min(
            t->stages, cv_max(4, cv_min(6, (room - L1_BYTES / t->blocks_per_sm) / t->slot_bytes)));
    if (all_chunks % t->chunks != 0 || t->stages < cv_min(t->steps, 3) ||
        count_registers(c, 1) > registers)
        return;
    for (t->ahead = (int)cv_min(cv_max(c->conv.lines, 1), t->prefetches ? 1 : 3); t->ahead > 1;
         t->ahead--)
        if (count_registers(c, t->ahead) <= registers)
            break;
    t->cycles = estimate(gpu, c, t);
}

cv_cascade_tiling cv_choose_cascade_tiling(const cv_gpu_info *gpu, const cv_cascade *c) {
    cv_cascade_tiling best = {0};
    if (cv_tuning_override("cascade",
                           (int *[]){&best.warpgroups, &best.blocks_per_sm, &best.chunks}, 3)) {
        complete(gpu, c, &best);
        if (isfinite(best.cycles))
            return best;
    }
    best.cycles = INFINITY;
    for (int chunks = 0; chunks <= (c->has_tail || c->head == CV_HEAD_CONVOLVES ? 0 : 12);
         chunks++) {
        for (int shape = 0; shape < 4 * 4; shape++) {
            cv_cascade_tiling t = {1 + shape % 4, 4 - shape / 4, .chunks = chunks};
            complete(gpu, c, &t);
            if (t.cycles < best.cycles)
                best = t;
        }
    }
    return best;
}
