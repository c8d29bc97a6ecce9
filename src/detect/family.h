/* How a model of each family takes its images and gives its boxes. */
#pragma once

#include "detect/decoding.h"
#include "formats/format.h"

/* The size of an input that the model leaves open. */
typedef enum {
    CV_FIXED_SIZE,
    CV_TRIMMED_SIZE,      /* the letterbox, less as many strides of its border as can go */
    CV_PROPORTIONAL_SIZE, /* the shorter side is `height`, unless the longer would pass `width` */
} cv_sizing;

typedef struct {
    const char *name;
    convolt_preprocess preprocess;
    cv_sizing sizing;
    int width, height, stride;
    float max_overlap;

    cv_box_decoding_attrs decoding;
    int outputs[3], output_count; /* those of the model that the head reads, in its order */
    size_t class_count;           /* 0 if the model does not declare it */
} cv_family;

/* `name` may be NULL, for what the metadata says. `label_count` is 0 if that names no classes. */
cv_status cv_family_of(const cv_imported *model, const char *name, size_t label_count,
                       cv_family *family);
/* Fails if the `count` best boxes of an input of this size are such as the family never gives. */
cv_status cv_family_check_boxes(const cv_family *family, const float *rows, size_t count, int width,
                                int height);
/* Turns the size of an image into that of the input. */
void cv_family_size(const cv_family *family, int *width, int *height);
