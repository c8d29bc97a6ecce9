/* What sessions and detectors both need of images.c. */
#pragma once

#include "core.h"

typedef struct {
    convolt_image *items; /* for PyMem_Free, also after a failure */
    size_t count;
} image_list;

/* A converter for "O&", from the tuple of Preprocess._fields to a convolt_preprocess. */
int parse_preprocess(PyObject *fields, void *result);
/* `items` is a tuple of what as_images returns, and the job has a loan for each. */
bool borrow_images(job *job, PyObject *items, const char *name, image_list *list);
