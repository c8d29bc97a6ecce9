#include "passes/passes.h"
#include "passes/rewrites.h"

cv_status cv_recognise(cv_graph *graph) {
    static const cv_rule rules[] = {
        cv_drop_no_op,           cv_recognise_global_pool, cv_fold_padding,
        cv_recognise_layer_norm, cv_recognise_activation,
    };
    return cv_apply_rules(graph, true, rules, CV_COUNT(rules));
}
