/* A model of another family may have outputs of the right shapes. Its numbers then give it away. */
#include <math.h>

#include "detect/family.h"
#include "ops/best_boxes.h"
#include "ops/checks.h"

#define WRONG_FAMILY "the model does not seem to be of the family %s: "

/* Each leaves ample room for rounding. A relative centre and size are both from 0 to 1. Offsets and
 * fractions that are taken for pixels all fall in the corner. */
#define MOST_SCORE 1.5f
#define MOST_OVERHANG 0.6f
#define CORNER_PIXELS 5.0f

/* DETR's last class is "no object", of which it is surer than a sigmoid model is of anything. */
static bool shows_no_object(const cv_family *family, const float *rows, size_t count) {
    enum { MOST_SURE_BOXES = 10 };
    size_t sure = 0;
    for (const float *row = rows; row < rows + count * CV_BOX_FIELDS; row += CV_BOX_FIELDS)
        sure += row[CV_BOX_SCORE] > 0.999f && row[CV_BOX_CLASS] + 1 == (float)family->class_count;
    return family->decoding.head == CV_HEAD_SIGMOID && family->class_count > 1 &&
           sure > MOST_SURE_BOXES;
}

cv_status cv_family_check_boxes(const cv_family *family, const float *rows, size_t count, int width,
                                int height) {
    cv_head head = family->decoding.head;
    bool is_relative = head == CV_HEAD_QUERIES || head == CV_HEAD_CHOSEN_QUERIES ||
                       head == CV_HEAD_SOFTMAX || head == CV_HEAD_SIGMOID;
    if (count == 0)
        return CONVOLT_OK;
    CV_REQUIRE(rows[CV_BOX_SCORE] <= MOST_SCORE, WRONG_FAMILY "it gives a score of %g",
               family->name, rows[CV_BOX_SCORE]);
    CV_REQUIRE(!shows_no_object(family, rows, count),
               WRONG_FAMILY "its last class stands for no object, as detr's does", family->name);
    bool all_in_corner = !is_relative && head != CV_HEAD_COLUMNS; /* only YOLOv8 has columns */
    for (const float *row = rows; row < rows + count * CV_BOX_FIELDS; row += CV_BOX_FIELDS)
        for (int side = 0; side < 4; side++) {
            float share = row[side] / (float)(side % 2 ? height : width);
            CV_REQUIRE(!is_relative || !(fabsf(share - 0.5f) > 0.5f + MOST_OVERHANG),
                       WRONG_FAMILY "its boxes are not fractions of the image", family->name);
            all_in_corner &= fabsf(row[side]) < CORNER_PIXELS;
        }
    CV_REQUIRE(!all_in_corner, WRONG_FAMILY "its boxes are not in pixels", family->name);
    return CONVOLT_OK;
}
