#include "backends/reference/plain.h"

#include <string.h>

#include "ops/elementwise.h"

/* A value's elements, dense and in their working type: where they lie already, or else in `copy`.
 */
typedef struct {
    cv_tensor tensor;
    cv_tensor *copy;
} dense_value;

typedef struct {
    const cv_node *node;
    const cv_run *run;
    void *arena;
    dense_value *values; /* the inputs, then the outputs */
    cv_tensor **tensors; /* point into `values`; NULL for an absent input */
    cv_tensor *after_prologue;
} evaluation;

typedef enum { GATHER, SCATTER } direction;

void *cv_buffer_address(const cv_buffer *buffer, const cv_run *run, void *arena) {
    switch (buffer->home) {
    case CV_IN_ARENA: return (char *)arena + buffer->arena_offset;
    case CV_IN_INPUT: return run->inputs[buffer->port].data;
    case CV_IN_OUTPUT: return run->outputs[buffer->port].data;
    case CV_IN_CONSTANT: return buffer->constant->data;
    default: return NULL;
    }
}

typedef struct {
    cv_tensor *tensor;
    int64_t start, stride;
} row;

static void copy_row(row to, row from, int64_t length) {
    if (to.tensor->type != from.tensor->type) {
        for (int64_t i = 0; i < length; i++)
            cv_tensor_set_real(to.tensor, to.start + i * to.stride,
                               cv_tensor_real(from.tensor, from.start + i * from.stride));
        return;
    }
    int64_t size = (int64_t)cv_type_size(to.tensor->type);
    char *target = (char *)to.tensor->data + to.start * size;
    const char *source = (const char *)from.tensor->data + from.start * size;
    if (to.stride == 1 && from.stride == 1) {
        memcpy(target, source, (size_t)(length * size));
        return;
    }
    for (int64_t i = 0; i < length; i++)
        memcpy(target + i * to.stride * size, source + i * from.stride * size, (size_t)size);
}

static void transfer(const evaluation *work, const cv_value *value, cv_tensor *dense,
                     direction way) {
    const cv_layout *layout = &value->layout;
    const cv_shape *shape = &value->shape;
    cv_tensor stored = {.type = layout->buffer->storage,
                        .data = cv_buffer_address(layout->buffer, work->run, work->arena)};
    if (!stored.data) /* it has no elements */
        return;
    int last = shape->rank - 1;
    int64_t length = last < 0 ? 1 : shape->dims[last];
    int64_t count = cv_shape_count(shape);
    for (int64_t start = 0; start < count; start += length) {
        row packed = {dense, start, 1};
        row strided = {&stored, layout->offset, last < 0 ? 1 : layout->strides[last]};
        int64_t rest = start / length;
        for (int axis = last - 1; axis >= 0; axis--) {
            strided.start += rest % shape->dims[axis] * layout->strides[axis];
            rest /= shape->dims[axis];
        }
        copy_row(way == GATHER ? packed : strided, way == GATHER ? strided : packed, length);
    }
}

/* Where the value lies if it is dense and stored in its working type; otherwise NULL. */
static void *dense_address(const evaluation *work, const cv_value *value) {
    const cv_layout *layout = &value->layout;
    cv_type type = cv_unrounded_type(value->type);
    if (value->constant && value->type == type)
        return value->constant->data;
    if (cv_shape_count(&value->shape) == 0 || layout->buffer->storage != type ||
        !cv_layout_matches(layout, &value->shape, CV_DENSE, 1))
        return NULL;
    return (char *)cv_buffer_address(layout->buffer, work->run, work->arena) +
           layout->offset * (int64_t)cv_type_size(type);
}

/* Describes `value` in entry `index`, at `address` or, if that is NULL, in new memory. */
static cv_status make_dense(evaluation *work, int index, const cv_value *value, void *address) {
    dense_value *dense = &work->values[index];
    dense->tensor.type = cv_unrounded_type(value->type);
    if (!address)
        CV_TRY(cv_tensor_create(dense->tensor.type, &value->shape, &dense->copy));
    dense->tensor.shape = value->shape;
    dense->tensor.data = address ? address : dense->copy->data;
    work->tensors[index] = &dense->tensor;
    return CONVOLT_OK;
}

static bool overlaps_an_input(const evaluation *work, const cv_value *output, void *address) {
    uintptr_t begin = (uintptr_t)address;
    uintptr_t end = begin + (size_t)cv_shape_count(&output->shape) *
                                cv_type_size(output->layout.buffer->storage);
    for (int i = 0; i < work->node->input_count; i++) {
        const cv_tensor *input = work->tensors[i];
        if (input && (uintptr_t)input->data < end &&
            begin < (uintptr_t)input->data + cv_tensor_bytes(input))
            return true;
    }
    return false;
}

static cv_status bind_values(evaluation *work) {
    const cv_node *node = work->node;
    for (int i = 0; i < node->input_count; i++) {
        const cv_value *input = node->inputs[i];
        if (!input)
            continue;
        CV_TRY(make_dense(work, i, input, dense_address(work, input)));
        if (work->values[i].copy)
            transfer(work, input, work->tensors[i], GATHER);
    }
    for (int i = 0; i < node->output_count; i++) {
        const cv_value *output = node->outputs[i];
        void *address = output->layout.buffer ? dense_address(work, output) : NULL;
        if (address && overlaps_an_input(work, output, address))
            address = NULL;
        CV_TRY(make_dense(work, node->input_count + i, output, address));
    }
    return CONVOLT_OK;
}

static cv_status compute(evaluation *work) {
    const cv_node *node = work->node;
    const cv_tensor *const *inputs = (const cv_tensor *const *)work->tensors;
    cv_tensor *const *outputs = work->tensors + node->input_count;
    if (node->op == &cv_elementwise_op) {
        cv_expression_evaluate(&node->epilogue, NULL, inputs, outputs[0]);
        return CONVOLT_OK;
    }
    cv_tensor *first = work->tensors[0];
    if (node->prologue.count) {
        CV_TRY(cv_tensor_create(first->type, &first->shape, &work->after_prologue));
        cv_expression_evaluate(&node->prologue, first, inputs, work->after_prologue);
        work->tensors[0] = work->after_prologue;
    }
    CV_TRY(node->op->evaluate(node, inputs, outputs));
    work->tensors[0] = first;
    if (node->epilogue.count)
        cv_expression_evaluate(&node->epilogue, outputs[0], inputs, outputs[0]);
    return CONVOLT_OK;
}

static cv_status evaluate(evaluation *work) {
    CV_TRY_ALLOC(work->values && work->tensors);
    CV_TRY(bind_values(work));
    CV_TRY(compute(work));
    const cv_node *node = work->node;
    for (int i = 0; i < node->output_count; i++) {
        dense_value *dense = &work->values[node->input_count + i];
        if (dense->copy && node->outputs[i]->layout.buffer)
            transfer(work, node->outputs[i], &dense->tensor, SCATTER);
    }
    return CONVOLT_OK;
}

cv_status cv_run_plain(const cv_node *node, const cv_run *run, void *arena) {
    size_t count = (size_t)node->input_count + (size_t)node->output_count;
    evaluation work = {.node = node,
                       .run = run,
                       .arena = arena,
                       .values = cv_alloc(count, sizeof(dense_value)),
                       .tensors = cv_alloc(count, sizeof(cv_tensor *))};
    cv_status status = evaluate(&work);
    for (size_t i = 0; work.values && i < count; i++)
        cv_tensor_release(work.values[i].copy);
    cv_tensor_release(work.after_prologue);
    cv_free(work.values);
    cv_free(work.tensors);
    return cv_node_context(status, node);
}
