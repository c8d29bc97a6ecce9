/* The composites that make a model into a detector. They lower to the usual primitives, and so run
 * on any device, in the same plan as the model. Input 0 of each is the batch of images, of which
 * only the shape is read. */
#pragma once

#include "graph/op.h"

/* How a model's outputs spell B candidates of C classes. A box is two corners, or a centre and a
 * size; "relative" ones are fractions of the input, and the rest are in its pixels. */
typedef enum {
    CV_HEAD_OBJECTNESS,     /* [N, B, 5 + C]: centred box, objectness, class scores */
    CV_HEAD_GRID,           /* the same, with boxes as offsets from cells and logarithms */
    CV_HEAD_COLUMNS,        /* [N, 4 + C, B]: centred box, class scores */
    CV_HEAD_CHOSEN,         /* [N, B, 6]: corners, score, class */
    CV_HEAD_QUERIES,        /* [N, B, 4 + C]: relative centred box, class scores */
    CV_HEAD_CHOSEN_QUERIES, /* [N, B, 6]: relative centred box, score, class */
    CV_HEAD_SOFTMAX,        /* relative centred boxes [N, B, 4]; logits [N, B, C + 1] */
    CV_HEAD_SIGMOID,        /* relative centred boxes [N, B, 4]; logits [N, B, C] */
    CV_HEAD_LISTS,          /* corners [N, B, 4]; scores [N, B]; classes [N, B] */
} cv_head;

/* Inputs: the images, and the model's outputs in the order above. Outputs: the three inputs of
 * cv_best_boxes_op, with each candidate's best class. */
typedef struct {
    cv_head head;
    int height_axis; /* of the images; the width follows */
    int64_t classes; /* for a YOLO head, where masks or keypoints may follow them; 0 if unknown */
    int64_t masks;   /* the fields that end each of its candidates, and are no classes */
} cv_box_decoding_attrs;

extern const cv_op cv_box_decoding_op;

/* What some models take beside the images: each image's width and height [N, 2], or a mask of ones
 * [N, H, W]. The outputs are what to repeat, and the shape that cv_expand_op is to give it. */
typedef struct {
    bool is_mask;
    int height_axis;
    cv_type type;
    int64_t dims[3]; /* as the model declares them; -1 where open */
} cv_side_input_attrs;

extern const cv_op cv_side_input_op;
