#include "progress.h"

#include <unistd.h>

#define SECONDS_BETWEEN_DRAWS 0.1

progress progress_start(size_t total) {
    return (progress){total, seconds_now(), .enabled = total != 1 && isatty(STDERR_FILENO)};
}

void progress_show(progress *progress, size_t done) {
    static const char full[] = "##############################";
    double now = seconds_now();
    if (!progress->enabled || (progress->visible && now - progress->drawn < SECONDS_BETWEEN_DRAWS))
        return;
    double rate = (double)done / (now - progress->started);
    fprintf(stderr, "\r%s%s", progress->stage ? progress->stage : "", progress->stage ? " " : "");
    if (progress->total) {
        int width = (int)strlen(full), filled = (int)(done * (size_t)width / progress->total);
        fprintf(stderr, "[%-*.*s] %zu/%zu", width, filled, full, done, progress->total);
    } else {
        fprintf(stderr, "%zu frames", done);
    }
    if (!progress->stage)
        fprintf(stderr, "  %.0f %s/s", rate, progress->total ? "files" : "frames");
    fputs("\033[K", stderr);
    progress->drawn = now;
    progress->visible = true;
}

void progress_hide(progress *progress) {
    if (progress->visible)
        fputs("\r\033[K", stderr);
    progress->visible = false;
}
