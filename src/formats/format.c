#include "formats/format.h"

#include <string.h>
#include <strings.h>

#include "formats/mnn/mnn.h"
#include "formats/onnx/onnx.h"

/* What people save or give in a model's place. A model never starts like any of them. */
static cv_status refuse_other_files(const cv_model_source *source) {
    static const struct {
        size_t offset;
        const char *signature, *cause;
    } others[] = {
        {0, "version https://git-lfs", "a Git LFS pointer; fetch the model with `git lfs pull`"},
        {0, "<!doctype html", "an HTML page; download the model's raw file"},
        {0, "<html", "an HTML page; download the model's raw file"},
        {0, "<?xml", "XML, such as a server's error or an OpenVINO model; give an ONNX file"},
        {0, "{\"", "JSON, such as a server's error or a configuration; give an ONNX file"},
        {4, "ORTM", "in ONNX Runtime's .ort format; give the ONNX file that it was made from"},
        {4, "TFL3", "a TensorFlow Lite model; convert it to ONNX"},
        {0, "PK\3\4", "a ZIP archive, such as a PyTorch checkpoint; export the model to ONNX"},
        {0, "\x1f\x8b", "compressed with gzip; unpack it"},
        {0, "\xff\xd8\xff", "a JPEG image"},
        {0, "\x89PNG", "a PNG image"},
    };
    static const uint8_t blanks[] = {' ',  '\t', '\r', '\n',
                                     0xef, 0xbb, 0xbf}; /* and a byte order mark */
    size_t blank = 0;
    while (blank < source->size && memchr(blanks, source->bytes[blank], sizeof blanks))
        blank++;
    for (int i = 0; i < CV_COUNT(others); i++) {
        const char *signature = others[i].signature;
        size_t start = *signature == '<' ? blank : others[i].offset, length = strlen(signature);
        if (start + length <= source->size &&
            strncasecmp((const char *)source->bytes + start, signature, length) == 0)
            return cv_fail(CONVOLT_INVALID_MODEL, "this is not an ONNX or MNN model: it is %s",
                           others[i].cause);
    }
    return CONVOLT_OK;
}

cv_status cv_import(const cv_model_source *source, cv_imported *model) {
    if (source->size == 0)
        return cv_fail(CONVOLT_INVALID_MODEL, "the model is empty");
    CV_TRY(refuse_other_files(source));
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
