/* The model around the graph: its opset, its description, and the verdict on the whole file. */
#include <string.h>

#include "formats/onnx/functions.h"

const char *cv_onnx_string(cv_onnx_importer *importer, cv_bytes text) {
    return cv_region_string(&importer->model->strings, (const char *)text.at, text.size);
}

static bool is_listed(const char *list, const char *item) {
    size_t length = strlen(item);
    for (const char *at = list; *at && (at = strstr(at, item)); at++)
        if ((at == list || at[-1] == ' ') && (at[length] == ',' || at[length] == '\0'))
            return true;
    return false;
}

cv_status cv_onnx_defer(cv_onnx_importer *importer, cv_status status) {
    if (status != CONVOLT_UNSUPPORTED)
        return status;
    cv_text *list = &importer->unsupported;
    const char *item = convolt_error_message();
    if (list->length < CV_MESSAGE_BYTES / 2 && !is_listed(cv_text_string(list), item))
        cv_text_add(list, "%s%s", list->length ? ", " : "", item[0] ? item : "?");
    return list->status;
}

static cv_status read_string(cv_onnx_importer *importer, cv_bytes message, int number,
                             const char **text) {
    CV_TRY_ALLOC(*text = cv_onnx_string(importer, cv_proto_find(message, number).bytes));
    return CONVOLT_OK;
}

static cv_status read_properties(cv_onnx_importer *importer, cv_bytes message) {
    convolt_model_info *info = &importer->model->info;
    convolt_property *properties = cv_region_alloc(
        &importer->model->strings, cv_proto_count(message, MODEL_PROPERTY), sizeof *properties);
    CV_TRY_ALLOC(properties);
    info->properties = properties;
    for (cv_field entry; cv_proto_next(&message, MODEL_PROPERTY, &entry);) {
        convolt_property *property = &properties[info->property_count++];
        CV_TRY(read_string(importer, entry.bytes, ENTRY_KEY, &property->key));
        CV_TRY(read_string(importer, entry.bytes, ENTRY_VALUE, &property->value));
    }
    return CONVOLT_OK;
}

static cv_status read_description(cv_onnx_importer *importer, cv_bytes message, cv_bytes graph) {
    convolt_model_info *info = &importer->model->info;
    info->format = "onnx";
    info->version = (int64_t)cv_proto_find(message, MODEL_VERSION).value;
    CV_TRY(read_string(importer, message, MODEL_PRODUCER, &info->producer));
    CV_TRY(read_string(importer, message, MODEL_DOMAIN, &info->domain));
    CV_TRY(read_string(importer, message, MODEL_DESCRIPTION, &info->description));
    CV_TRY(read_string(importer, graph, GRAPH_NAME, &info->graph_name));
    return read_properties(importer, message);
}

cv_status cv_onnx_opset(cv_bytes message, int number, int64_t *opset) {
    for (cv_field entry; cv_proto_next(&message, number, &entry);) {
        if (cv_onnx_is_default_domain(cv_proto_find(entry.bytes, OPSET_DOMAIN).bytes))
            *opset = (int64_t)cv_proto_find(entry.bytes, OPSET_VERSION).value;
    }
    if (*opset > CV_ONNX_LATEST_OPSET)
        return cv_fail(CONVOLT_UNSUPPORTED,
                       "opset %lld is not supported; the latest is %d. Export the model at an "
                       "earlier opset, or convert it with onnx.version_converter",
                       (long long)*opset, CV_ONNX_LATEST_OPSET);
    return CONVOLT_OK;
}

static cv_status read_model(cv_onnx_importer *importer, cv_bytes message) {
    cv_field graph = cv_proto_find(message, MODEL_GRAPH);
    if (graph.wire != CV_WIRE_BYTES || importer->damaged)
        return cv_fail(CONVOLT_INVALID_MODEL, "this is not a model: it holds no graph");
    if (cv_proto_count(message, MODEL_OPSET) == 0)
        return cv_fail(CONVOLT_INVALID_MODEL, "the ONNX model is incomplete: it names no opset");
    int64_t opset = 0;
    CV_TRY(cv_onnx_opset(message, MODEL_OPSET, &opset));
    /* Before version 4, every initializer had to be listed as an input. */
    importer->initializers_may_be_fed = cv_proto_find(message, MODEL_IR_VERSION).value >= 4;
    CV_TRY(cv_onnx_list_functions(importer, message));
    CV_TRY(read_description(importer, message, graph.bytes));
    return cv_onnx_main_graph(importer, graph.bytes, opset);
}

/* What the user can do about a list of what is unsupported. */
static const char *advice_for(const char *list) {
    static const struct {
        const char *sign, *advice;
    } remedies[] = {
        {"com.microsoft", "Use the model as it was before ONNX Runtime's optimiser, or save it "
                          "again at level ORT_ENABLE_BASIC"},
        {"training", "Export the model in evaluation mode"},
        {"type float8", "Export the model in float32 or float16, or with float8e4m3fn as its only "
                        "float8 type, and only between its inputs and outputs"},
        {"sequence, map", "Export the model with tensors as its inputs and outputs; for "
                          "scikit-learn, set zipmap to False"},
        {"ai.onnx.ml", "Convolt runs neural networks only; run this model in ONNX Runtime"},
    };
    for (int i = 0; i < CV_COUNT(remedies); i++)
        if (strstr(list, remedies[i].sign))
            return remedies[i].advice;
    return "Export the model without them, or cut them off with onnx.utils.extract_model and do "
           "that work in your program. docs/operators.md lists what is supported";
}

cv_status cv_onnx_import(const cv_model_source *source, cv_imported *model) {
    cv_onnx_importer importer = {.source = source, .model = model};
    cv_status status =
        read_model(&importer, (cv_bytes){source->bytes, source->size, &importer.damaged});
    if (importer.damaged)
        status =
            cv_fail(CONVOLT_INVALID_MODEL,
                    "the file is damaged or cut short, or is neither an ONNX nor an MNN model");
    else if (importer.unsupported.length > 0 && status != CONVOLT_OUT_OF_MEMORY)
        status =
            cv_fail(CONVOLT_UNSUPPORTED, "the model uses unsupported operators or types: %s. %s",
                    importer.unsupported.chars, advice_for(importer.unsupported.chars));
    cv_text_free(&importer.unsupported);
    cv_region_free(&importer.scratch);
    return status;
}
