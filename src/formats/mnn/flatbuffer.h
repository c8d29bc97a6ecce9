/* Reads untrusted FlatBuffers in place.
 *
 * Whatever lies outside the file reads as absent and marks the file as damaged, so a run of reads
 * needs one check, at its end. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const uint8_t *bytes;
    size_t size;
    size_t allowance; /* bytes left to hand out: many fields may point to one large vector */
    bool damaged;
} cv_flat_file;

typedef struct {
    cv_flat_file *file;
    size_t position; /* 0 if the table is absent */
} cv_flat_table;

typedef struct {
    cv_flat_file *file;
    const uint8_t *bytes; /* may be unaligned */
    size_t count;
} cv_flat_vector;

cv_flat_table cv_flat_root(cv_flat_file *file);
/* Takes from the allowance. Returns false, and marks the damage, if too little is left. */
bool cv_flat_spend(cv_flat_file *file, size_t bytes);

/* Fields, by slot. An absent one gives `otherwise`, an absent table or an empty vector. */
int cv_flat_byte(cv_flat_table table, int slot, int otherwise);
int32_t cv_flat_int(cv_flat_table table, int slot, int32_t otherwise);
float cv_flat_float(cv_flat_table table, int slot, float otherwise);
cv_flat_table cv_flat_child(cv_flat_table table, int slot);
/* A string is a vector of bytes. Elements that are tables or strings take four bytes. */
cv_flat_vector cv_flat_list(cv_flat_table table, int slot, size_t element_size);

/* Elements, by an index below the vector's count. */
int32_t cv_flat_int_at(cv_flat_vector vector, size_t index);
int64_t cv_flat_long_at(cv_flat_vector vector, size_t index);
float cv_flat_float_at(cv_flat_vector vector, size_t index);
cv_flat_table cv_flat_table_at(cv_flat_vector vector, size_t index);
cv_flat_vector cv_flat_string_at(cv_flat_vector vector, size_t index);
