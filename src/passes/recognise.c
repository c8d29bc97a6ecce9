#include "passes/passes.h"

cv_status cv_recognise(cv_graph *graph) {
    return cv_graph_tidy(graph);
}
