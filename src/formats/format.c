#include "formats/format.h"

#include "formats/mnn/mnn.h"
#include "formats/onnx/onnx.h"

cv_status cv_import(const cv_model_source *source, cv_imported *model) {
    if (source->size == 0)
        return cv_fail(CONVOLT_INVALID_MODEL, "the model is empty");
    if (cv_is_mnn(source))
        return cv_mnn_import(source, model);
    return cv_onnx_import(source, model);
}

void cv_imported_free(cv_imported *model) {
    cv_graph_free(model->graph);
    for (int i = 0; i < model->branch_count; i++)
        cv_graph_free(model->branches[i]);
    cv_free(model->branches);
    for (int i = 0; i < model->loop_count; i++)
        cv_graph_free(model->loop_bodies[i]);
    cv_free((void *)model->loop_bodies);
    cv_region_free(&model->strings);
    *model = (cv_imported){0};
}
