#include "graph/expression.h"

static const struct {
    const char *name;
    int arity;
} functions[] = {
#define FUNCTION_ENTRY(suffix, name, arity) {#name, arity},
    CV_FUNCTIONS(FUNCTION_ENTRY)
#undef FUNCTION_ENTRY
};

const char *cv_function_name(cv_function function) {
    return functions[function].name;
}

int cv_function_arity(cv_function function) {
    return functions[function].arity;
}

bool cv_expression_has(const cv_expression *expression, cv_function function) {
    for (int i = 0; i < expression->count; i++)
        if (expression->steps[i].function == function)
            return true;
    return false;
}
