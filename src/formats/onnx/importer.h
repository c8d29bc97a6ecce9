/* What the parts of the ONNX importer share. */
#pragma once

#include "base/text.h"
#include "formats/onnx/names.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/schema.h"
#include "graph/builder.h"

typedef struct {
    const cv_model_source *source;
    cv_imported *model;
    int64_t opset;
    cv_region scratch;
    cv_text unsupported; /* the list so far */
    bool damaged;
} cv_onnx_importer;

/* A graph being read: the model's own, or a subgraph. A name may be used before it is defined,
 * since files do not always keep their nodes in order, and since a subgraph uses outer values. */
typedef struct {
    cv_onnx_importer *importer;
    cv_builder builder;
    cv_names names;
    int depth;
} cv_onnx_scope;

/* A copy that lives as long as the model. NULL when out of memory. */
const char *cv_onnx_string(cv_onnx_importer *importer, cv_bytes text);

/* If `status` is CONVOLT_UNSUPPORTED, lists the message for the end of the import and gives
 * success, so that the rest of the file is looked at too. */
cv_status cv_onnx_defer(cv_onnx_importer *importer, cv_status status);

cv_status cv_onnx_type(int64_t code, cv_type *type);
/* Reads a TensorProto as a constant of the scope's graph. */
cv_status cv_onnx_constant(cv_onnx_scope *scope, cv_bytes message, cv_value **value);
/* A constant from a field of numbers, of which there must be as many as `shape` holds. */
cv_status cv_onnx_constant_from(cv_onnx_scope *scope, cv_numbers numbers, cv_type type,
                                const cv_shape *shape, cv_value **value);
/* Reads a ValueInfoProto. */
cv_status cv_onnx_port(cv_onnx_importer *importer, cv_bytes message, convolt_port *port);

cv_status cv_onnx_use(cv_onnx_scope *scope, cv_bytes name, cv_value **value);
/* `value` is NULL for something unsupported. */
cv_status cv_onnx_define(cv_onnx_scope *scope, cv_bytes name, cv_value *value);

/* Reads the model's graph and its ports. */
cv_status cv_onnx_main_graph(cv_onnx_importer *importer, cv_bytes message);

typedef struct {
    cv_bytes message;
    cv_graph *graph;  /* the model owns it. The outer values that it uses follow its own inputs */
    cv_value **outer; /* their counterparts in the parent */
    int outer_count;
} cv_onnx_subgraph;

/* Fills in the rest from the message. */
cv_status cv_onnx_read_subgraph(cv_onnx_scope *parent, cv_onnx_subgraph *subgraph);

cv_status cv_onnx_read_node(cv_onnx_scope *scope, cv_bytes message);

/* Moves nodes so that each follows those that make its inputs, and refuses a cycle. */
cv_status cv_onnx_order_nodes(cv_graph *graph);
