/* What an importer makes of a file. Opset and format quirks end here. */
#pragma once

#include "graph/graph.h"

typedef struct {
    const uint8_t *bytes;
    size_t size;
    const char *path; /* for finding external weights; NULL if the model came from memory */
} cv_model_source;

/* All zeros is an empty list. */
typedef struct {
    cv_graph **graphs;
    size_t count;
} cv_graph_list;

/* Creates a graph that the list owns. */
cv_status cv_graph_list_add(cv_graph_list *list, cv_graph **graph);
void cv_graph_list_free(cv_graph_list *list);

/* Nothing in it refers to the source's bytes. */
typedef struct {
    cv_region strings; /* every name, and the arrays of `info` */
    convolt_model_info info;
    const char *(*denotations)[CV_MAX_RANK]; /* of each input's axes; may be NULL, as may each */
    cv_graph *graph;         /* tidy; its inputs and outputs match the ports of `info` */
    cv_graph_list subgraphs; /* that a session copies when it is made */
    cv_graph_list unrolled;  /* that its plans read, so they last as long as `strings` */
} cv_imported;

/* Tells the format by content. `model` starts as zeros; free it after a failure too. */
cv_status cv_import(const cv_model_source *source, cv_imported *model);
void cv_imported_free(cv_imported *model);
