#include "formats/onnx/copy.h"

#include <string.h>

#include "base/numbers.h"
#include "formats/onnx/importer.h"

enum { MOST_MOVED = 3 };

/* How an operator changed on the way to the written opset. */
typedef struct {
    const char *name;
    int changed;                   /* the opset */
    const char *moved[MOST_MOVED]; /* attributes that became inputs 1, 2 and 3 */
    const char *dropped;           /* an attribute */
    const char *successor;
    enum { PLAIN, UPSAMPLES, RESIZES, FLATTENS, COUNTS_OUTPUTS, ALIGNS_CORNERS } form;
} change;

static const change changes[] = {
    {"BatchNormalization", 9, .dropped = "spatial"},
    {"Clip", 11, .moved = {"min", "max"}},
    {"Dropout", 12, .dropped = "ratio"},
    {"Hardmax", 13, .form = FLATTENS},
    {"LogSoftmax", 13, .form = FLATTENS},
    {"Pad", 11, .moved = {"pads", "value"}},
    {"ReduceL1", 18, .moved = {"axes"}},
    {"ReduceL2", 18, .moved = {"axes"}},
    {"ReduceLogSum", 18, .moved = {"axes"}},
    {"ReduceLogSumExp", 18, .moved = {"axes"}},
    {"ReduceMax", 18, .moved = {"axes"}},
    {"ReduceMean", 18, .moved = {"axes"}},
    {"ReduceMin", 18, .moved = {"axes"}},
    {"ReduceProd", 18, .moved = {"axes"}},
    {"ReduceSum", 13, .moved = {"axes"}},
    {"ReduceSumSquare", 18, .moved = {"axes"}},
    {"Resize", 11, .form = RESIZES},
    {"RoiAlign", 16, .form = ALIGNS_CORNERS},
    {"Scatter", 13, .successor = "ScatterElements"},
    {"Slice", 10, .moved = {"starts", "ends", "axes"}},
    {"Softmax", 13, .form = FLATTENS},
    {"Split", 13, {"split"}, .form = COUNTS_OUTPUTS},
    {"Split", 18, .form = COUNTS_OUTPUTS},
    {"Squeeze", 13, .moved = {"axes"}},
    {"TopK", 10, .moved = {"k"}},
    {"Unsqueeze", 13, .moved = {"axes"}},
    {"Upsample", 13, {"scales"}, .form = UPSAMPLES},
};

static const change unchanged = {0};

static const change *change_of(const cv_onnx_copier *copier, cv_bytes node) {
    cv_bytes operation = cv_proto_find(node, NODE_OPERATOR).bytes;
    bool is_standard = cv_onnx_is_default_domain(cv_proto_find(node, NODE_DOMAIN).bytes);
    for (int i = 0; is_standard && i < CV_COUNT(changes); i++)
        if (copier->opset < changes[i].changed && changes[i].changed <= copier->written_opset &&
            cv_bytes_equal(operation, changes[i].name))
            return &changes[i];
    return &unchanged;
}

static cv_status move_data_in(const cv_onnx_copier *copier, cv_bytes tensor) {
    cv_imported model = {0};
    cv_onnx_importer importer = {.source = copier->source, .model = &model};
    cv_value *value = NULL;
    CV_TRY(cv_graph_create(&model.graph));
    cv_onnx_scope scope = {&importer, .builder.graph = model.graph};
    cv_status status = cv_onnx_stored_constant(&scope, tensor, &value);
    if (status == CONVOLT_OK)
        cv_encode_bytes(copier->out, TENSOR_RAW, value->constant->data,
                        cv_tensor_bytes(value->constant));
    cv_region_free(&importer.scratch);
    cv_imported_free(&model);
    return status;
}

cv_status cv_onnx_copy_tensor(const cv_onnx_copier *copier, int number, cv_bytes tensor) {
    size_t opened = cv_encode_open(copier->out, number);
    cv_encode_copy(copier->out, tensor,
                   CV_FIELD_BIT(TENSOR_EXTERNAL_ENTRY) | CV_FIELD_BIT(TENSOR_IS_EXTERNAL));
    if (cv_proto_find(tensor, TENSOR_IS_EXTERNAL).value)
        CV_TRY(move_data_in(copier, tensor));
    cv_encode_close(copier->out, opened);
    return CONVOLT_OK;
}

static cv_status copy_subgraph(const cv_onnx_copier *copier, cv_bytes graph) {
    size_t opened = cv_encode_open(copier->out, KIND_GRAPH + 1);
    cv_field field;
    for (cv_bytes rest = graph; cv_proto_next(&rest, GRAPH_NODE, &field);)
        CV_TRY(cv_onnx_copy_node(copier, field.bytes, NULL));
    for (cv_bytes rest = graph; cv_proto_next(&rest, GRAPH_INITIALIZER, &field);)
        CV_TRY(cv_onnx_copy_tensor(copier, GRAPH_INITIALIZER, field.bytes));
    cv_encode_copy(copier->out, graph, CV_FIELD_BIT(GRAPH_NODE) | CV_FIELD_BIT(GRAPH_INITIALIZER));
    cv_encode_close(copier->out, opened);
    return CONVOLT_OK;
}

static cv_status copy_attribute(const cv_onnx_copier *copier, cv_bytes attribute) {
    cv_field tensor = cv_proto_find(attribute, KIND_TENSOR + 1);
    cv_field graph = cv_proto_find(attribute, KIND_GRAPH + 1);
    size_t opened = cv_encode_open(copier->out, NODE_ATTRIBUTE);
    cv_encode_copy(copier->out, attribute,
                   CV_FIELD_BIT(KIND_TENSOR + 1) | CV_FIELD_BIT(KIND_GRAPH + 1));
    if (tensor.present)
        CV_TRY(cv_onnx_copy_tensor(copier, KIND_TENSOR + 1, tensor.bytes));
    if (graph.present)
        CV_TRY(copy_subgraph(copier, graph.bytes));
    cv_encode_close(copier->out, opened);
    return CONVOLT_OK;
}

static bool is_named(cv_bytes attribute, const char *name) {
    return name && cv_bytes_equal(cv_proto_find(attribute, ATTRIBUTE_NAME).bytes, name);
}

/* Empty if it is absent. */
static cv_bytes find_attribute(cv_bytes node, const char *name) {
    for (cv_field attribute; cv_proto_next(&node, NODE_ATTRIBUTE, &attribute);)
        if (is_named(attribute.bytes, name))
            return attribute.bytes;
    return (cv_bytes){.damaged = node.damaged};
}

static const char *string_of(const cv_onnx_copier *copier, cv_bytes name) {
    return cv_region_string(copier->scratch, (const char *)name.at, name.size);
}

/* The node's first output, followed by `suffix`. NULL when out of memory. */
static const char *name_after(const cv_onnx_copier *copier, cv_bytes node, const char *suffix) {
    cv_field output = {0};
    cv_proto_next(&node, NODE_OUTPUT, &output);
    cv_text text = {0};
    cv_text_add(&text, "%.*s%s%s", (int)output.bytes.size, (const char *)output.bytes.at,
                *suffix ? "::" : "", suffix);
    const char *name =
        text.status ? NULL : cv_region_string(copier->scratch, cv_text_string(&text), text.length);
    cv_text_free(&text);
    return name;
}

static void write_constant(cv_encoder *out, const char *name, const cv_tensor *tensor) {
    size_t node = cv_encode_node(out, "Constant", (const char *[]){NULL}, name);
    size_t value = cv_encode_attribute(out, "value", KIND_TENSOR);
    cv_encode_tensor(out, KIND_TENSOR + 1, "", tensor);
    cv_encode_close(out, value);
    cv_encode_close(out, node);
}

/* For an attribute that a function takes from its caller. */
static void write_reference(cv_encoder *out, cv_bytes attribute, cv_onnx_kind kind,
                            const char *name) {
    size_t node = cv_encode_node(out, "Constant", (const char *[]){NULL}, name);
    size_t value = cv_encode_open(out, NODE_ATTRIBUTE);
    cv_encode_string(out, ATTRIBUTE_NAME,
                     kind == KIND_FLOAT    ? "value_float"
                     : kind == KIND_FLOATS ? "value_floats"
                                           : "value_ints");
    cv_encode_copy(out, attribute, CV_FIELD_BIT(ATTRIBUTE_NAME));
    cv_encode_close(out, value);
    cv_encode_close(out, node);
}

static cv_status write_as_constant(const cv_onnx_copier *copier, cv_bytes attribute,
                                   const char *name) {
    cv_onnx_kind kind = (cv_onnx_kind)cv_proto_find(attribute, ATTRIBUTE_KIND).value;
    if (cv_proto_find(attribute, ATTRIBUTE_REFERENCE).present) {
        write_reference(copier->out, attribute, kind, name);
        return CONVOLT_OK;
    }
    bool is_float = kind == KIND_FLOAT || kind == KIND_FLOATS;
    cv_numbers numbers =
        cv_proto_numbers(attribute, (int)kind + 1, is_float ? CV_WIRE_32 : CV_WIRE_VARINT);
    size_t count = cv_numbers_count(numbers);
    cv_tensor tensor = {is_float ? CV_FLOAT32 : CV_INT64,
                        {kind != KIND_FLOAT, {(int64_t)count}},
                        .data = cv_region_alloc(copier->scratch, count + 1, sizeof(int64_t))};
    CV_TRY_ALLOC(tensor.data);
    char *element = tensor.data;
    for (uint64_t bits; cv_numbers_next(&numbers, &bits); element += cv_type_size(tensor.type))
        memcpy(element, &bits, cv_type_size(tensor.type));
    write_constant(copier->out, name, &tensor);
    return CONVOLT_OK;
}

/* These operators once worked on all axes from `axis` on, as if they were one. */
static cv_status write_flattened(const cv_onnx_copier *copier, cv_bytes node, cv_bytes input,
                                 const char *operation) {
    cv_encoder *out = copier->out;
    cv_bytes attribute = find_attribute(node, "axis");
    int64_t axis = attribute.size ? (int64_t)cv_proto_find(attribute, KIND_INT + 1).value : 1;
    const char *x = string_of(copier, input);
    const char *shape = name_after(copier, node, "shape"), *rows = name_after(copier, node, "rows");
    const char *flat = name_after(copier, node, "flat"), *result = name_after(copier, node, "");
    CV_TRY_ALLOC(x && shape && rows && flat && result);
    cv_encode_close(out, cv_encode_node(out, "Shape", CV_NAMES(x), shape));
    size_t flatten = cv_encode_node(out, "Flatten", CV_NAMES(x), rows);
    cv_encode_int_attribute(out, "axis", axis);
    cv_encode_close(out, flatten);
    cv_encode_close(out, cv_encode_node(out, operation, CV_NAMES(rows), flat));
    cv_encode_close(out, cv_encode_node(out, "Reshape", CV_NAMES(flat, shape), result));
    return CONVOLT_OK;
}

static void write_resize(cv_encoder *out, const char *x, const char *scales, const char *result,
                         const char *mode, const char *rounding) {
    size_t node = cv_encode_node(out, "Resize", CV_NAMES(x, "", scales), result);
    cv_encode_string_attribute(out, "mode", mode);
    cv_encode_string_attribute(out, "coordinate_transformation_mode", "asymmetric");
    cv_encode_string_attribute(out, "nearest_mode", rounding);
    cv_encode_close(out, node);
}

/* The first Resize rounded down along axes that grow, and up along those that shrink. That now
 * takes two. Upsample could only grow. */
static cv_status write_resized(const cv_onnx_copier *copier, cv_bytes node, const cv_bytes *inputs,
                               bool may_shrink) {
    cv_encoder *out = copier->out;
    cv_bytes mode = cv_proto_find(find_attribute(node, "mode"), KIND_STRING + 1).bytes;
    bool nearest = mode.size == 0 || cv_bytes_equal(mode, "nearest");
    const char *x = string_of(copier, inputs[0]), *scales = string_of(copier, inputs[1]);
    const char *up = name_after(copier, node, "up"), *down = name_after(copier, node, "down");
    const char *one = name_after(copier, node, "one"), *shrunk = name_after(copier, node, "shrunk");
    const char *result = name_after(copier, node, "");
    CV_TRY_ALLOC(x && scales && up && down && one && shrunk && result);
    if (nearest && may_shrink) {
        write_constant(out, one, &(cv_tensor){CV_FLOAT32, .data = &(float){1}});
        cv_encode_close(out, cv_encode_node(out, "Min", CV_NAMES(scales, one), down));
        cv_encode_close(out, cv_encode_node(out, "Max", CV_NAMES(scales, one), up));
        write_resize(out, x, down, shrunk, "nearest", "ceil");
        x = shrunk;
        scales = up;
    }
    write_resize(out, x, scales, result, nearest ? "nearest" : "linear", "floor");
    return CONVOLT_OK;
}

static bool is_kept(const change *changed, cv_bytes attribute) {
    for (int i = 0; i < MOST_MOVED; i++)
        if (is_named(attribute, changed->moved[i]))
            return false;
    return !is_named(attribute, changed->dropped);
}

/* `inputs` has room for the moved attributes. */
static cv_status move_attributes(const cv_onnx_copier *copier, cv_bytes node, const change *changed,
                                 cv_bytes *inputs, size_t *count) {
    for (size_t i = 0; i < MOST_MOVED; i++) {
        cv_bytes attribute = find_attribute(node, changed->moved[i]);
        if (attribute.size == 0)
            continue;
        const char *name = name_after(copier, node, changed->moved[i]);
        CV_TRY_ALLOC(name);
        CV_TRY(write_as_constant(copier, attribute, name));
        inputs[i + 1] = (cv_bytes){(const uint8_t *)name, .size = strlen(name)};
        *count = i + 2;
    }
    return CONVOLT_OK;
}

cv_status cv_onnx_copy_node(const cv_onnx_copier *copier, cv_bytes node, const cv_bytes *inputs) {
    cv_encoder *out = copier->out;
    const change *changed = change_of(copier, node);
    size_t count = 0;
    cv_bytes *names = cv_region_alloc(
        copier->scratch, cv_proto_count(node, NODE_INPUT) + MOST_MOVED + 1, sizeof *names);
    CV_TRY_ALLOC(names);
    cv_field field;
    for (cv_bytes rest = node; cv_proto_next(&rest, NODE_INPUT, &field); count++)
        names[count] = inputs ? inputs[count] : field.bytes;
    if (changed->form == FLATTENS)
        return write_flattened(copier, node, names[0], changed->name);
    CV_TRY(move_attributes(copier, node, changed, names, &count));
    if (changed->form == UPSAMPLES || changed->form == RESIZES)
        return write_resized(copier, node, names, changed->form == RESIZES);

    size_t opened = cv_encode_open(out, GRAPH_NODE);
    for (size_t i = 0; i < count; i++)
        cv_encode_bytes(out, NODE_INPUT, names[i].at, names[i].size);
    cv_encode_copy(out, node,
                   CV_FIELD_BIT(NODE_INPUT) | CV_FIELD_BIT(NODE_ATTRIBUTE) |
                       (changed->successor ? CV_FIELD_BIT(NODE_OPERATOR) : 0));
    if (changed->successor)
        cv_encode_string(out, NODE_OPERATOR, changed->successor);
    for (cv_bytes rest = node; cv_proto_next(&rest, NODE_ATTRIBUTE, &field);)
        if (is_kept(changed, field.bytes))
            CV_TRY(copy_attribute(copier, field.bytes));
    if (changed->form == ALIGNS_CORNERS)
        cv_encode_string_attribute(out, "coordinate_transformation_mode", "output_half_pixel");
    if (changed->form == COUNTS_OUTPUTS && copier->written_opset >= 18 && names[1].size == 0)
        cv_encode_int_attribute(out, "num_outputs", (int64_t)cv_proto_count(node, NODE_OUTPUT));
    cv_encode_close(out, opened);
    return CONVOLT_OK;
}

void cv_onnx_copy_opsets(const cv_onnx_copier *copier, cv_bytes message, int number) {
    size_t opened = cv_encode_open(copier->out, number);
    cv_encode_int(copier->out, OPSET_VERSION, copier->written_opset);
    cv_encode_close(copier->out, opened);
    for (cv_field opset; cv_proto_next(&message, number, &opset);)
        if (!cv_onnx_is_default_domain(cv_proto_find(opset.bytes, OPSET_DOMAIN).bytes))
            cv_encode_bytes(copier->out, number, opset.bytes.at, opset.bytes.size);
}

/* Nodes are written as a graph's, and then moved to the function's field for them. */
cv_status cv_onnx_copy_function(const cv_onnx_copier *copier, cv_bytes function) {
    cv_encoder body = {0}, *out = copier->out;
    cv_onnx_copier inner = *copier;
    inner.out = &body;
    cv_status status = cv_onnx_opset(function, FUNCTION_OPSET, &inner.opset);
    cv_field node;
    for (cv_bytes rest = function; !status && cv_proto_next(&rest, FUNCTION_NODE, &node);)
        status = cv_onnx_copy_node(&inner, node.bytes, NULL);
    size_t opened = cv_encode_open(out, MODEL_FUNCTION);
    cv_encode_copy(out, function, CV_FIELD_BIT(FUNCTION_NODE) | CV_FIELD_BIT(FUNCTION_OPSET));
    inner.out = out;
    inner.written_opset = cv_max(inner.opset, copier->written_opset);
    cv_onnx_copy_opsets(&inner, function, FUNCTION_OPSET);
    for (cv_bytes rest = {body.bytes, body.size, function.damaged};
         cv_proto_next(&rest, GRAPH_NODE, &node);)
        cv_encode_bytes(out, FUNCTION_NODE, node.bytes.at, node.bytes.size);
    cv_encode_close(out, opened);
    status = status ? status : body.status;
    cv_encoder_free(&body);
    return status;
}
