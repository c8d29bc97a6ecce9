/* Writes the Protocol Buffers wire format, and the small messages of ONNX.
 *
 * The first failure is kept in `status`, and later calls do nothing. */
#pragma once

#include "formats/onnx/proto.h"
#include "formats/onnx/schema.h"
#include "graph/tensor.h"

/* All zeros is an empty one. */
typedef struct {
    uint8_t *bytes;
    size_t size, capacity;
    cv_status status;
} cv_encoder;

void cv_encoder_free(cv_encoder *out);

void cv_encode_int(cv_encoder *out, int number, int64_t value);
void cv_encode_bytes(cv_encoder *out, int number, const void *bytes, size_t size);
void cv_encode_string(cv_encoder *out, int number, const char *text);

/* What is written between these two is a message in field `number`. */
size_t cv_encode_open(cv_encoder *out, int number);
void cv_encode_close(cv_encoder *out, size_t opened);

#define CV_FIELD_BIT(number) (1u << (number))
/* Copies the message's fields, but for those whose bits are in `omitted`. */
void cv_encode_copy(cv_encoder *out, cv_bytes message, unsigned omitted);

/* A TensorProto of float32, int64, int32, int8, uint8 or float8. */
void cv_encode_tensor(cv_encoder *out, int number, const char *name, const cv_tensor *tensor);

/* Opens a node of a graph, for its attributes to follow. `inputs` ends with NULL. */
size_t cv_encode_node(cv_encoder *out, const char *operation, const char *const *inputs,
                      const char *output);
#define CV_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Opens an attribute of a node, for its value to follow in field `kind + 1`. */
size_t cv_encode_attribute(cv_encoder *out, const char *name, cv_onnx_kind kind);
void cv_encode_int_attribute(cv_encoder *out, const char *name, int64_t value);
void cv_encode_ints_attribute(cv_encoder *out, const char *name, const int64_t *values, int count);
void cv_encode_string_attribute(cv_encoder *out, const char *name, const char *value);
