/* A progress bar on standard error, if that is a terminal. */
#pragma once

#include "report.h"

typedef struct {
    size_t total;
    double started, drawn;
    bool enabled, visible;
    const char *stage; /* if set, it stands before the bar, in place of the rate */
} progress;

/* `total` is 0 for a video. */
progress progress_start(size_t total);
void progress_show(progress *progress, size_t done);
/* Call before printing anything else. */
void progress_hide(progress *progress);
