/* A whole LSTM or GRU layer in one direction: a composite of a matrix product and the recurrent
 * primitive. Its tensors keep an axis of size 1 for the direction, so that two directions join.
 *
 * The outputs are every h [T, 1, B, H], the last h [1, B, H] and the last c [1, B, H]. With
 * `batch_first`, B is the first axis of x, of the states and of the outputs. */
#pragma once

#include "ops/recurrent.h"

/* The inputs. Those after the recurrent weights are optional. */
enum {
    CV_RNN_X,         /* [T, B, I] */
    CV_RNN_WEIGHTS,   /* [1, gates * H, I] */
    CV_RNN_RECURRENT, /* [1, gates * H, H] */
    CV_RNN_BIASES,    /* [1, 2 * gates * H]: of the weights, then of the recurrent weights */
    CV_RNN_LENGTHS,   /* [B] */
    CV_RNN_HIDDEN,    /* [1, B, H] */
    CV_RNN_CELL,      /* [1, B, H] */
    CV_RNN_PEEPHOLES, /* [1, 3 * H] */
    CV_RNN_INPUTS,
};

typedef struct {
    cv_recurrent_attrs recurrent;
    bool batch_first;
    int64_t size; /* H, or 0 to take it from the recurrent weights */
} cv_rnn_attrs;

extern const cv_op cv_rnn_op;
