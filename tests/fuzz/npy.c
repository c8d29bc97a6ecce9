/* Reads a .npy file, then plans and runs a model that doubles it. */
#include "npy.h"

#include "graph/builder.h"
#include "ops/elementwise.h"
#include "runtime/session.h"

/* Without a file, since the model must take any type and rank. */
static convolt_session *open_doubler(convolt_model *model, convolt_port *port) {
    cv_graph *graph = NULL;
    convolt_session *session = NULL;
    if (cv_graph_create(&graph) != CONVOLT_OK)
        abort();
    cv_builder builder = {.graph = graph};
    cv_value *x = cv_graph_add_value(graph, "x");
    cv_value *y = cv_build_binary(&builder, CV_FN_ADD, x, x);
    graph->inputs = cv_region_copy(&graph->region, &x, sizeof x);
    graph->outputs = cv_region_copy(&graph->region, &y, sizeof y);
    graph->input_count = graph->output_count = 1;
    model->imported.info =
        (convolt_model_info){.inputs = port, .input_count = 1, .outputs = port, .output_count = 1};
    convolt_options options = {.device = "cpu", .threads = 1};
    if (cv_graph_tidy(graph) != CONVOLT_OK ||
        cv_session_create(model, graph, &options, &session) != CONVOLT_OK)
        abort();
    return session;
}

static void run_doubler(const convolt_tensor *input) {
    convolt_model model = {.references = 1};
    convolt_port port = {.name = "x", .type = input->type, .rank = -1};
    convolt_session *session = open_doubler(&model, &port);
    convolt_tensor output = {0};
    convolt_session_run(session, input, 1, &output, 1, NULL);
    convolt_tensor_free(session, &output, NULL);
    convolt_session_free(session);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    file_content content = {memcpy(allocate(size, 1), bytes, size), size};
    convolt_tensor tensor = {0};
    if (is_npy(&content) && npy_decode(NULL, &content, &tensor)) {
        run_doubler(&tensor);
        convolt_tensor_free(NULL, &tensor, NULL);
    }
    free(content.bytes);
    return 0;
}
