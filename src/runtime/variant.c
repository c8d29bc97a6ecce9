#include "runtime/variant.h"

#include "ops/elementwise.h"

/* An initializer's value shares its port's name. It may be held in a wider type than the port's. */
static void replace_constant(cv_builder *builder, const convolt_port *port, cv_value *input) {
    for (cv_value *value = builder->graph->newest_value; value; value = value->older)
        if (value->constant && value->name == port->name)
            value->replacement = value->type == (cv_type)port->type
                                     ? input
                                     : cv_build_cast(builder, input, value->type);
}

static cv_status add_fed_inputs(cv_graph *graph, const convolt_model_info *info,
                                const convolt_tensor *const *fed, bool **flags) {
    cv_value **inputs = cv_region_alloc(&graph->region, info->input_count + info->initializer_count,
                                        sizeof(cv_value *));
    *flags = cv_region_alloc(&graph->region, info->initializer_count, sizeof(bool));
    CV_TRY_ALLOC(inputs && *flags);
    for (int i = 0; i < graph->input_count; i++)
        inputs[i] = graph->inputs[i];
    graph->inputs = inputs;
    cv_builder builder = {.graph = graph, .before = graph->first};
    for (size_t i = 0; i < info->initializer_count; i++) {
        (*flags)[i] = fed[i] != NULL;
        if (!fed[i])
            continue;
        cv_value *input = cv_graph_add_value(graph, info->initializers[i].name);
        CV_TRY_ALLOC(inputs[graph->input_count++] = input);
        replace_constant(&builder, &info->initializers[i], input);
    }
    CV_TRY(builder.status);
    return cv_graph_tidy(graph);
}

static cv_status create_variant(cv_device *device, const convolt_model *model,
                                const convolt_tensor *const *fed, cv_program **result) {
    cv_graph *graph = NULL;
    bool *flags = NULL;
    cv_status status = cv_graph_copy(model->original, NULL, &graph);
    if (status == CONVOLT_OK)
        status = add_fed_inputs(graph, &model->imported.info, fed, &flags);
    if (status != CONVOLT_OK) {
        cv_graph_free(graph);
        return status;
    }
    cv_program *program = NULL;
    status = cv_program_create_from(device, graph, &program);
    if (status != CONVOLT_OK) {
        cv_program_free(program);
        return status;
    }
    program->fed = flags;
    *result = program;
    return CONVOLT_OK;
}

static bool takes(const cv_program *variant, const convolt_tensor *const *fed, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (variant->fed[i] != (fed[i] != NULL))
            return false;
    return true;
}

/* The list only grows, and its links are read and written under `lookup`. */
static const cv_program *find(const cv_program *usual, const convolt_tensor *const *fed,
                              size_t count) {
    pthread_mutex_lock(&usual->device->lookup);
    const cv_program *variant = usual->variant;
    while (variant && !takes(variant, fed, count))
        variant = variant->variant;
    pthread_mutex_unlock(&usual->device->lookup);
    return variant;
}

cv_status cv_find_variant(cv_program *usual, const convolt_model *model,
                          const convolt_tensor *const *fed, const cv_program **variant) {
    size_t count = model->imported.info.initializer_count;
    if ((*variant = find(usual, fed, count)))
        return CONVOLT_OK;
    cv_program *made = NULL;
    pthread_mutex_lock(&usual->device->planning);
    *variant = find(usual, fed, count); /* another thread may have made it meanwhile */
    cv_status status = *variant ? CONVOLT_OK : create_variant(usual->device, model, fed, &made);
    if (made) {
        pthread_mutex_lock(&usual->device->lookup);
        made->variant = usual->variant;
        *variant = usual->variant = made;
        pthread_mutex_unlock(&usual->device->lookup);
    }
    pthread_mutex_unlock(&usual->device->planning);
    return status;
}
