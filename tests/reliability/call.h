/* Inputs and outputs for any model. */
#pragma once

#include "convolt.h"

enum { MAX_PORTS = 32 };

typedef struct {
    convolt_tensor inputs[MAX_PORTS], outputs[MAX_PORTS];
    size_t input_count, output_count;
} call;

/* Each dynamic size becomes `size`, and the elements follow from `seed`. Free the call after a
 * failure too. */
convolt_status call_create(const convolt_model_info *info, int64_t size, uint32_t seed, call *made);
/* The first run allocates the outputs, and later ones write to them again. */
convolt_status call_run(convolt_session *session, call *made);
/* A hash of the outputs' shapes and bits. */
uint64_t call_digest(const call *made);
void call_free(call *made);
