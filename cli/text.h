/* Writing numbers, and other people's text so that it stays text. */
#pragma once

#include <stdio.h>

#include "convolt.h"

bool is_utf8(const char *text);
/* Escapes what a terminal would act on. Returns the columns written. */
int print_text(FILE *file, const char *text);
/* As print_text, followed by spaces up to `width`. */
void print_column(const char *text, int width);
/* As a JSON string. */
void print_quoted(FILE *file, const char *text);

typedef struct {
    char chars[CONVOLT_MAX_RANK * 21 + 8];
} short_text;

/* "1x3x224x224", or "scalar". */
short_text dims_text(const int64_t *dims, int rank);
/* "4.1 GFLOP", for 4.1e9 and "FLOP". */
short_text amount_text(double amount, const char *unit);
/* "52.3 us", "1.24 ms" or "3.10 s". */
short_text time_text(double seconds);
