/* Attention with several heads: a composite of two matrix products and a softmax, in the form that
 * exporters spell out, so that the same kernels run it.
 *
 * Queries, keys and values are each [B, heads, length, width] or [B, length, heads * width], and
 * the result has the form of the queries. There may be fewer heads of keys and values, each serving
 * a run of the queries' heads. The optional outputs are all keys and all values, with heads apart,
 * and the scores at one stage. */
#pragma once

#include "graph/op.h"

/* The inputs. Those after the values are optional. */
enum {
    CV_HEADS_QUERIES,
    CV_HEADS_KEYS,
    CV_HEADS_VALUES,
    CV_HEADS_MASK,      /* added to the scores or, if bool, true where a key may be seen */
    CV_HEADS_PAST_KEYS, /* these two come before the new ones */
    CV_HEADS_PAST_VALUES,
    CV_HEADS_LENGTHS, /* [B]: how many keys count. The queries stand at the last of them */
    CV_HEADS_PADDING, /* integers: lengths [B], ends and starts [2 * B], or flags [B, (Q,) K] */
    CV_HEADS_BIASES,  /* of the queries, keys and values, end to end; for inputs of three axes */
    CV_HEADS_INPUTS,
};

typedef enum {
    CV_SCORES_SCALED,
    CV_SCORES_CAPPED,
    CV_SCORES_MASKED,
    CV_SCORES_NORMALISED,
    CV_SCORE_STAGES
} cv_score_stage;

typedef struct {
    int64_t query_heads, key_heads;
    double scale;   /* 0 stands for 1 / sqrt(width) */
    double cap;     /* unless 0, scores are cap * tanh(score / cap) before any mask */
    double padding; /* added to the score of a key that the padding hides */
    bool causal;
    int64_t behind, ahead; /* how far from its own position a query sees; negative for no limit */
    bool lengthens_mask;   /* even a mask for one key hides the keys after it */
    bool zeroes_blind;     /* a query that may see no key gives 0, and not NaN */
    int64_t shown_stage;   /* a cv_score_stage */
} cv_multi_head_attrs;

extern const cv_op cv_multi_head_op;

/* Rotates pairs of channels of each head. Inputs: x in either form above, cosines and sines
 * [B, length, pairs], and optionally positions [B, length], which then pick their rows. */
typedef struct {
    int64_t heads;
    int64_t rotated;  /* how many channels, from the first; 0 for all */
    bool interleaved; /* a pair is two neighbours, and not one from each half */
} cv_rotary_attrs;

extern const cv_op cv_rotary_op;
