/* The layers of one run, as a table, as JSON and as a trace. */
#pragma once

#include "report.h"

typedef struct {
    char *name, *operators, *kernel;
    int rank;
    int64_t dims[CONVOLT_MAX_RANK];
    double arithmetic, bytes, microseconds, estimated_microseconds;
    convolt_type operand_type, sum_type, result_type;
    bool is_tuned;
} layer;

typedef struct {
    layer *layers;
    size_t count, tuned_count;
    double arithmetic, bytes, microseconds; /* of all the layers */
    size_t working_bytes;
} profile;

/* `profile` starts as zeros. Free it after a failure too. */
bool profile_take(convolt_session *session, const convolt_tensor *inputs, bool timed,
                  profile *profile);
void profile_free(profile *profile);

/* Two tables: what each layer took, and what was planned for it. */
void profile_print_times(const profile *profile);
void profile_print_plan(const profile *profile);
/* As the member "layers". */
void profile_write_layers(const profile *profile, json *out);
/* In the Trace Event format, with the layers laid end to end. */
bool profile_write_trace(const profile *profile, const char *path);
