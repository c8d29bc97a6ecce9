/* Every task that a plan could have, with its candidates and what has been measured of them. */
#pragma once

#include "runtime/backend.h"

#define CV_SURVEYED_CANDIDATES 400

/* Nodes that could be one task. Like ones elsewhere in the plan share it. */
typedef struct cv_surveyed_layer {
    uint64_t key;
    cv_node *const *nodes;
    int node_count;
    cv_candidate *candidates; /* in the order of their estimates */
    double *microseconds; /* by candidate: 0 until it is tried, and infinite until it is timed */
    int count, tried;
    struct cv_surveyed_layer *next;
} cv_surveyed_layer;

/* A node, and the tasks that could begin at it. */
typedef struct {
    cv_node *chain[CV_MAX_CHAIN];
    int length;
    cv_surveyed_layer *layers[CV_MAX_CHAIN + 1]; /* by their number of nodes; NULL if none */
} cv_site;

typedef struct {
    cv_region region;
    cv_site *sites; /* by the node's position */
    int site_count;
    cv_surveyed_layer *layers;
} cv_survey;

/* `plan` must outlive the survey. Free its region, also after a failure. */
cv_status cv_survey_plan(const cv_backend *backend, const cv_plan *plan, cv_survey *survey);

/* The untried candidate most likely to be the fastest, by its estimate and by how far off those of
 * similar ones were. `daring` favours those that are least like any tried. */
int cv_most_promising(const cv_surveyed_layer *layer, double daring);
/* The fastest that was timed; before any was, the first. */
int cv_fastest(const cv_surveyed_layer *layer);
