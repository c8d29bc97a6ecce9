#include "passes/passes.h"
#include "passes/rewrites.h"

cv_status cv_simplify(cv_graph *graph, const convolt_port *ports, const cv_target *target) {
    if (target->literal)
        return CONVOLT_OK;
    CV_TRY(cv_fold_constants(graph, ports));
    /* An activation must be one node before it can be compared with its sibling's. */
    CV_TRY(cv_apply_rules(graph, false, &(cv_rule){cv_recognise_activation}, 1));
    CV_TRY(cv_fold_affine(graph, target));
    CV_TRY(cv_sum_branches(graph));
    return target->merges_siblings ? cv_merge_siblings(graph) : CONVOLT_OK;
}
