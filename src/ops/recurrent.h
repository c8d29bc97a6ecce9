/* The sequential part of an LSTM or GRU, in one direction. See rnn.h for whole layers.
 *
 * With p a step's projected input, and r = h * transpose(weights), each cut into gates of H:
 *
 * LSTM, gates i o f g:  i = sigmoid(p.i + r.i + peephole.i * c)
 *                       f = sigmoid(p.f + r.f + peephole.f * c)
 *                       c = f * c + i * tanh(p.g + r.g)
 *                       h = sigmoid(p.o + r.o + peephole.o * c) * tanh(c)
 * GRU, gates z s n:     z = sigmoid(p.z + r.z), and s likewise
 *                       n = tanh(p.n + s * (r.n + extra))                 if linear_before_reset
 *                       n = tanh(p.n + (s * h) * transpose(weights.n) + extra)        otherwise
 *                       h = (1 - z) * n + z * h
 *
 * A sequence runs over its first `length` steps (clamped to [0, T]), from the last of them if
 * `reverse`. There are always three outputs: every h [T, B, H], with zeros beyond the length; the
 * last h [B, H]; and the last c [B, H], zeros for a GRU. */
#pragma once

#include "graph/op.h"

/* The inputs. Those after the weights are optional: zeros, or for the lengths T. */
enum {
    CV_RECURRENT_PROJECTED, /* [T, B, gates * H], biases included */
    CV_RECURRENT_WEIGHTS,   /* [gates * H, H] */
    CV_RECURRENT_HIDDEN,    /* the first h, [B, H] */
    CV_RECURRENT_CELL,      /* the first c, [B, H] */
    CV_RECURRENT_EXTRA,     /* LSTM: the peepholes i o f, [3 * H]. GRU: [H] */
    CV_RECURRENT_LENGTHS,   /* int32 [B] */
    CV_RECURRENT_INPUTS,
};

typedef enum { CV_LSTM, CV_GRU } cv_cell;

typedef struct {
    cv_cell cell;
    bool reverse;
    bool linear_before_reset;
    double clip; /* bounds each gate's argument to [-clip, clip], unless 0 */
} cv_recurrent_attrs;

extern const cv_op cv_recurrent_op;

static inline int cv_cell_gates(cv_cell cell) {
    return cell == CV_LSTM ? 4 : 3;
}
