/* A hash table from names to values. All zeros is an empty one. It must not be moved. */
#pragma once

#include "formats/onnx/proto.h"
#include "graph/graph.h"

typedef struct {
    cv_bytes name; /* borrowed */
    cv_value *value;
    uint32_t hash;
    bool defined; /* false while the name has only been used */
    enum {
        CV_NAME_PLAIN,
        CV_NAME_ABSENT,      /* an input that the call of a function leaves out */
        CV_NAME_INITIALIZER, /* these two are read when they are first used */
        CV_NAME_SPARSE,
    } kind;
    cv_bytes tensor; /* of an initializer */
} cv_name;

typedef struct {
    cv_name *entries; /* those without a `name.at` are free */
    size_t count, capacity;
} cv_names;

/* The name's entry, added without a value if it is new. It moves at the next call. NULL when out
 * of memory. */
cv_name *cv_names_entry(cv_names *names, cv_bytes name);
void cv_names_free(cv_names *names);
