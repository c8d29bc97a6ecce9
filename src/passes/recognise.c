#include "passes/passes.h"
#include "passes/rewrites.h"

cv_status cv_recognise(cv_graph *graph, const cv_target *target) {
    static const cv_rule rules[] = {
        cv_drop_no_op,           cv_recognise_global_pool, cv_fold_padding,
        cv_recognise_layer_norm, cv_recognise_activation,
    };
    CV_TRY(cv_apply_rules(graph, true, rules, CV_COUNT(rules)));
    return target->rules ? cv_apply_rules(graph, true, target->rules, target->rule_count)
                         : CONVOLT_OK;
}
