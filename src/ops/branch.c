#include "ops/branch.h"

#include "ops/checks.h"

static cv_status lower(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_branch_attrs *attrs = node->attrs;
    const cv_value *condition = node->inputs[0];
    CV_TRY(cv_require_type(condition, CV_BOOL, "the condition"));
    CV_TRY(cv_require_count(condition, 1, "the condition"));
    bool holds = cv_tensor_integer(condition->constant, 0);
    return cv_build_graph(builder, holds ? attrs->then_branch : attrs->else_branch,
                          node->inputs + 1, results);
}

const cv_op cv_branch_op = {
    .name = "if",
    .attrs_size = sizeof(cv_branch_attrs),
    .required_inputs = 1,
    .deciding_inputs = CV_INPUT_BIT(0),
    .lower = lower,
};
