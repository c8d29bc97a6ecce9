#include "runtime/array.h"

#include <string.h>

cv_tensor cv_array_view(const convolt_tensor *tensor) {
    cv_tensor view = {.type = (cv_type)tensor->type, .data = tensor->data};
    view.shape.rank = tensor->rank;
    memcpy(view.shape.dims, tensor->dims, (size_t)tensor->rank * sizeof(int64_t));
    return view;
}

void cv_array_describe(convolt_tensor *tensor, cv_type type, const cv_shape *shape) {
    tensor->type = (convolt_type)type;
    tensor->rank = shape->rank;
    memcpy(tensor->dims, shape->dims, sizeof tensor->dims);
}

size_t cv_array_bytes(const convolt_tensor *tensor) {
    size_t bytes = cv_type_size((cv_type)tensor->type);
    for (int axis = 0; axis < tensor->rank; axis++)
        bytes *= (size_t)tensor->dims[axis];
    return bytes;
}

cv_status cv_array_check_memory(const cv_backend *backend, convolt_memory memory) {
    if (memory != CONVOLT_HOST && memory != CONVOLT_DEVICE)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "unknown kind of memory %d", (int)memory);
    if (memory == CONVOLT_DEVICE && !(backend && backend->device_memory))
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "device memory needs a session on a GPU");
    return CONVOLT_OK;
}

cv_status cv_array_check(const cv_backend *backend, const convolt_tensor *tensor) {
    if ((unsigned)tensor->type >= CV_TYPE_COUNT)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "unknown type %d", (int)tensor->type);
    if (tensor->rank < 0 || tensor->rank > CV_MAX_RANK)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "rank %d is not from 0 to %d", tensor->rank,
                       CV_MAX_RANK);
    cv_shape shape = {.rank = tensor->rank};
    memcpy(shape.dims, tensor->dims, sizeof shape.dims);
    if (cv_shape_check(&shape) != CONVOLT_OK)
        return CONVOLT_INVALID_ARGUMENT;
    return cv_array_check_memory(backend, tensor->memory);
}

cv_status cv_array_check_data(const convolt_tensor *tensor) {
    if (!tensor->data && cv_array_bytes(tensor) > 0)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "its data is NULL");
    size_t size = cv_type_size((cv_type)tensor->type);
    if ((uintptr_t)tensor->data & (size - 1))
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "its data is not aligned to %zu bytes", size);
    return CONVOLT_OK;
}

cv_status cv_array_allocate(cv_backend *backend, convolt_tensor *tensor, void *stream) {
    size_t bytes = cv_array_bytes(tensor);
    void *data = NULL;
    if (tensor->memory == CONVOLT_DEVICE) {
        CV_TRY(backend->device_memory->allocate(backend, bytes ? bytes : 1, stream, &data));
    } else {
        data = cv_alloc_result(bytes);
        CV_TRY_ALLOC(data);
    }
    tensor->data = data;
    tensor->capacity = bytes;
    return CONVOLT_OK;
}

cv_status cv_array_check_capacity(const convolt_tensor *tensor, size_t bytes) {
    if (tensor->capacity < bytes)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "it needs %zu bytes, but its capacity is %zu",
                       bytes, tensor->capacity);
    return CONVOLT_OK;
}

cv_status cv_array_provide(cv_backend *backend, convolt_tensor *tensor, void *stream) {
    if (!tensor->data)
        return cv_array_allocate(backend, tensor, stream);
    CV_TRY(cv_array_check_capacity(tensor, cv_array_bytes(tensor)));
    return cv_array_check_data(tensor);
}

void cv_array_free(cv_backend *backend, convolt_tensor *tensor, void *stream) {
    if (tensor->memory == CONVOLT_HOST)
        cv_free(tensor->data);
    else if (tensor->data && backend && backend->device_memory)
        backend->device_memory->free(backend, tensor->data, stream);
    tensor->data = NULL;
    tensor->capacity = 0;
}

cv_status cv_array_copy(cv_backend *backend, const convolt_tensor *target,
                        const convolt_tensor *source, void *stream) {
    size_t bytes = cv_array_bytes(source);
    if (bytes == 0)
        return CONVOLT_OK;
    if (target->memory == CONVOLT_DEVICE || source->memory == CONVOLT_DEVICE)
        return backend->device_memory->copy(backend, target, source, bytes, stream);
    memmove(target->data, source->data, bytes);
    return CONVOLT_OK;
}

cv_status cv_array_deliver(cv_backend *backend, convolt_tensor *output,
                           const convolt_tensor *result, void *stream) {
    cv_tensor view = cv_array_view(result);
    cv_array_describe(output, view.type, &view.shape);
    CV_TRY(cv_array_provide(backend, output, stream));
    return cv_array_copy(backend, output, result, stream);
}

cv_status cv_array_fetch(cv_backend *backend, const convolt_tensor *source, void *stream,
                         convolt_tensor *copy) {
    *copy = (convolt_tensor){.memory = CONVOLT_HOST};
    return cv_array_deliver(backend, copy, source, stream);
}

cv_status cv_array_read_integer(const convolt_tensor *array, const char *role, int64_t *integer) {
    cv_tensor view = cv_array_view(array);
    if (cv_shape_count(&view.shape) != 1)
        return cv_fail(CONVOLT_INVALID_MODEL, "%s must have one element, but is %s", role,
                       cv_shape_print(&view.shape).chars);
    *integer = cv_tensor_integer(&view, 0);
    return CONVOLT_OK;
}
