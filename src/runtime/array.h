/* Arrays: tensors of the public kind, in host or device memory. */
#pragma once

#include "runtime/backend.h"

/* Borrows the tensor's data. */
cv_tensor cv_array_view(const convolt_tensor *tensor);
/* Sets the type, rank and dims, and leaves the rest. */
void cv_array_describe(convolt_tensor *tensor, cv_type type, const cv_shape *shape);
size_t cv_array_bytes(const convolt_tensor *tensor);

/* Checks a caller's type, shape and kind of memory. `backend` may be NULL, for the host. */
cv_status cv_array_check(const cv_backend *backend, const convolt_tensor *tensor);
cv_status cv_array_check_memory(const cv_backend *backend, convolt_memory memory);
/* Checks that a described tensor has data, aligned for its type. */
cv_status cv_array_check_data(const convolt_tensor *tensor);
cv_status cv_array_check_capacity(const convolt_tensor *tensor, size_t bytes);

cv_status cv_array_allocate(cv_backend *backend, convolt_tensor *tensor, void *stream);
/* Allocates a described output that has no data; otherwise checks that its data will do. */
cv_status cv_array_provide(cv_backend *backend, convolt_tensor *tensor, void *stream);
void cv_array_free(cv_backend *backend, convolt_tensor *tensor, void *stream);
cv_status cv_array_copy(cv_backend *backend, const convolt_tensor *target,
                        const convolt_tensor *source, void *stream);
/* Describes an output as `result`, provides its memory, and copies the elements. */
cv_status cv_array_deliver(cv_backend *backend, convolt_tensor *output,
                           const convolt_tensor *result, void *stream);
/* Creates a host copy. The caller frees it, also after a failure. */
cv_status cv_array_fetch(cv_backend *backend, const convolt_tensor *source, void *stream,
                         convolt_tensor *copy);
/* The only element of an array on the host. `role` names it in the message. */
cv_status cv_array_read_integer(const convolt_tensor *array, const char *role, int64_t *integer);
