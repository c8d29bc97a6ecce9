#include "formats/onnx/edit.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/numbers.h"
#include "base/paths.h"
#include "base/text.h"
#include "formats/onnx/copy.h"
#include "formats/onnx/importer.h"

enum { GRAPH_VALUE_INFO = 13, OLDEST_COPIED_OPSET = 7 };

/* A node, an initializer or an input. */
typedef struct {
    cv_bytes message;
    int number; /* of its field in the graph */
    bool is_added;
    enum { UNSEEN, WAITING, WRITTEN } state;
} maker;

typedef struct {
    cv_bytes name;
    maker *maker;
    const char *substitute;
} definition;

/* By name, with one for each. */
typedef struct {
    definition *items;
    size_t count;
} definitions;

struct cv_onnx_editor {
    const cv_model_source *source;
    cv_bytes model, graph;
    int64_t opset;
    definitions defined;
    cv_region region;
    bool damaged;
};

typedef struct {
    cv_onnx_copier copier;
    definitions defined;
    maker **stack;
    size_t depth, capacity;
} writer;

static cv_bytes bytes_of(const char *text) {
    return (cv_bytes){(const uint8_t *)text, .size = strlen(text)};
}

static int compare_names(const void *left, const void *right) {
    return cv_bytes_compare(((const definition *)left)->name, ((const definition *)right)->name);
}

/* What is added comes first, and an initializer before the input that stands for it. */
static int compare_definitions(const void *left, const void *right) {
    const maker *a = ((const definition *)left)->maker, *b = ((const definition *)right)->maker;
    int order = compare_names(left, right);
    return order                        ? order
           : a->is_added != b->is_added ? b->is_added - a->is_added
                                        : a->number - b->number;
}

static definition *find(const definitions *defined, cv_bytes name) {
    if (name.size == 0)
        return NULL;
    return bsearch(&(definition){.name = name}, defined->items, defined->count, sizeof(definition),
                   compare_names);
}

/* Only counts them if there are no `items` yet. */
static cv_status add_definitions(definitions *defined, cv_bytes graph, bool is_added,
                                 cv_region *region) {
    static const int fields[][2] = {
        {GRAPH_NODE, NODE_OUTPUT}, {GRAPH_INITIALIZER, TENSOR_NAME}, {GRAPH_INPUT, PORT_NAME}};
    for (int i = 0; i < CV_COUNT(fields); i++) {
        cv_bytes rest = graph;
        for (cv_field item, name; cv_proto_next(&rest, fields[i][0], &item);) {
            if (!defined->items) {
                defined->count += cv_proto_count(item.bytes, fields[i][1]);
                continue;
            }
            maker *made = cv_region_copy(
                region, &(maker){item.bytes, fields[i][0], is_added, UNSEEN}, sizeof *made);
            CV_TRY_ALLOC(made);
            while (cv_proto_next(&item.bytes, fields[i][1], &name))
                defined->items[defined->count++] = (definition){name.bytes, .maker = made};
        }
    }
    return CONVOLT_OK;
}

static cv_status list_definitions(cv_bytes graph, cv_bytes added, cv_region *region,
                                  definitions *defined) {
    definitions all = {0};
    for (int round = 0; round < 2; round++) {
        if (round == 1)
            CV_TRY_ALLOC(all.items = cv_region_alloc(region, all.count + 1, sizeof(definition)));
        all.count = 0;
        CV_TRY(add_definitions(&all, graph, false, region));
        CV_TRY(add_definitions(&all, added, true, region));
    }
    qsort(all.items, all.count, sizeof(definition), compare_definitions);
    *defined = (definitions){.items = all.items};
    for (size_t i = 0; i < all.count; i++)
        if (i == 0 || compare_names(&all.items[i], &all.items[defined->count - 1]) != 0)
            all.items[defined->count++] = all.items[i];
    return CONVOLT_OK;
}

cv_status cv_onnx_editor_create(const cv_model_source *source, cv_onnx_editor **result) {
    cv_onnx_editor *editor = *result = cv_alloc(1, sizeof *editor);
    CV_TRY_ALLOC(editor);
    editor->source = source;
    editor->model = (cv_bytes){source->bytes, source->size, &editor->damaged};
    editor->graph = cv_proto_find(editor->model, MODEL_GRAPH).bytes;
    CV_TRY(cv_onnx_opset(editor->model, MODEL_OPSET, &editor->opset));
    if (editor->opset < OLDEST_COPIED_OPSET)
        return cv_fail(CONVOLT_UNSUPPORTED,
                       "a model of opset %lld cannot be written again; convert it to %d or later",
                       (long long)editor->opset, OLDEST_COPIED_OPSET);
    return list_definitions(editor->graph, (cv_bytes){0}, &editor->region, &editor->defined);
}

void cv_onnx_editor_free(cv_onnx_editor *editor) {
    if (editor)
        cv_region_free(&editor->region);
    cv_free(editor);
}

bool cv_onnx_defines(const cv_onnx_editor *editor, const char *name) {
    return find(&editor->defined, bytes_of(name)) != NULL;
}

const char *cv_onnx_new_name(const cv_onnx_editor *editor, const char *base, const char *suffix,
                             cv_region *region) {
    cv_text text = {0};
    cv_text_add(&text, "%s.%s", base, suffix);
    while (!text.status && cv_onnx_defines(editor, text.chars))
        cv_text_append(&text, "_");
    const char *name = text.status ? NULL : cv_region_string(region, text.chars, text.length);
    cv_text_free(&text);
    return name;
}

static bool is_same_file(const struct stat *file, const char *path) {
    struct stat other;
    return stat(path, &other) == 0 && other.st_dev == file->st_dev && other.st_ino == file->st_ino;
}

static bool keeps_data_in(cv_bytes tensor, const char *model, const struct stat *file) {
    bool found = false;
    for (cv_field entry; !found && cv_proto_next(&tensor, TENSOR_EXTERNAL_ENTRY, &entry);) {
        cv_bytes location = cv_proto_find(entry.bytes, ENTRY_VALUE).bytes;
        if (!cv_bytes_equal(cv_proto_find(entry.bytes, ENTRY_KEY).bytes, "location"))
            continue;
        cv_text path = {0};
        cv_text_add(&path, "%.*s%.*s", cv_folder_length(model), model, (int)location.size,
                    (const char *)location.at);
        found = is_same_file(file, cv_text_string(&path));
        cv_text_free(&path);
    }
    return found;
}

bool cv_onnx_is_read_from(const cv_onnx_editor *editor, const char *path) {
    struct stat file;
    if (stat(path, &file) != 0)
        return false;
    cv_field tensor;
    for (cv_bytes rest = editor->graph; cv_proto_next(&rest, GRAPH_INITIALIZER, &tensor);)
        if (keeps_data_in(tensor.bytes, editor->source->path, &file))
            return true;
    return is_same_file(&file, editor->source->path);
}

/* A name that the main graph lacks is a subgraph's own, or an absent input. */
static cv_status push(writer *write, cv_bytes name) {
    const definition *found = find(&write->defined, name);
    if (!found || found->maker->state != UNSEEN)
        return CONVOLT_OK;
    if (write->depth == write->capacity) {
        write->capacity = 2 * write->capacity + 1;
        maker **larger =
            (maker **)cv_resize((void *)write->stack, write->capacity * sizeof *larger);
        CV_TRY_ALLOC(larger);
        write->stack = larger;
    }
    write->stack[write->depth++] = found->maker;
    return CONVOLT_OK;
}

static cv_status push_captured(writer *write, cv_bytes node) {
    for (cv_field attribute, field; cv_proto_next(&node, NODE_ATTRIBUTE, &attribute);) {
        cv_bytes graph = cv_proto_find(attribute.bytes, KIND_GRAPH + 1).bytes;
        for (cv_bytes rest = graph; cv_proto_next(&rest, GRAPH_OUTPUT, &field);)
            CV_TRY(push(write, cv_proto_find(field.bytes, PORT_NAME).bytes));
        for (cv_field input; cv_proto_next(&graph, GRAPH_NODE, &field);) {
            CV_TRY(push_captured(write, field.bytes));
            while (cv_proto_next(&field.bytes, NODE_INPUT, &input))
                CV_TRY(push(write, input.bytes));
        }
    }
    return CONVOLT_OK;
}

static cv_status list_inputs(const writer *write, const maker *node, cv_bytes **inputs,
                             size_t *count) {
    cv_bytes rest = node->message;
    CV_TRY_ALLOC(*inputs = cv_region_alloc(write->copier.scratch,
                                           cv_proto_count(rest, NODE_INPUT) + 1, sizeof **inputs));
    for (cv_field input; cv_proto_next(&rest, NODE_INPUT, &input);) {
        const definition *found = node->is_added ? NULL : find(&write->defined, input.bytes);
        (*inputs)[(*count)++] =
            found && found->substitute ? bytes_of(found->substitute) : input.bytes;
    }
    return CONVOLT_OK;
}

/* A maker is met twice: to ask for what it reads, and once all of that is written. */
static cv_status visit(writer *write, maker *next) {
    cv_bytes *inputs = NULL;
    size_t count = 0;
    if (next->number == GRAPH_NODE)
        CV_TRY(list_inputs(write, next, &inputs, &count));
    if (next->state == UNSEEN && inputs) {
        next->state = WAITING;
        while (count > 0)
            CV_TRY(push(write, inputs[--count]));
        return push_captured(write, next->message);
    }
    write->depth--;
    if (next->state == WRITTEN || next->number == GRAPH_INPUT)
        return CONVOLT_OK;
    next->state = WRITTEN;
    if (next->is_added) {
        cv_encode_bytes(write->copier.out, next->number, next->message.at, next->message.size);
        return CONVOLT_OK;
    }
    return inputs ? cv_onnx_copy_node(&write->copier, next->message, inputs)
                  : cv_onnx_copy_tensor(&write->copier, GRAPH_INITIALIZER, next->message);
}

static cv_status write_makers_of(writer *write, cv_bytes name) {
    CV_TRY(push(write, name));
    while (write->depth > 0)
        CV_TRY(visit(write, write->stack[write->depth - 1]));
    return CONVOLT_OK;
}

static cv_status write_graph(writer *write, cv_bytes graph, const cv_onnx_changes *changes) {
    cv_encoder *out = write->copier.out;
    cv_field port;
    for (size_t i = 0; i < changes->output_count; i++) {
        CV_TRY(write_makers_of(write, bytes_of(changes->outputs[i])));
        size_t opened = cv_encode_open(out, GRAPH_OUTPUT);
        cv_encode_string(out, PORT_NAME, changes->outputs[i]);
        cv_encode_close(out, opened);
    }
    for (cv_bytes rest = graph; !changes->outputs && cv_proto_next(&rest, GRAPH_OUTPUT, &port);) {
        CV_TRY(write_makers_of(write, cv_proto_find(port.bytes, PORT_NAME).bytes));
        cv_encode_bytes(out, GRAPH_OUTPUT, port.bytes.at, port.bytes.size);
    }
    for (cv_bytes rest = graph; cv_proto_next(&rest, GRAPH_INPUT, &port);) {
        const definition *found = find(&write->defined, cv_proto_find(port.bytes, PORT_NAME).bytes);
        if (found && found->maker->number == GRAPH_INPUT)
            cv_encode_bytes(out, GRAPH_INPUT, port.bytes.at, port.bytes.size);
    }
    cv_encode_copy(out, graph,
                   CV_FIELD_BIT(GRAPH_NODE) | CV_FIELD_BIT(GRAPH_INITIALIZER) |
                       CV_FIELD_BIT(GRAPH_INPUT) | CV_FIELD_BIT(GRAPH_OUTPUT) |
                       CV_FIELD_BIT(GRAPH_VALUE_INFO));
    return CONVOLT_OK;
}

static cv_status write_header(const cv_onnx_copier *copier, cv_bytes model) {
    const int64_t least_version = copier->written_opset >= 19   ? 9
                                  : copier->written_opset >= 15 ? 8
                                                                : 7;
    int64_t version = (int64_t)cv_proto_find(model, MODEL_IR_VERSION).value;
    cv_encode_int(copier->out, MODEL_IR_VERSION, cv_max(version, least_version));
    cv_encode_copy(copier->out, model,
                   CV_FIELD_BIT(MODEL_IR_VERSION) | CV_FIELD_BIT(MODEL_GRAPH) |
                       CV_FIELD_BIT(MODEL_OPSET) | CV_FIELD_BIT(MODEL_FUNCTION));
    cv_onnx_copy_opsets(copier, model, MODEL_OPSET);
    for (cv_field function; cv_proto_next(&model, MODEL_FUNCTION, &function);)
        CV_TRY(cv_onnx_copy_function(copier, function.bytes));
    return CONVOLT_OK;
}

static cv_status write_model(writer *write, const cv_onnx_editor *editor,
                             const cv_onnx_changes *changes) {
    cv_encoder *out = write->copier.out;
    cv_bytes added = {changes->added.bytes, changes->added.size, editor->graph.damaged};
    CV_TRY(changes->added.status);
    CV_TRY(list_definitions(editor->graph, added, write->copier.scratch, &write->defined));
    for (size_t i = 0; i < changes->substitution_count; i++)
        find(&write->defined, bytes_of(changes->substitutions[i].name))->substitute =
            changes->substitutions[i].substitute;
    CV_TRY(write_header(&write->copier, editor->model));
    size_t opened = cv_encode_open(out, MODEL_GRAPH);
    CV_TRY(write_graph(write, editor->graph, changes));
    cv_encode_close(out, opened);
    return out->status;
}

cv_status cv_onnx_write(const cv_onnx_editor *editor, const cv_onnx_changes *changes,
                        cv_encoder *out) {
    cv_region scratch = {0};
    writer write = {.copier = {editor->source, editor->opset,
                               cv_max(editor->opset, changes->least_opset), out, &scratch}};
    cv_status status = write_model(&write, editor, changes);
    cv_free((void *)write.stack);
    cv_region_free(&scratch);
    return status;
}
