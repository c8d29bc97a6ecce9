/* A bounds-checked reader of the Protocol Buffers wire format. It copies nothing, and looks inside
 * a message only when asked, so it never recurses.
 *
 * Damage ends a message early and sets a flag that the whole file shares. Readers may carry on
 * regardless, so long as the flag is checked before their result is used. */
#pragma once

#include "base/error.h"

/* A message, a string or packed numbers. */
typedef struct {
    const uint8_t *at;
    size_t size;
    bool *damaged;
} cv_bytes;

typedef enum { CV_WIRE_VARINT = 0, CV_WIRE_64 = 1, CV_WIRE_BYTES = 2, CV_WIRE_32 = 5 } cv_wire;

/* Whichever of `value` and `bytes` the wire type lacks is empty, as both are in an absent field. */
typedef struct {
    bool present;
    cv_wire wire;
    uint64_t value;
    cv_bytes bytes;
} cv_field;

/* Moves `message` past its next field of this number. False at the end. */
bool cv_proto_next(cv_bytes *message, int number, cv_field *field);
/* The last field of this number. */
cv_field cv_proto_find(cv_bytes message, int number);
size_t cv_proto_count(cv_bytes message, int number);

/* The elements of a repeated numeric field, packed or not. */
typedef struct {
    cv_bytes message;
    int number;
    cv_wire wire; /* of one element */
    cv_bytes packed;
} cv_numbers;

cv_numbers cv_proto_numbers(cv_bytes message, int number, cv_wire wire);
bool cv_numbers_next(cv_numbers *numbers, uint64_t *value);
size_t cv_numbers_count(cv_numbers numbers);

float cv_proto_float(uint64_t bits);
int cv_bytes_compare(cv_bytes a, cv_bytes b);
bool cv_bytes_equal(cv_bytes bytes, const char *text);

/* The arguments of "%.*s", cut to a length that suits a message. */
#define CV_BYTES_TEXT(bytes)                                                                       \
    (int)((bytes).size < 200 ? (bytes).size : 200), (const char *)(bytes).at
