/* Timing a model. */
#pragma once

#include "options.h"

enum { MILLISECOND_DECIMALS = 6 };

/* In seconds. The median and the best are for one run, over rounds of back-to-back runs. */
typedef struct {
    double first, median, best;
    size_t runs;
} timing;

/* Times runs whose inputs and outputs are all in `memory`, for as long as the options say. */
bool time_runs(convolt_session *session, const options *options, const convolt_tensor *feeds,
               convolt_memory memory, timing *timing);
