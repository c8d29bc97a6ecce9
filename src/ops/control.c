#include "ops/control.h"

const cv_op cv_branch_op = {
    .name = "if",
    .attrs_size = sizeof(cv_branch_attrs),
    .required_inputs = 1,
    .runs_graphs = true,
};

const cv_op cv_loop_op = {.name = "loop", .attrs_size = sizeof(cv_loop_attrs), .runs_graphs = true};
