#include "passes/passes.h"
#include "passes/rewrites.h"

cv_status cv_simplify(cv_graph *graph, const convolt_port *ports, const cv_target *target) {
    if (target->literal)
        return CONVOLT_OK;
    return cv_fold_constants(graph, ports);
}
