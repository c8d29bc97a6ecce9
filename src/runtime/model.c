#include "runtime/model.h"

#include <string.h>
#include <strings.h>

#include "base/mapped_file.h"
#include "graph/builder.h"

static cv_status read_model(const cv_model_source *source, convolt_model **result) {
    convolt_model *model = cv_alloc(1, sizeof *model);
    CV_TRY_ALLOC(model);
    atomic_init(&model->references, 1);
    cv_status status = cv_import(source, &model->imported);
    if (status == CONVOLT_OK && model->imported.info.initializer_count > 0)
        status = cv_graph_copy(model->imported.graph, NULL, &model->original);
    if (status == CONVOLT_OK)
        *result = model;
    else
        cv_model_release(model);
    return status;
}

convolt_status convolt_model_open(const char *path, convolt_model **model) {
    if (!path || !model)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the path or the place for the model is NULL");
    *model = NULL;
    cv_mapped_file file;
    CV_TRY(cv_mapped_file_open(path, &file));
    cv_model_source source = {.bytes = file.bytes, .size = file.size, .path = path};
    cv_status status = read_model(&source, model);
    cv_mapped_file_close(&file);
    return cv_add_context(status, "%s", path);
}

convolt_status convolt_model_from_bytes(const void *bytes, size_t size, convolt_model **model) {
    if ((!bytes && size) || !model)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the bytes or the place for the model is NULL");
    *model = NULL;
    return read_model(&(cv_model_source){.bytes = size ? bytes : "", .size = size}, model);
}

const convolt_model_info *convolt_model_describe(const convolt_model *model) {
    return &model->imported.info;
}

static bool is_called(const cv_imported *model, size_t input, int axis, const char *name,
                      bool by_denotation) {
    const char *own = !by_denotation       ? model->info.inputs[input].dim_names[axis]
                      : model->denotations ? model->denotations[input][axis]
                                           : NULL;
    return own && (by_denotation ? strcasecmp : strcmp)(own, name) == 0;
}

convolt_status convolt_model_fix_size(convolt_model *model, const char *name, bool by_denotation,
                                      int64_t size) {
    if (!model || !name)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the model or the name is NULL");
    if (size < 0 || size > CV_MAX_ELEMENTS)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the size for '%s' is out of range", name);
    if (model->references > 1)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the model already has a session");
    for (size_t i = 0; i < model->imported.info.input_count; i++) {
        convolt_port *port = (convolt_port *)&model->imported.info.inputs[i];
        for (int axis = 0; axis < port->rank; axis++) {
            if (port->dims[axis] < 0 && is_called(&model->imported, i, axis, name, by_denotation)) {
                port->dims[axis] = size;
                port->dim_names[axis] = NULL;
            }
        }
    }
    return CONVOLT_OK;
}

/* The graphs go at once, and with them every weight that no session has kept. */
void convolt_model_free(convolt_model *model) {
    if (!model)
        return;
    cv_imported *imported = &model->imported;
    cv_graph_free(imported->graph);
    imported->graph = NULL;
    if (!model->original)
        cv_graph_list_free(&imported->subgraphs);
    cv_model_release(model);
}

convolt_model *cv_model_retain(const convolt_model *model) {
    convolt_model *shared = (convolt_model *)model;
    atomic_fetch_add(&shared->references, 1);
    return shared;
}

void cv_model_release(convolt_model *model) {
    if (!model || atomic_fetch_sub(&model->references, 1) > 1)
        return;
    cv_graph_free(model->original);
    cv_imported_free(&model->imported);
    cv_free(model);
}
