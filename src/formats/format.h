/* What an importer makes of a file. Opset and format quirks end here. */
#pragma once

#include "graph/graph.h"

typedef struct {
    const uint8_t *bytes;
    size_t size;
    const char *path; /* for finding external weights; NULL if the model came from memory */
} cv_model_source;

/* Nothing in it refers to the source's bytes. */
typedef struct {
    cv_region strings; /* every name, and the arrays of `info` */
    convolt_model_info info;
    cv_graph *graph;     /* tidy; its inputs and outputs match the ports of `info` */
    cv_graph **branches; /* every graph that an If refers to; the array is from cv_resize */
    int branch_count;
    cv_graph **loop_bodies; /* likewise, but plans read these, so they last as long as `strings` */
    int loop_count;
} cv_imported;

/* Tells the format by content. `model` starts as zeros; free it after a failure too. */
cv_status cv_import(const cv_model_source *source, cv_imported *model);
void cv_imported_free(cv_imported *model);
