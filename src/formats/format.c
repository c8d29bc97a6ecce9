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

cv_status cv_graph_list_add(cv_graph_list *list, cv_graph **graph) {
    bool is_full = (list->count & (list->count - 1)) == 0;
    if (is_full) {
        cv_graph **larger = cv_resize(list->graphs, (2 * list->count + 1) * sizeof(cv_graph *));
        CV_TRY_ALLOC(larger);
        list->graphs = larger;
    }
    CV_TRY(cv_graph_create(graph));
    list->graphs[list->count++] = *graph;
    return CONVOLT_OK;
}

void cv_graph_list_free(cv_graph_list *list) {
    for (size_t i = 0; i < list->count; i++)
        cv_graph_free(list->graphs[i]);
    cv_free(list->graphs);
    *list = (cv_graph_list){0};
}

void cv_imported_free(cv_imported *model) {
    cv_graph_free(model->graph);
    cv_graph_list_free(&model->subgraphs);
    cv_graph_list_free(&model->unrolled);
    cv_region_free(&model->strings);
    *model = (cv_imported){0};
}
