/* Sizes and elements of tensors. */
#pragma once

#include "report.h"

size_t element_count(const convolt_tensor *tensor);
size_t tensor_bytes(const convolt_tensor *tensor);
/* The same type, shape and kind of memory. */
bool are_alike(const convolt_tensor *a, const convolt_tensor *b);
/* Of a tensor in host memory. */
double element_at(const convolt_tensor *tensor, size_t index);
/* Exact for 64-bit integers, which a double does not hold; six digits of the rest. */
short_text element_text(const convolt_tensor *tensor, size_t index);
/* Item `index` along the first axis, which keeps a size of 1. It shares the data. */
convolt_tensor tensor_row(const convolt_tensor *tensor, size_t index);
/* Releases each tensor, and the array. */
void free_tensors(convolt_session *session, convolt_tensor *tensors, size_t count);

/* Whether the model leaves open a size other than the first. */
bool needs_shape(const convolt_port *port);
